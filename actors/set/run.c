/* Counts each actor's arrivals, fires it, and signals its successors. Fused actors share their
 * head's mailbox, and an actor on its own is a fusion of one.
 *
 * One step is in flight, and every actor is an ancestor of the loop count. So each signal has been
 * handled before its step ends, and the next step can send it again. In a body the same holds for
 * one call and its exit. */
#include "actors/set/run.h"

#include "actors/base/memory.h"
#include "actors/set/recorder.h"

#include <inttypes.h>

enum { SIGNAL_ARRIVAL, SIGNAL_WAKE };

static px_set *outermost(px_set *set) {
  while (set->caller) set = set->caller->set;
  return set;
}

static void fail(px_set *set, const px_error *err) {
  set = outermost(set);
  px_lock(&set->monitor);
  if (set->failure.status == PX_OK) set->failure = *err;
  px_notify(&set->monitor);
  px_unlock(&set->monitor);
}

/* Whether the actor only computes, so that a step can end without its work. */
static bool is_skippable(const px_node *node) {
  return node->kind->pure || node->set->caller || node == node->set->output;
}

/* Ends the part of an actor in a rejected call. A body that is cut short returns to its switch. */
static px_status skip(px_node *node) {
  node->pending = false;
  if (node->set->caller && node == node->set->output) px_node_wake(node->set->caller);
  return PX_OK;
}

/* Successors see the flag, as their signals follow it. */
static px_status reject(px_set *call, px_node *node, const px_error *err) {
  px_lock(&call->monitor);
  if (!atomic_exchange(&call->rejected, true)) call->rejection = *err;
  px_unlock(&call->monitor);
  return skip(node);
}

/* Signals the successors in other mailboxes, and returns the last one that this woke. */
static px_actor *finish(px_node *node) {
  const unsigned n_done = atomic_load_explicit(&node->n_steps_done, memory_order_relaxed);
  atomic_store_explicit(&node->n_steps_done, n_done + 1, memory_order_relaxed);
  node->n_arrived = 0;
  node->head->due = node->next_member ? node->next_member : node->head;
  px_actor *successor = NULL;
  for (px_signal *signal = node->signals; signal < node->signals + node->n_signals; signal++) {
    px_actor_schedule(successor);
    successor = px_actor_deliver(&signal->to->head->actor, &signal->message);
  }
  return successor;
}

/* Fires the actor, or lets it go on after a wait. */
static px_status act(px_node *node, px_trace *trace, px_error *err) {
  if (node->stream_status != PX_OK)
    return px_device_failure(node->stream_device, node->stream_status, "run a step", err);
  px_status (*work)(px_node *, px_error *) = node->pending ? node->kind->resume : node->kind->fire;
  const bool timed = node->kind->waits != PX_FOR_COMPUTE && node->set->recorder;
  if (timed && !node->pending) px_recorder_begin_wait(node);
  const int64_t start_ns = trace ? px_now_ns() : 0;
  const px_status status = work ? work(node, err) : PX_OK;
  if (trace && work)
    px_trace_add(trace, node->name, node->kind->name, px_pool_thread_index(), start_ns);
  if (timed && status == PX_OK) px_recorder_end_wait(node);
  node->pending = status != PX_OK; /* for good, if it failed */
  return status;
}

/* The fusion actor: runs one member after another for as long as their inputs are there. */
static px_actor *run_members(px_node *node) {
  px_trace *trace = px_pool_trace(node->set->pool);
  px_set *set = outermost(node->set);
  for (px_error err;;) {
    const bool may_skip = set->is_call && is_skippable(node);
    px_status status = may_skip && atomic_load_explicit(&set->rejected, memory_order_relaxed)
                           ? skip(node)
                           : act(node, trace, &err);
    if (may_skip && status != PX_OK && status != PX_PENDING) status = reject(set, node, &err);
    if (status != PX_OK) {
      if (status != PX_PENDING) fail(node->set, &err);
      return NULL;
    }
    px_actor *successor = finish(node);
    node = node->next_member;
    if (!node || node->n_arrived < node->n_expected) return successor;
    px_actor_schedule(successor);
  }
}

static px_actor *handle_signal(px_actor *actor, px_message *message) {
  (void)actor;
  px_node *node = PX_CONTAINER(message, px_signal, message)->to;
  if (message->type == SIGNAL_WAKE) return run_members(node);
  if (++node->n_arrived <= node->n_expected)
    return node == node->head->due && node->n_arrived == node->n_expected ? run_members(node)
                                                                          : NULL;
  px_error err;
  px_error_set(&err, PX_INTERNAL, "actor \"%s\" got more than its %" PRIu32 " inputs", node->name,
               node->n_expected);
  fail(node->set, &err);
  return NULL;
}

static px_actor *handle_post(px_actor *actor, px_message *message) {
  px_node *node = PX_CONTAINER(actor, px_node, actor);
  px_trace *trace = px_pool_trace(actor->pool);
  const int64_t start_ns = trace ? px_now_ns() : 0;
  px_actor *successor = node->kind->receive(node, message);
  if (trace) px_trace_add(trace, node->name, node->kind->name, px_pool_thread_index(), start_ns);
  return successor;
}

px_actor *px_node_wake_here(px_node *node) {
  return px_actor_deliver(&node->head->actor, &node->wake.message);
}

void px_node_wake(px_node *node) { px_actor_schedule(px_node_wake_here(node)); }

