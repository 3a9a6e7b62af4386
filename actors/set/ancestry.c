/* A topological sort that carries sets of ancestors along. */
#include "actors/set/ancestry.h"

#include "actors/base/memory.h"

static void place(px_ancestry *self, const px_set *set, uint32_t id, uint32_t *n_waiting) {
  self->order[self->n_ordered++] = id;
  n_waiting[id] = UINT32_MAX;
  PX_EACH_ARROW (arrow, set) {
    if (arrow->from != id || !px_arrow_orders(arrow)) continue;
    uint64_t *row = self->ancestors + arrow->to * self->n_words;
    for (size_t i = 0; i < self->n_words; i++) row[i] |= self->ancestors[id * self->n_words + i];
    row[id / 64] |= UINT64_C(1) << id % 64;
    n_waiting[arrow->to]--;
  }
}

px_status px_ancestry_find(px_ancestry *ancestry, const px_set *set, px_error *err) {
  px_ancestry_free(ancestry);
  ancestry->n_words = PX_CEIL_DIV(set->n_nodes, 64);
  PX_ALLOC(ancestry->order, set->n_nodes, err);
  PX_ALLOC(ancestry->ancestors, set->n_nodes * ancestry->n_words, err);
  uint32_t *n_waiting = NULL;
  PX_ALLOC(n_waiting, set->n_nodes, err);
  PX_EACH_ARROW (arrow, set) {
    if (px_arrow_orders(arrow)) n_waiting[arrow->to]++;
  }
  for (uint32_t id = 0; id < set->n_nodes;) {
    const bool ready = n_waiting[id] == 0;
    if (ready) place(ancestry, set, id, n_waiting);
    id = ready ? 0 : id + 1;
  }
  free(n_waiting);
  return PX_OK;
}

void px_ancestry_free(px_ancestry *ancestry) {
  free(ancestry->order);
  free(ancestry->ancestors);
  *ancestry = (px_ancestry){0};
}
