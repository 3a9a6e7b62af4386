/* The rows that a worker's last pull found. Its next push mostly names the same keys, and comparing
 * two lists costs far less than looking each key up again. Only the speed depends on it. */
#pragma once

#include "actors/base/status.h"

/* Zeroed memory caches nothing. Set `count` to 0 when any row goes. */
typedef struct {
  uint64_t *hashes;
  float **rows;
  size_t count, hash_capacity, row_capacity;
} px_lookup_cache;

PX_MUST_CHECK px_status px_lookup_cache_keep(px_lookup_cache *cache, const uint64_t *hashes,
                                             float *const *rows, size_t count, px_error *err);

/* Gives the kept rows if the hashes are the same, and else NULLs. So NULL means only "not known".
 * Accepts a NULL cache. */
void px_lookup_cache_rows(const px_lookup_cache *cache, const uint64_t *hashes, size_t count,
                          float **rows);

void px_lookup_cache_free(px_lookup_cache *cache);
