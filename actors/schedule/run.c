/* Counts each actor's arrivals, fires it, and signals its successors.
 *
 * One step is in flight, and every actor is an ancestor of the loop count. So each signal has been
 * handled before its step ends, and the next step can send it again. */
#include "actors/schedule/run.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/loop.h"

#include <inttypes.h>

enum { SIGNAL_ARRIVAL, SIGNAL_WAKE };

struct px_run {
  px_monitor monitor;
  bool loop_over;
  px_error failure;
  px_signal start, *signals;
};

static void fail(px_set *set, const px_error *err) {
  px_lock(&set->run->monitor);
  if (set->run->failure.status == PX_OK) set->run->failure = *err;
  px_notify(&set->run->monitor);
  px_unlock(&set->run->monitor);
}

/* Signals the successors and hands the last one over. */
static px_actor *finish(px_node *node) {
  const unsigned n_done = atomic_load_explicit(&node->n_steps_done, memory_order_relaxed);
  atomic_store_explicit(&node->n_steps_done, n_done + 1, memory_order_relaxed);
  node->n_arrived = 0;
  px_actor *successor = NULL;
  for (uint32_t i = 0; i < node->n_signals; i++) {
    px_actor_schedule(successor);
    successor = px_actor_deliver(&node->signals[i].to->actor, &node->signals[i].message);
  }
  return successor;
}

static px_actor *handle_signal(px_actor *actor, px_message *message) {
  px_node *node = PX_CONTAINER(actor, px_node, actor);
  px_error err;
  px_status status = PX_OK;
  if (message->type == SIGNAL_WAKE) {
    if (node->kind->resume) status = node->kind->resume(node, &err);
  } else if (++node->n_arrived > node->n_expected) {
    status = PX_FAIL(&err, PX_INTERNAL, "actor \"%s\" got more than its %" PRIu32 " inputs",
                     node->name, node->n_expected);
  } else if (node->n_arrived < node->n_expected) {
    return NULL;
  } else if (node->kind->fire) {
    status = node->kind->fire(node, &err);
  }
  if (status == PX_OK) return finish(node);
  if (status != PX_PENDING) fail(node->set, &err);
  return NULL;
}

static px_actor *handle_post(px_actor *actor, px_message *message) {
  px_node *node = PX_CONTAINER(actor, px_node, actor);
  return node->kind->receive(node, message);
}

px_actor *px_node_wake_here(px_node *node) {
  return px_actor_deliver(&node->actor, &node->wake.message);
}

void px_node_wake(px_node *node) { px_actor_schedule(px_node_wake_here(node)); }

void px_run_start_step(px_set *set) {
  px_actor_send(&set->prepare->actor, &set->run->start.message);
}

void px_run_end_loop(px_set *set) {
  px_lock(&set->run->monitor);
  set->run->loop_over = true;
  px_notify(&set->run->monitor);
  px_unlock(&set->run->monitor);
}

static px_status bind_stored_inputs(px_node *node, px_error *err) {
  for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
    const char *key = node->inputs[slot].store_key;
    if (key && !(node->in[slot] = px_store_get(node->set->store, key)))
      return PX_FAIL(err, PX_INTERNAL, "actor \"%s\" reads \"%s\", which is not in the store",
                     node->name, key);
  }
  return PX_OK;
}

px_status px_run_new(px_set *set, px_error *err) {
  PX_ALLOC(set->run, 1, err);
  px_monitor_init(&set->run->monitor);
  PX_ALLOC(set->run->signals, set->n_arrows, err);
  px_signal *next_signal = set->run->signals;
  for (size_t i = 0; i < set->n_nodes; i++) {
    px_node *node = set->nodes[i];
    node->actor.pool = set->pool;
    node->actor.handle = px_node_is_service(node) ? handle_post : handle_signal;
    node->wake = (px_signal){{.type = SIGNAL_WAKE}, node};
    node->signals = next_signal;
    PX_TRY(bind_stored_inputs(node, err));
    for (const px_arrow *arrow = set->arrows; arrow < set->arrows + set->n_arrows; arrow++) {
      if (arrow->from != node->id || arrow->type == PX_ARROW_POST) continue;
      px_node *to = set->nodes[arrow->to];
      if (arrow->type != PX_ARROW_CONTROL)
        to->in[arrow->slot] = &node->outputs[arrow->output].tensor;
      *next_signal++ = (px_signal){{.type = SIGNAL_ARRIVAL}, to};
      node->n_signals++;
      to->n_expected++;
    }
  }
  if (set->prepare) set->prepare->n_expected = 1;
  return PX_OK;
}

void px_run_free(struct px_run **run) {
  if (!*run) return;
  px_monitor_destroy(&(*run)->monitor);
  free((*run)->signals);
  free(*run);
  *run = NULL;
}

static unsigned steps_done(const px_node *node) {
  return atomic_load_explicit(&node->n_steps_done, memory_order_relaxed);
}

static unsigned count_progress(const px_set *set) {
  unsigned sum = 0;
  for (size_t i = 0; i < set->n_nodes; i++) sum += steps_done(set->nodes[i]);
  return sum;
}

static bool is_unfinished(const px_set *set, uint32_t id) {
  return steps_done(set->nodes[id]) != steps_done(set->prepare);
}

/* Names the actors that have all their inputs and still have not finished. */
static void describe_stall(const px_set *set, int64_t stall_ms, px_error *err) {
  px_error_set(err, PX_TIMEOUT, "a step made no progress for %g s", (double)stall_ms / 1000);
  const px_arrow *end = set->arrows + set->n_arrows;
  for (const px_arrow *arrow = set->arrows; arrow < end; arrow++) {
    bool culprit = arrow->type != PX_ARROW_POST && is_unfinished(set, arrow->from);
    for (const px_arrow *before = set->arrows; culprit && before < end; before++)
      culprit = before->to != arrow->from || !is_unfinished(set, before->from);
    if (!culprit) continue;
    px_error_append(err, "\n  \"%s\" waits for ", set->nodes[arrow->to]->name);
    if (arrow->type != PX_ARROW_CONTROL)
      px_error_append(err, "input %" PRIu32 " from ", arrow->slot);
    px_error_append(err, "\"%s\"", set->nodes[arrow->from]->name);
  }
}

px_status px_set_run(px_set *set, px_loop loop, px_results *results, px_error *err) {
  struct px_run *run = set->run;
  px_lock(&run->monitor);
  if (run->failure.status == PX_OK) {
    run->loop_over = false;
    px_loop_begin(set, loop.first_step, loop.n_steps);
    px_run_start_step(set);
  }
  unsigned progress = count_progress(set);
  int64_t deadline_ms = px_now_ms() + loop.stall_ms;
  while (!run->loop_over && run->failure.status == PX_OK) {
    if (px_wait_until(&run->monitor, deadline_ms)) continue;
    if (!run->loop_over && count_progress(set) == progress)
      describe_stall(set, loop.stall_ms, &run->failure);
    progress = count_progress(set);
    deadline_ms = px_now_ms() + loop.stall_ms;
  }
  const px_status status = run->failure.status;
  if (status == PX_OK)
    px_output_hand_over(set->output, results);
  else
    *err = run->failure;
  px_unlock(&run->monitor);
  return status;
}
