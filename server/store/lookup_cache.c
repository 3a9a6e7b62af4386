/* Two arrays that only grow, so a steady step allocates nothing. */
#include "server/store/lookup_cache.h"

#include "actors/base/memory.h"

#include <string.h>

px_status px_lookup_cache_keep(px_lookup_cache *cache, const uint64_t *hashes, float *const *rows,
                               size_t count, px_error *err) {
  cache->count = 0;
  if (!count) return PX_OK;
  PX_RESERVE(cache->hashes, cache->hash_capacity, count, err);
  PX_RESERVE(cache->rows, cache->row_capacity, count, err);
  memcpy(cache->hashes, hashes, count * sizeof *hashes);
  memcpy(cache->rows, rows, count * sizeof *rows);
  cache->count = count;
  return PX_OK;
}

void px_lookup_cache_rows(const px_lookup_cache *cache, const uint64_t *hashes, size_t count,
                          float **rows) {
  if (count && cache && cache->count == count &&
      memcmp(cache->hashes, hashes, count * sizeof *hashes) == 0)
    memcpy(rows, cache->rows, count * sizeof *rows);
  else
    for (size_t i = 0; i < count; i++) rows[i] = NULL;
}

void px_lookup_cache_free(px_lookup_cache *cache) {
  free(cache->hashes);
  free(cache->rows);
}
