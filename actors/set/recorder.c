/* A step is cut into spans of waiting for input, waiting for the network, and the rest. Readers
 * work beside all three, so their time, divided by the threads, moves from each span to input. */
#include "actors/set/recorder.h"

#include "actors/base/memory.h"

typedef struct {
  px_time_split *split;
  int64_t mark_ns, mark_reading_ns;
  int64_t network_ns; /* of this loop */
} recorder;

static void charge(const recorder *self, size_t part, int64_t time_ns) {
  self->split->seconds[part] += (double)time_ns / 1e9;
}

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
  charge(self, PX_TIME_INPUT, share_ns);
  self->mark_ns = now_ns;
  self->mark_reading_ns += share_ns * n_threads;
  return span_ns - share_ns;
}

void px_recorder_begin_wait(px_node *node) {
  charge(node->set->recorder->state, PX_TIME_COMPUTE, end_span(node->set));
}

void px_recorder_end_wait(px_node *node) {
  recorder *self = node->set->recorder->state;
  px_trace *trace = px_pool_trace(node->set->pool);
  if (trace) px_trace_add(trace, node->name, "wait", PX_WAIT_TRACK, self->mark_ns);
  const int64_t waited_ns = end_span(node->set);
  if (node->kind->waits == PX_FOR_INPUT)
    charge(self, PX_TIME_INPUT, waited_ns);
  else
    self->network_ns += waited_ns;
}

static px_status fire(px_node *node, px_error *err) {
  (void)err;
  recorder *self = node->state;
  px_set *set = node->set;
  charge(self, PX_TIME_COMPUTE, end_span(set));
  if (set->step.n_after) return PX_OK;
  /* A wait may straddle two steps, so the servers' part is taken out loop by loop. */
  const int64_t server_ns = PX_MIN(set->serving_ns, self->network_ns);
  charge(self, PX_TIME_SERVER, server_ns);
  charge(self, PX_TIME_NETWORK, self->network_ns - server_ns);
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

double px_time_split_total(const px_time_split *split) {
  double total = 0;
  for (size_t i = 0; i < PX_TIME_PARTS; i++) total += split->seconds[i];
  return total;
}
