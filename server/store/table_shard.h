/* One shard of a table: its rows, and the rules by which they are evicted.
 *
 * Each rule looks at one partition's own rows and at the table's step count, so its outcome does
 * not depend on which partitions share a shard or a server. */
#pragma once

#include "comm/wire/table_spec.h"
#include "server/store/hash_table.h"
#include "server/store/lookup_cache.h"

/* With more workers their pushes overlap, and so need few look-ups beside those of their pulls. */
enum { PX_CACHED_RANKS = 8 };

typedef struct {
  px_hash_table *rows;
  px_budget *budget;
  /* The keys of removed rows, stamped with their removal, for checkpoints of changes. When they
   * grow too many they are forgotten, and the next checkpoint has to be full. */
  px_hash_table *removed;
  uint64_t removals_known_since; /* in the table's steps */
  px_row_age *ages;              /* scratch */
  size_t age_capacity;
  px_lookup_cache caches[PX_CACHED_RANKS];
} px_table_shard;

PX_MUST_CHECK px_status px_table_shard_open(px_table_shard *shard, const px_table_spec *spec,
                                            uint64_t n_steps, px_budget *budget, px_error *err);
void px_table_shard_close(px_table_shard *shard);

/* NULL for a rank that has none. */
static inline px_lookup_cache *px_table_shard_cache(px_table_shard *shard, uint32_t rank) {
  return rank < PX_CACHED_RANKS ? &shard->caches[rank] : NULL;
}

/* Removes a row, if there is one, as of the table's step `n_steps`. */
PX_MUST_CHECK px_status px_table_shard_remove(px_table_shard *shard, uint64_t hash,
                                              uint64_t n_steps, px_error *err);

/* After step `n_steps`: removes the rows that are too old, and the coldest of full partitions. */
PX_MUST_CHECK px_status px_table_shard_evict(px_table_shard *shard, const px_table_spec *spec,
                                             uint64_t n_steps, px_error *err);

size_t px_table_shard_bytes(const px_table_shard *shard);
