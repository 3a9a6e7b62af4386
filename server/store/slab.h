/* A growing array of items of one size that never move. It allocates in blocks, on huge pages. */
#pragma once

#include "server/store/budget.h"

typedef struct {
  size_t item_bytes, count;
  unsigned block_bits;
  char **blocks;
  size_t n_blocks, block_capacity;
  px_budget *budget;
  size_t charged_bytes;
} px_slab;

px_slab px_slab_of(size_t item_bytes, px_budget *budget);
void px_slab_free(px_slab *slab);

/* Charges a new slab for its first few items, even past the budget's limit. */
void px_slab_prepay(px_slab *slab);

/* What the slab would be charged if it had `count` items. */
size_t px_slab_charge_for(const px_slab *slab, size_t count);

/* Adds an item of zeros and returns it, or NULL on failure. */
PX_MUST_CHECK void *px_slab_add(px_slab *slab, px_error *err);

static inline void *px_slab_item(const px_slab *slab, size_t number) {
  return slab->blocks[number >> slab->block_bits] +
         (number & (((size_t)1 << slab->block_bits) - 1)) * slab->item_bytes;
}
