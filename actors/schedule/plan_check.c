/* Checks a memory plan without the planner's own tables, so that a fault in those cannot hide.
 *
 * Of two tensors that overlap, one must be dead before the other is written. So each use of a
 * tensor must precede the writer of every overlapping tensor that was not written before it. */
#include "actors/schedule/plan.h"

static bool overlap(const px_output *a, const px_output *b) {
  const size_t a_bytes = px_shape_bytes(&a->max_shape), b_bytes = px_shape_bytes(&b->max_shape);
  return a != b && a_bytes && b_bytes && a->arena_offset < b->arena_offset + b_bytes &&
         b->arena_offset < a->arena_offset + a_bytes;
}

static px_status check_use(const px_set *set, const px_ancestry *ancestry, const px_node *writer,
                           const px_output *tensor, uint32_t user, px_error *err) {
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *other = set->nodes[i];
    if (other->device != writer->device || px_precedes(ancestry, other->id, writer->id) ||
        px_precedes(ancestry, user, other->id))
      continue;
    for (const px_output *theirs = other->outputs; theirs < other->outputs + other->n_outputs;
         theirs++)
      if (px_output_in_arena(theirs) && overlap(tensor, theirs))
        return PX_FAIL(err, PX_INTERNAL,
                       "the memory plan lets \"%s\" and \"%s\" use the same bytes at once",
                       writer->name, other->name);
  }
  return PX_OK;
}

px_status px_plan_check(const px_set *set, const px_ancestry *ancestry, px_error *err) {
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *writer = set->nodes[i];
    for (const px_output *tensor = writer->outputs; tensor < writer->outputs + writer->n_outputs;
         tensor++) {
      if (!px_output_in_arena(tensor)) continue;
      PX_TRY(check_use(set, ancestry, writer, tensor, writer->id, err));
      PX_EACH_ARROW (arrow, set) {
        if (px_arrow_carries(arrow) && px_arrow_bytes(set, arrow) == tensor)
          PX_TRY(check_use(set, ancestry, writer, tensor, px_arrow_reader(set, arrow), err));
      }
    }
  }
  return PX_OK;
}
