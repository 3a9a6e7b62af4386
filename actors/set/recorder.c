/* A step is cut into spans of waiting for input, waiting for the network, and the rest. Readers
 * work beside all three, so their time, spread over the threads, is moved from each span to input.
 */
#include "actors/set/recorder.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"

typedef struct {
  px_time_split *split;
  int64_t mark_ns, mark_reading_ns;
  int64_t network_ns; /* of this loop */
} recorder;

/* Ends the current span, and returns what is left of it after the readers' share. */
static int64_t end_span(px_set *set) {
  recorder *self = set->recorder->state;
  const int64_t now_ns = px_now_ns(),
                reading_ns = atomic_load_explicit(&set->reading_ns, memory_order_relaxed);
  self->mark_ns = PX_MAX(self->mark_ns, set->step.start_ns);
  const int64_t span_ns = now_ns - self->mark_ns;
  /* A reader reports when it ends, so what does not fit in this span is carried to the next. */
  const int64_t n_threads = px_pool_threads(set->pool),
                share_ns = PX_MIN((reading_ns - self->mark_reading_ns) / n_threads, span_ns);
  self->split->input_s += (double)share_ns / 1e9;
  self->mark_ns = now_ns;
  self->mark_reading_ns += share_ns * n_threads;
  return span_ns - share_ns;
}

static void end_compute(px_set *set) {
  const int64_t compute_ns = end_span(set);
  ((recorder *)set->recorder->state)->split->compute_s += (double)compute_ns / 1e9;
}

void px_recorder_begin_wait(px_node *node) { end_compute(node->set); }

void px_recorder_end_wait(px_node *node) {
  recorder *self = node->set->recorder->state;
  px_trace *trace = px_pool_trace(node->set->pool);
  if (trace) px_trace_add(trace, node->name, "wait", PX_WAIT_TRACK, self->mark_ns);
  const int64_t waited_ns = end_span(node->set);
  if (node->kind->waits == PX_FOR_INPUT)
    self->split->input_s += (double)waited_ns / 1e9;
  else
    self->network_ns += waited_ns;
}

static px_status fire(px_node *node, px_error *err) {
  (void)err;
  recorder *self = node->state;
  px_set *set = node->set;
  end_compute(set);
  if (set->step.n_after) return PX_OK;
  /* A wait may straddle two steps, so the servers' part is taken out loop by loop. */
  const int64_t server_ns = PX_MIN(set->serving_ns, self->network_ns);
  self->split->server_s += (double)server_ns / 1e9;
  self->split->network_s += (double)(self->network_ns - server_ns) / 1e9;
  self->network_ns = set->serving_ns = 0;
  return PX_OK;
}

px_status px_recorder_add(px_set *set, px_time_split *split, px_error *err) {
  static const px_kind kind = {.name = "recorder", .fire = fire};
  PX_TRY(px_set_add(set, (px_node_spec){&kind, "recorder", 0, 0, sizeof(recorder)}, &set->recorder,
                    err));
  ((recorder *)set->recorder->state)->split = split;
  return PX_OK;
}

const char *const px_time_part_names[PX_TIME_PARTS] = {"input", "compute", "network wait",
                                                       "server"};

double px_time_split_list(const px_time_split *split, double seconds[PX_TIME_PARTS]) {
  return (seconds[0] = split->input_s) + (seconds[1] = split->compute_s) +
         (seconds[2] = split->network_s) + (seconds[3] = split->server_s);
}
