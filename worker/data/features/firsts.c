/* The rounds. Each settles at least the first key of every slot. */
#include "worker/data/features/firsts.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"

/* For a table with at least twice as many slots as keys. */
static unsigned shift_for(size_t count) { return (unsigned)__builtin_clzll(count | 8) - 1; }

px_status px_firsts_find(px_firsts *self, const uint64_t *restrict keys, size_t count,
                         px_error *err) {
  unsigned shift = shift_for(count - (count > 0));
  PX_RESERVE(self->slots, self->slot_capacity, (UINT64_MAX >> shift) + 1, err);
  PX_RESERVE(self->firsts, self->first_capacity, count, err);
  PX_RESERVE(self->left, self->left_capacity, count, err);
  uint32_t *restrict slots = self->slots, *restrict firsts = self->firsts,
                     *restrict left = self->left, n_left = 0;
  uint64_t factor = PX_GOLDEN;
  for (uint32_t i = (uint32_t)count; i--;) slots[keys[i] * factor >> shift] = i;
  for (uint32_t i = 0; i < count; i++) {
    const uint32_t first = firsts[i] = slots[keys[i] * factor >> shift];
    left[n_left] = i;
    n_left += keys[first] != keys[i];
  }
  while (n_left) {
    const uint32_t n_tried = n_left;
    factor = px_mix(factor) | 1;
    shift = PX_MAX(shift, shift_for(n_tried) - 1);
    for (uint32_t j = n_tried; j--;) slots[keys[left[j]] * factor >> shift] = left[j];
    n_left = 0;
    for (uint32_t j = 0; j < n_tried; j++) {
      const uint32_t i = left[j], first = firsts[i] = slots[keys[i] * factor >> shift];
      left[n_left] = i;
      n_left += keys[first] != keys[i];
    }
  }
  return PX_OK;
}

void px_firsts_free(px_firsts *self) {
  free(self->firsts);
  free(self->slots);
  free(self->left);
}
