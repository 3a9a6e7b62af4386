/* Each actor joins the group that one of its direct predecessors ends, so a group is a path and
 * none of its members could have run beside another. Members still fire one by one, each when its
 * own inputs are there, so a path may leave a group and come back to a later member. */
#include "actors/schedule/passes.h"

#include "actors/base/memory.h"

px_status px_set_fuse(px_set *set, const px_ancestry *ancestry, px_error *err) {
  uint32_t *depth = NULL; /* the longest path to each actor */
  PX_ALLOC(depth, set->n_nodes, err);
  for (size_t i = 0; i < ancestry->n_ordered; i++) {
    px_node *node = set->nodes[ancestry->order[i]], *tail = NULL;
    PX_EACH_ARROW (arrow, set) {
      if (arrow->to != node->id || !px_arrow_orders(arrow)) continue;
      px_node *before = set->nodes[arrow->from];
      depth[node->id] = PX_MAX(depth[node->id], depth[before->id] + 1);
      /* The deepest is likely to finish last, and then runs straight on. */
      if (!before->next_member && (!tail || depth[before->id] > depth[tail->id])) tail = before;
    }
    if (!tail) continue;
    tail->next_member = node;
    node->head = tail->head;
  }
  free(depth);
  PX_EACH_ARROW (arrow, set) {
    if (px_arrow_orders(arrow) && set->nodes[arrow->from]->head == set->nodes[arrow->to]->head)
      arrow->silent = true;
  }
  return PX_OK;
}
