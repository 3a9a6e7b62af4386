/* The order of the steps that turn a built set into a runnable one. */
#include "actors/schedule/compile.h"

#include "actors/base/memory.h"
#include "actors/kinds/loop.h"
#include "actors/kinds/memory.h"
#include "actors/kinds/output.h"
#include "actors/schedule/run.h"

static bool has_arrow(const px_set *set, const px_node *node, bool incoming) {
  for (size_t i = 0; i < set->n_arrows; i++)
    if ((incoming ? set->arrows[i].to : set->arrows[i].from) == node->id) return true;
  return false;
}

/* prepare -> allocate -> (the step) -> output -> free -> loop count */
static px_status add_frame(px_set *set, px_error *err) {
  const size_t n_own = set->n_nodes;
  px_node *release = NULL;
  PX_TRY(px_prepare_add(set, err));
  PX_TRY(px_output_add(set, err));
  PX_TRY(px_memory_add(set, &release, err));
  PX_TRY(px_loop_count_add(set, err));
  for (size_t i = 0; i < n_own; i++) {
    const px_node *node = set->nodes[i];
    if (px_node_is_service(node)) continue;
    if (!has_arrow(set, node, true)) PX_TRY(px_set_order(set->memory, node, err));
    if (!has_arrow(set, node, false)) PX_TRY(px_set_order(node, set->output, err));
  }
  PX_TRY(px_set_order(set->prepare, set->memory, err));
  PX_TRY(px_set_order(set->output, release, err));
  return px_set_order(release, set->loop_count, err);
}

static size_t lay_out_arena(px_set *set) {
  size_t size_bytes = 0;
  for (size_t i = 0; i < set->n_nodes; i++)
    for (uint32_t j = 0; j < set->nodes[i]->n_outputs; j++) {
      px_output *output = &set->nodes[i]->outputs[j];
      if (!px_output_in_arena(output)) continue;
      output->arena_offset = size_bytes;
      size_bytes += PX_ROUND_UP(px_shape_bytes(&output->plan), PX_CACHE_LINE);
    }
  return size_bytes;
}

px_status px_set_compile(px_set *set, px_error *err) {
  bool has_steps = false;
  for (size_t i = 0; i < set->n_nodes; i++) has_steps |= !px_node_is_service(set->nodes[i]);
  if (has_steps) {
    PX_TRY(add_frame(set, err));
    PX_TRY(px_memory_reserve(set, lay_out_arena(set), err));
  }
  return px_run_new(set, err);
}
