/* Runs a compiled actor set. A loop is the steps that one call of px_set_run runs in a row.
 *
 * The first failure ends the loop at once and for good. Other actors may still be at work then,
 * which is why nothing they use may be freed before the pool has stopped.
 *
 * A set with `is_call` answers requests. Its loops start on the caller's thread. An operator that
 * fails there, on a request's values, fails only that loop: the remaining ones are skipped, and the
 * set can run again. */
#pragma once

#include "actors/set/output.h"
#include "actors/set/set.h"

typedef struct {
  uint64_t first_step, n_steps; /* at least one step */
  int64_t stall_ms;             /* fail if no actor finishes for this long */
} px_loop;

/* Blocks until the loop is over. Its results replace those in `results`. */
PX_MUST_CHECK px_status px_set_run(px_set *set, px_loop loop, px_results *results, px_error *err);

/* For good. */
bool px_set_has_failed(px_set *set);

/* Ends the wait of an actor that returned PX_PENDING. From any thread. */
void px_node_wake(px_node *node);

/* The same from a handler, which returns the result to keep the actor on its thread. */
PX_MUST_CHECK px_actor *px_node_wake_here(px_node *node);

/* Returns PX_PENDING, and wakes the actor when the work on its stream is done. A failure there
 * fails it. */
PX_MUST_CHECK px_status px_node_await_stream(px_node *node);

/* Sends a message to a service actor. From any thread. */
static inline void px_node_post(px_node *node, px_message *message) {
  px_actor_send(&node->actor, message);
}

/* Starts one run of a body, at its entrance. */
void px_run_start_step(px_set *set);

/* The rest is for px_set_compile. The prepare actor starts each step; the loop count actor ends it,
 * and starts the next until the loop is over. */
PX_MUST_CHECK px_status px_prepare_add(px_set *set, px_error *err);
PX_MUST_CHECK px_status px_loop_count_add(px_set *set, px_error *err);

/* Points every input at its tensor, and makes a message of each arrow that needs one. */
PX_MUST_CHECK px_status px_run_bind(px_set *set, px_error *err);
