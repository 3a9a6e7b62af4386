/* The first block is on small pages and is charged as it fills, so a small table stays small. */
#include "server/store/slab.h"

#include "actors/base/memory.h"

enum { MIN_BLOCK_BYTES = 4 << 20, CHARGE_BYTES = 64 << 10 };

px_slab px_slab_of(size_t item_bytes, px_budget *budget) {
  px_slab slab = {.item_bytes = item_bytes, .budget = budget};
  while (item_bytes << slab.block_bits < MIN_BLOCK_BYTES) slab.block_bits++;
  return slab;
}

size_t px_slab_charge_for(const px_slab *slab, size_t count) {
  const size_t block_bytes = slab->item_bytes << slab->block_bits,
               needed = count * slab->item_bytes;
  return needed > block_bytes ? PX_ROUND_UP(needed, block_bytes)
                              : PX_MIN(PX_ROUND_UP(needed, CHARGE_BYTES), block_bytes);
}

void px_slab_prepay(px_slab *slab) {
  slab->charged_bytes = px_slab_charge_for(slab, 1);
  px_budget_force(slab->budget, PX_FOR_TABLES, slab->charged_bytes);
}

static px_status grow(px_slab *slab, px_error *err) {
  const size_t block_bytes = slab->item_bytes << slab->block_bits,
               charged = px_slab_charge_for(slab, slab->count + 1);
  if (charged > slab->charged_bytes)
    PX_TRY(px_budget_take(slab->budget, PX_FOR_TABLES, charged - slab->charged_bytes, err));
  slab->charged_bytes = charged;
  if (slab->count < slab->n_blocks << slab->block_bits) return PX_OK;
  PX_RESERVE(slab->blocks, slab->block_capacity, slab->n_blocks + 1, err);
  if (!(slab->blocks[slab->n_blocks] = px_pages_map(block_bytes, slab->n_blocks > 0)))
    return PX_FAIL(err, PX_NO_MEMORY, "no memory left for more rows\n  Use more servers.");
  slab->n_blocks++;
  return PX_OK;
}

void *px_slab_add(px_slab *slab, px_error *err) {
  const bool full = (slab->count + 1) * slab->item_bytes > slab->charged_bytes ||
                    slab->count == slab->n_blocks << slab->block_bits;
  return full && grow(slab, err) != PX_OK ? NULL : px_slab_item(slab, slab->count++);
}

void px_slab_free(px_slab *slab) {
  for (size_t i = 0; i < slab->n_blocks; i++)
    px_pages_unmap(slab->blocks[i], slab->item_bytes << slab->block_bits);
  free(slab->blocks);
  px_budget_give(slab->budget, PX_FOR_TABLES, slab->charged_bytes);
}
