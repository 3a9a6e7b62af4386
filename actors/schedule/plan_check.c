/* Checks a memory plan without the planner's own tables, so that a fault in those cannot hide. */
#include "actors/schedule/plan.h"

static bool overlap(const px_output *a, const px_output *b) {
  const size_t a_bytes = px_shape_bytes(&a->plan), b_bytes = px_shape_bytes(&b->plan);
  return a_bytes && b_bytes && a->arena_offset < b->arena_offset + b_bytes &&
         b->arena_offset < a->arena_offset + a_bytes;
}

static bool is_dead_before(const px_set *set, const px_ancestry *ancestry, px_port tensor,
                           const px_node *writer) {
  PX_EACH_ARROW (arrow, set) {
    if (px_arrow_carries(arrow) && arrow->from == tensor.node->id &&
        arrow->output == tensor.output && !px_precedes(ancestry, arrow->to, writer->id))
      return false;
  }
  return px_precedes(ancestry, tensor.node->id, writer->id);
}

/* Against every tensor that comes later in the set. */
static px_status check_tensor(const px_set *set, const px_ancestry *ancestry, px_port a,
                              px_error *err) {
  for (size_t i = a.node->id; i < set->n_nodes; i++)
    for (px_port b = {set->nodes[i], i == a.node->id ? a.output + 1 : 0};
         b.output < b.node->n_outputs; b.output++) {
      const px_output *theirs = &b.node->outputs[b.output];
      if (a.node->device != b.node->device || !px_output_in_arena(theirs) ||
          !overlap(&a.node->outputs[a.output], theirs))
        continue;
      if (!is_dead_before(set, ancestry, a, b.node) && !is_dead_before(set, ancestry, b, a.node))
        return PX_FAIL(err, PX_INTERNAL,
                       "the memory plan lets \"%s\" and \"%s\" use the same bytes at once",
                       a.node->name, b.node->name);
    }
  return PX_OK;
}

px_status px_plan_check(const px_set *set, const px_ancestry *ancestry, px_error *err) {
  for (size_t i = 0; i < set->n_nodes; i++)
    for (px_port a = {set->nodes[i], 0}; a.output < a.node->n_outputs; a.output++)
      if (px_output_in_arena(&a.node->outputs[a.output]))
        PX_TRY(check_tensor(set, ancestry, a, err));
  return PX_OK;
}