static void on_stream_done(px_notice *notice, px_status status) {
  px_node *node = PX_CONTAINER(notice, px_node, notice);
  node->stream_status = status;
  px_node_wake(node);
}

px_status px_node_await_stream(px_node *node) {
  node->notice.done = on_stream_done;
  node->stream_device->notify(node->stream, &node->notice);
  return PX_PENDING;
}

void px_run_start_step(px_set *set) { px_actor_send(&set->prepare->actor, &set->start.message); }

static px_status fire_prepare(px_node *node, px_error *err) {
  (void)err;
  px_set *set = node->set;
  set->step = set->next_step;
  if (set->recorder) set->step.start_ns = px_now_ns();
  return PX_OK;
}

static px_status fire_loop_count(px_node *node, px_error *err) {
  (void)err;
  px_set *set = node->set;
  if (set->step.n_after) {
    set->next_step = (px_step){set->step.number + 1, .n_after = set->step.n_after - 1};
    return px_run_start_step(set), PX_OK;
  }
  px_lock(&set->monitor);
  set->loop_over = true;
  px_notify(&set->monitor);
  px_unlock(&set->monitor);
  return PX_OK;
}

px_status px_prepare_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "prepare", .fire = fire_prepare};
  return px_set_add(set, (px_node_spec){&kind, "prepare", 0, 0, 0}, &set->prepare, err);
}

px_status px_loop_count_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "loop count", .fire = fire_loop_count};
  return px_set_add(set, (px_node_spec){&kind, "loop count", 0, 0, 0}, &set->loop_count, err);
}

px_status px_run_bind(px_set *set, px_error *err) {
  PX_ALLOC(set->signals, set->n_arrows, err);
  px_signal *next_signal = set->signals;
  for (size_t i = 0; i < set->n_nodes; i++) {
    px_node *node = set->nodes[i];
    node->actor.pool = set->pool;
    node->actor.handle = px_node_is_service(node) ? handle_post : handle_signal;
    node->wake = (px_signal){{.type = SIGNAL_WAKE}, node};
    node->signals = next_signal;
    node->due = node;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
      if (node->inputs[slot].store_key)
        node->in[slot] =
            px_store_find(set->store, node->inputs[slot].store_key, px_input_device(node, slot))
                .tensor;
    PX_EACH_ARROW (arrow, set) {
      if (arrow->from != node->id || arrow->type == PX_ARROW_POST) continue;
      px_node *to = set->nodes[arrow->to];
      if (px_arrow_carries(arrow)) to->in[arrow->slot] = &node->outputs[arrow->output].tensor;
      if (arrow->silent) continue;
      *next_signal++ = (px_signal){{.type = SIGNAL_ARRIVAL}, to};
      node->n_signals++;
      to->n_expected++;
    }
  }
  if (set->prepare) set->prepare->n_expected = 1;
  set->start = (px_signal){{.type = SIGNAL_ARRIVAL}, set->prepare};
  return PX_OK;
}

static unsigned steps_done(const px_node *node) {
  return atomic_load_explicit(&node->n_steps_done, memory_order_relaxed);
}

static unsigned count_progress(const px_set *set) {
  unsigned sum = set ? atomic_load_explicit(&set->n_outside_advances, memory_order_relaxed) : 0;
  for (size_t i = 0; set && i < set->n_nodes; i++) {
    sum += steps_done(set->nodes[i]);
    for (size_t j = 0; j < PX_MAX_BODIES; j++) sum += count_progress(set->nodes[i]->bodies[j]);
  }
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
    if (px_arrow_carries(arrow)) px_error_append(err, "input %" PRIu32 " from ", arrow->slot);
    px_error_append(err, "\"%s\"", set->nodes[arrow->from]->name);
  }
}

/* Under the lock. */
static px_status await_loop(px_set *set, int64_t stall_ms, px_results *results, px_error *err) {
  unsigned progress = set->loop_over ? 0 : count_progress(set);
  int64_t deadline_ms = px_now_ms() + stall_ms;
  while (!set->loop_over && set->failure.status == PX_OK) {
    if (px_wait_until(&set->monitor, deadline_ms)) continue;
    if (!set->loop_over && count_progress(set) == progress)
      describe_stall(set, stall_ms, &set->failure);
    progress = count_progress(set);
    deadline_ms = px_now_ms() + stall_ms;
  }
  if (set->failure.status != PX_OK) return (*err = set->failure).status;
  if (set->rejected) return (*err = set->rejection).status;
  px_output_hand_over(set->output, results);
  return PX_OK;
}

px_status px_set_run(px_set *set, px_loop loop, px_results *results, px_error *err) {
  px_lock(&set->monitor);
  if (set->failure.status == PX_OK) {
    set->loop_over = set->rejected = false;
    set->next_step = (px_step){loop.first_step, true, .n_after = loop.n_steps - 1};
    px_unlock(&set->monitor);
    if (set->is_call)
      px_actor_run_here(px_actor_deliver(&set->prepare->actor, &set->start.message),
                        &set->loop_over);
    else
      px_run_start_step(set);
    px_lock(&set->monitor);
  }
  const px_status status = await_loop(set, loop.stall_ms, results, err);
  px_unlock(&set->monitor);
  return status;
}

bool px_set_has_failed(px_set *set) {
  px_lock(&set->monitor);
  const bool failed = set->failure.status != PX_OK;
  px_unlock(&set->monitor);
  return failed;
}
