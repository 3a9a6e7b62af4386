/* Control flow, as in ONNX's If and Loop. Each branch or loop body is a subgraph that is called.
 *
 * A body is a set of its own between an entrance and an exit, with its own arena. In the calling
 * set a gather binds it to the values that it captures, and hands it to the switch on a partial
 * arrow. The switch picks a body and starts its entrance; the exit starts the next iteration, or
 * wakes the switch. Those are plain messages and not arrows: to the calling set, a call is just the
 * time that its switch takes. One call of a body runs at a time.
 *
 * Conditions and counts are i64 tensors of one item. If an input or a captured value is absent, no
 * body runs and the results are absent too. */
#pragma once

#include "actors/set/set.h"

enum { PX_MAX_NESTING = 8, PX_MAX_TRIPS = 1000000 };

/* A branch takes its condition, and gives the results of body 0 if that holds, else of body 1.
 *
 * A loop takes the most trips, the first condition and the values to carry. It gives their last
 * state, the number of trips, and what each stack kept. Its body's entrance gives the iteration,
 * the condition and the carried values; its exit takes the next condition and carried values. */
typedef struct {
  const char *name;
  bool loops;
  uint32_t n_results; /* of a branch; the carried values of a loop */
  uint32_t n_stacks;
} px_switch_spec;

enum { PX_LOOP_CONTROLS = 2 };

/* The caller fills in the max shapes of the inputs and outputs, here and in the actors below. */
PX_MUST_CHECK px_status px_switch_add(px_set *set, px_switch_spec spec, px_node **out,
                                      px_error *err);

/* The gather's inputs are the entrance's last outputs. */
typedef struct {
  px_set *set;
  px_node *gather, *entrance, *exit;
} px_body;

/* Adds the switch's next body. */
PX_MUST_CHECK px_status px_body_add(px_node *caller, uint32_t n_captured, px_body *out,
                                    px_error *err);

/* Adds the actor that keeps its input from each iteration, for stack `index` of the loop. As a
 * scan they must have one shape, and come out along a new first axis; otherwise as a tape. */
PX_MUST_CHECK px_status px_stack_add(const px_body *body, uint32_t index, bool scan,
                                     px_shape max_shape, px_node **out, px_error *err);

/* What a tape kept of one iteration. */
px_tensor px_tape_entry(const px_tensor *tape, int64_t iteration);
