/* The prepare and loop count actors. They share the counter, and never run at once. */
#include "actors/set/loop.h"

#include "actors/base/system.h"
#include "actors/set/run.h"

typedef struct {
  uint64_t first, next, end;
} counter;

static px_status fire_prepare(px_node *node, px_error *err) {
  (void)err;
  const counter *steps = node->set->loop_count->state;
  node->set->step = (px_step){steps->next, steps->next == steps->first,
                              steps->end - steps->next - 1, node->set->recorder ? px_now_ns() : 0};
  return PX_OK;
}

static px_status fire_loop_count(px_node *node, px_error *err) {
  (void)err;
  counter *steps = node->state;
  if (++steps->next < steps->end)
    px_run_start_step(node->set);
  else
    px_run_end_loop(node->set);
  return PX_OK;
}

px_status px_prepare_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "prepare", .fire = fire_prepare};
  return px_set_add(set, (px_node_spec){&kind, "prepare", 0, 0, 0}, &set->prepare, err);
}

px_status px_loop_count_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "loop count", .fire = fire_loop_count};
  return px_set_add(set, (px_node_spec){&kind, "loop count", 0, 0, sizeof(counter)},
                    &set->loop_count, err);
}

void px_loop_begin(px_set *set, uint64_t first_step, uint64_t n_steps) {
  *(counter *)set->loop_count->state = (counter){first_step, first_step, first_step + n_steps};
}
