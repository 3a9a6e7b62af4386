/* An actor is needed if it has an effect, gives a result, or comes before one that is needed. */
#include "actors/schedule/passes.h"

#include "actors/base/memory.h"

px_status px_set_prune(px_set *set, px_error *err) {
  bool *needed = NULL;
  PX_ALLOC(needed, set->n_nodes, err);
  for (size_t i = 0; i < set->n_nodes; i++) needed[i] = !set->nodes[i]->kind->pure;
  PX_EACH_ARROW (arrow, set) {
    /* The order stays, but the tensor's bytes need not live this long. */
    if (arrow->type == PX_ARROW_DATA && set->nodes[arrow->to]->inputs[arrow->slot].unread)
      *arrow = (px_arrow){.type = PX_ARROW_CONTROL, .from = arrow->from, .to = arrow->to};
  }
  for (bool grew = true; grew;) {
    grew = false;
    for (size_t i = set->n_arrows; i-- > 0;) { /* backwards, as arrows mostly point forwards */
      const px_arrow *arrow = &set->arrows[i];
      if (!needed[arrow->from] && (arrow->type == PX_ARROW_RESULT || needed[arrow->to]))
        grew = needed[arrow->from] = true;
    }
  }
  px_set_keep_only(set, needed);
  free(needed);
  return PX_OK;
}
