/* Finds the tensors' lifetimes and places them: the largest first, each at the lowest offset that
 * is clear of all it may be live with. That can leave gaps, so a few are tried as the first. */
#include "actors/schedule/plan.h"

#include "actors/base/memory.h"

static int by_falling_size(const void *a, const void *b) {
  const px_planned *x = a, *y = b;
  if (x->size_bytes != y->size_bytes) return x->size_bytes < y->size_bytes ? 1 : -1;
  if (x->writer != y->writer) return x->writer->id < y->writer->id ? -1 : 1;
  return (x->output > y->output) - (x->output < y->output);
}

static void mark_ends(px_lifetimes *self, size_t a, const px_set *set,
                      const px_ancestry *ancestry) {
  const px_node *writer = self->tensors[a].writer;
  bool *row = self->ends_before + a * self->count;
  for (size_t b = 0; b < self->count; b++)
    row[b] = writer->device == self->tensors[b].writer->device &&
             px_precedes(ancestry, writer->id, self->tensors[b].writer->id);
  PX_EACH_ARROW (arrow, set) {
    if (!px_arrow_carries(arrow) || px_arrow_bytes(set, arrow) != self->tensors[a].output) continue;
    for (size_t b = 0; b < self->count; b++)
      row[b] &= px_precedes(ancestry, px_arrow_reader(set, arrow), self->tensors[b].writer->id);
  }
}

px_status px_lifetimes_find(px_lifetimes *lifetimes, const px_set *set, const px_ancestry *ancestry,
                            px_error *err) {
  PX_RESERVE(lifetimes->tensors, lifetimes->capacity, set->n_nodes, err);
  for (size_t i = 0; i < set->n_nodes; i++)
    for (uint32_t j = 0; j < set->nodes[i]->n_outputs; j++) {
      px_output *output = &set->nodes[i]->outputs[j];
      if (!px_output_in_arena(output)) continue;
      PX_RESERVE(lifetimes->tensors, lifetimes->capacity, lifetimes->count + 1, err);
      lifetimes->tensors[lifetimes->count++] = (px_planned){
          set->nodes[i], output, PX_ROUND_UP(px_shape_bytes(&output->max_shape), PX_CACHE_LINE)};
    }
  qsort(lifetimes->tensors, lifetimes->count, sizeof *lifetimes->tensors, by_falling_size);
  PX_ALLOC(lifetimes->ends_before, lifetimes->count * lifetimes->count, err);
  for (size_t a = 0; a < lifetimes->count; a++) mark_ends(lifetimes, a, set, ancestry);
  return PX_OK;
}

void px_lifetimes_free(px_lifetimes *lifetimes) {
  free(lifetimes->tensors);
  free(lifetimes->ends_before);
  *lifetimes = (px_lifetimes){0};
}

/* Returns the end of the last tensor. `by_offset` is room for those placed so far. */
static size_t place_in_order(const px_lifetimes *lifetimes, bool share, const size_t *order,
                             size_t *by_offset) {
  const px_planned *tensors = lifetimes->tensors;
  const size_t count = lifetimes->count;
  size_t end = 0;
  for (size_t n_placed = 0; n_placed < count; n_placed++) {
    const size_t a = order[n_placed];
    size_t offset = 0;
    for (size_t i = 0; i < n_placed; i++) {
      const size_t b = by_offset[i], theirs = tensors[b].output->arena_offset;
      const bool apart =
          lifetimes->ends_before[a * count + b] || lifetimes->ends_before[b * count + a];
      if (tensors[a].writer->device != tensors[b].writer->device || (share && apart)) continue;
      if (offset + tensors[a].size_bytes <= theirs) break;
      offset = PX_MAX(offset, theirs + tensors[b].size_bytes);
    }
    tensors[a].output->arena_offset = offset;
    end = PX_MAX(end, offset + tensors[a].size_bytes);
    size_t place = n_placed;
    for (; place && tensors[by_offset[place - 1]].output->arena_offset > offset; place--)
      by_offset[place] = by_offset[place - 1];
    by_offset[place] = a;
  }
  return end;
}

/* By falling size, with the tensor at `place` moved to the front. */
static void make_order(size_t *order, size_t count, size_t place) {
  for (size_t i = 0; i < count; i++) order[i] = !i ? place : i - (i <= place);
}

px_status px_plan_place(const px_lifetimes *lifetimes, bool share, px_error *err) {
  enum { TRIES = 8 };
  const size_t count = lifetimes->count;
  size_t *order = NULL, best = 0, least = SIZE_MAX;
  PX_ALLOC(order, 2 * count, err);
  for (size_t first = 0; share && first < PX_MIN(count, TRIES); first++) {
    make_order(order, count, first);
    const size_t end = place_in_order(lifetimes, share, order, order + count);
    if (end < least) least = end, best = first;
  }
  make_order(order, count, best);
  place_in_order(lifetimes, share, order, order + count);
  free(order);
  return PX_OK;
}
