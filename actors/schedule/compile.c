/* The order of the passes. Those that add or drop actors come first; the set is then validated
 * again, and the rest only annotate it. */
#include "actors/schedule/compile.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "actors/kinds/memory.h"
#include "actors/schedule/passes.h"
#include "actors/schedule/plan.h"
#include "actors/set/run.h"

static bool has_arrow(const px_set *set, const px_node *node, bool incoming) {
  PX_EACH_ARROW (arrow, set) {
    if ((incoming ? arrow->to : arrow->from) == node->id) return true;
  }
  return false;
}

/* prepare -> allocate -> (the other actors) -> output. In a body, those ends are its entrance and
 * exit. An arrow from the entrance comes too early to say that the memory is there. */
static px_status enclose(px_set *set, px_error *err) {
  const size_t n_enclosed = set->n_nodes;
  if (!set->caller) PX_TRY(px_prepare_add(set, err));
  PX_TRY(px_memory_add(set, err));
  for (size_t i = 0; i < n_enclosed; i++) {
    const px_node *node = set->nodes[i];
    if (px_node_is_service(node) || node == set->output) continue;
    if (node != set->prepare && (set->caller || !has_arrow(set, node, true)))
      PX_TRY(px_set_order(set->memory, node, err));
    if (!has_arrow(set, node, false)) PX_TRY(px_set_order(node, set->output, err));
  }
  if (set->caller || !has_arrow(set, set->output, true))
    PX_TRY(px_set_order(set->memory, set->output, err));
  return px_set_order(set->prepare, set->memory, err);
}

/* output -> recorder -> loop count */
static px_status add_step_end(px_set *set, px_time_split *time_split, px_error *err) {
  if (time_split) PX_TRY(px_recorder_add(set, time_split, err));
  PX_TRY(px_loop_count_add(set, err));
  if (time_split) PX_TRY(px_set_order(set->output, set->recorder, err));
  return px_set_order(time_split ? set->recorder : set->output, set->loop_count, err);
}

static px_status compile_steps(px_set *set, const px_compile_options *options,
                               px_ancestry *ancestry, px_lifetimes *lifetimes, px_error *err) {
  const unsigned wanted = ~options->skipped;
  if (wanted & PX_PASS_PRUNE) PX_TRY(px_set_prune(set, err));
  for (size_t i = 0; i < set->n_nodes; i++)
    for (size_t j = 0; j < PX_MAX_BODIES && set->nodes[i]->bodies[j]; j++)
      PX_TRY(px_set_compile(set->nodes[i]->bodies[j], options, err));
  if (!set->caller) PX_TRY(px_output_add(set, err));
  const size_t first_watch = set->n_nodes;
  PX_TRY(px_debug_add(set, &options->debug, err));
  PX_TRY(px_set_insert_copies(set, first_watch, err));
  PX_TRY(enclose(set, err));
  if (!set->caller) PX_TRY(add_step_end(set, options->time_split, err));
  PX_TRY(px_set_validate(set, ancestry, err));
  if (wanted & PX_PASS_FUSE) PX_TRY(px_set_fuse(set, ancestry, err));
  if (wanted & PX_PASS_BATCH) px_set_batch_arrows(set, ancestry);
  PX_TRY(px_lifetimes_find(lifetimes, set, ancestry, err));
  PX_TRY(px_plan_place(lifetimes, wanted & PX_PASS_PLAN, err));
  PX_TRY(px_plan_check(set, ancestry, err));
  return px_memory_adopt_plan(set, err);
}

px_status px_set_compile(px_set *set, const px_compile_options *options, px_error *err) {
  bool has_steps = false;
  for (size_t i = 0; i < set->n_nodes; i++) has_steps |= !px_node_is_service(set->nodes[i]);
  px_ancestry ancestry = {0};
  px_lifetimes lifetimes = {0};
  px_status status = px_set_validate(set, &ancestry, err);
  if (status == PX_OK && has_steps)
    status = compile_steps(set, options ? options : &(px_compile_options){0}, &ancestry, &lifetimes,
                           err);
  px_lifetimes_free(&lifetimes);
  px_ancestry_free(&ancestry);
  return status == PX_OK ? px_run_bind(set, err) : status;
}

px_status px_passes_parse(const char *list, unsigned *passes, px_error *err) {
  static const char *const names[] = {"prune", "fuse", "batch", "plan", "all"}; /* by bit */
  *passes = 0;
  for (px_span item; px_list_next(&list, &item);) {
    size_t i = 0;
    while (i < PX_COUNT(names) && !px_span_is(item, names[i])) i++;
    if (i == PX_COUNT(names))
      return PX_FAIL(err, PX_INVALID, "\"%.*s\" is not one of prune, fuse, batch, plan, all",
                     PX_SPAN_ARGS(item));
    *passes |= px_span_is(item, "all") ? PX_ALL_PASSES : 1U << i;
  }
  return PX_OK;
}
