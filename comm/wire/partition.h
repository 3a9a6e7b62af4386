/* Which server holds a key. The top bits of its hash (px_mix) pick one of a fixed number of
 * partitions, and each server holds a range of them. No weight depends on that assignment. */
#pragma once

#include "actors/base/hash.h"

enum { PX_PARTITION_BITS = 10, PX_PARTITIONS = 1 << PX_PARTITION_BITS };

typedef struct {
  uint32_t first, end;
} px_partition_range;

static inline uint32_t px_partition_of_hash(uint64_t hash) {
  return (uint32_t)(hash >> (64 - PX_PARTITION_BITS));
}
static inline uint32_t px_partition_of(uint64_t key) { return px_partition_of_hash(px_mix(key)); }

/* The lowest hash in a partition. PX_PARTITIONS wraps to 0, one past the highest. */
static inline uint64_t px_partition_start(uint32_t partition) {
  return (uint64_t)partition << (64 - PX_PARTITION_BITS);
}

/* Server s holds the partitions from px_first_partition(s) up to px_first_partition(s + 1). */
static inline uint32_t px_first_partition(uint32_t server, uint32_t n_servers) {
  return server * PX_PARTITIONS / n_servers;
}

static inline uint32_t px_server_of_hash(uint64_t hash, uint32_t n_servers) {
  return ((px_partition_of_hash(hash) + 1) * n_servers - 1) / PX_PARTITIONS;
}

/* The key of one of the blocks that a dense vector is cut into. The keys' mixes rise evenly, so
 * each server holds one stretch of the vector, and it can be sent without a copy. */
static inline uint64_t px_block_key(uint64_t block, uint64_t n_blocks) {
  return px_unmix(block * (UINT64_MAX / n_blocks));
}

static inline uint64_t px_block_of_key(uint64_t key, uint64_t n_blocks) {
  return px_mix(key) / (UINT64_MAX / n_blocks);
}
