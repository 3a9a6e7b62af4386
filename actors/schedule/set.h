/* An actor set: actors joined by arrows.
 *
 * A step actor fires once a step, when all its data and control arrows have delivered. A service
 * actor instead handles whatever messages are posted to it. A set is built on one thread, compiled
 * (compile.h), run (run.h), and freed after its pool has stopped. */
#pragma once

#include "actors/base/tensor.h"
#include "actors/runtime/pool.h"
#include "actors/runtime/store.h"

typedef struct px_set px_set;
typedef struct px_node px_node;

/* What one kind of actor does. Every function may be NULL. */
typedef struct {
  const char *name;
  /* Does a step's work. PX_PENDING promises exactly one later px_node_wake. */
  px_status (*fire)(px_node *node, px_error *err);
  /* Goes on after px_node_wake; may return PX_PENDING again. */
  px_status (*resume)(px_node *node, px_error *err);
  /* Makes this a service actor. Returns what a px_handler does. */
  px_actor *(*receive)(px_node *node, px_message *message);
  /* Frees what the state points to. */
  void (*clean_up)(px_node *node);
} px_kind;

typedef struct {
  px_shape plan;         /* what the actor expects */
  const char *store_key; /* set: the tensor comes from the store, not over an arrow */
} px_input;

typedef struct {
  px_shape plan;
  bool borrowed;       /* the actor points tensor.data at memory of its own */
  px_tensor tensor;    /* this step's */
  size_t arena_offset; /* for outputs that px_output_in_arena accepts */
} px_output;

typedef struct {
  px_node *node;
  uint32_t output;
} px_port;

typedef enum {
  PX_ARROW_DATA,    /* an output to an input slot */
  PX_ARROW_CONTROL, /* order alone */
  PX_ARROW_RESULT,  /* an output to a position of the loop's results */
  PX_ARROW_POST     /* messages between service actors */
} px_arrow_type;

typedef struct {
  px_arrow_type type;
  uint32_t from, output, to, slot; /* actors by id; a result's slot is its position */
} px_arrow;

/* The message that stands for arrows into one actor. */
typedef struct {
  px_message message;
  px_node *to;
} px_signal;

enum { PX_NAME_BYTES = 96 };

struct px_node {
  uint32_t id;
  char name[PX_NAME_BYTES];
  const px_kind *kind;
  void *state;
  px_set *set;
  uint32_t n_inputs, n_outputs;
  px_input *inputs;
  px_output *outputs;
  const px_tensor **in; /* by slot, once compiled */

  /* The rest belongs to run.c. */
  px_actor actor;
  px_signal wake, *signals;
  uint32_t n_signals, n_expected, n_arrived;
  atomic_uint n_steps_done; /* read without order, for the stall report alone */
};

typedef struct {
  uint64_t number;
  bool first, last; /* of its loop */
} px_step;

struct px_set {
  px_pool *pool;
  const px_store *store;
  px_node **nodes;
  px_arrow *arrows;
  size_t n_nodes, n_arrows, node_capacity, arrow_capacity;
  px_step step; /* the one being run */

  /* Added by px_set_compile; NULL in a set of service actors alone. */
  px_node *prepare, *memory, *output, *loop_count;
  struct px_run *run;
};

/* `store` may be NULL. */
PX_MUST_CHECK px_status px_set_new(px_pool *pool, const px_store *store, px_set **out,
                                   px_error *err);
void px_set_free(px_set **set);

typedef struct {
  const px_kind *kind;
  const char *name;
  uint32_t n_inputs, n_outputs;
  size_t state_bytes; /* zeroed, and freed with the set */
} px_node_spec;

/* The caller then fills in the plans of the inputs and outputs. */
PX_MUST_CHECK px_status px_set_add(px_set *set, px_node_spec spec, px_node **out, px_error *err);

PX_MUST_CHECK px_status px_set_add_arrow(px_set *set, px_arrow arrow, px_error *err);
PX_MUST_CHECK px_status px_set_connect(px_port from, const px_node *to, uint32_t slot,
                                       px_error *err);
PX_MUST_CHECK px_status px_set_order(const px_node *before, const px_node *after, px_error *err);
PX_MUST_CHECK px_status px_set_result(px_port from, uint32_t position, px_error *err);
PX_MUST_CHECK px_status px_set_route(const px_node *from, const px_node *to, px_error *err);

static inline bool px_node_is_service(const px_node *node) { return node->kind->receive != NULL; }

static inline bool px_output_in_arena(const px_output *output) {
  return !output->borrowed && output->plan.dims[0] != PX_UNBOUNDED;
}
