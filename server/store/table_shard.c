/* An LRU list would cost two links in every row. Instead, eviction scans a whole partition for its
 * oldest rows, and scans are kept rare: a full partition loses an eighth of its rows at once, and
 * expired rows are looked for only four times in a time to live. Partitions are staggered, so that
 * their scans do not all fall in one step. */
#include "server/store/table_shard.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"

enum { MIN_REMOVALS_KEPT = 4096 };

px_status px_table_shard_open(px_table_shard *shard, const px_table_spec *spec, uint64_t n_steps,
                              px_budget *budget, px_error *err) {
  *shard = (px_table_shard){.budget = budget, .removals_known_since = n_steps};
  return px_hash_table_new(px_table_spec_values(spec), budget, &shard->rows, err);
}

void px_table_shard_close(px_table_shard *shard) {
  px_hash_table_free(&shard->rows);
  px_hash_table_free(&shard->removed);
  free(shard->ages);
  for (size_t i = 0; i < PX_CACHED_RANKS; i++) px_lookup_cache_free(&shard->caches[i]);
}

px_status px_table_shard_remove(px_table_shard *shard, uint64_t hash, uint64_t n_steps,
                                px_error *err) {
  for (size_t i = 0; i < PX_CACHED_RANKS; i++) shard->caches[i].count = 0;
  if (!px_hash_table_remove(shard->rows, hash) || n_steps <= shard->removals_known_since)
    return PX_OK;
  if (shard->removed && px_hash_table_rows(shard->removed) >
                            px_hash_table_rows(shard->rows) / 8 + MIN_REMOVALS_KEPT) {
    px_hash_table_free(&shard->removed);
    shard->removals_known_since = n_steps;
    return PX_OK;
  }
  if (!shard->removed) PX_TRY(px_hash_table_new(0, shard->budget, &shard->removed, err));
  float *mark = NULL;
  bool added = false;
  PX_TRY(px_hash_table_add(shard->removed, hash, &mark, &added, err));
  px_row_stamp(mark, 0, px_stamp_of(n_steps));
  return PX_OK;
}

static bool is_colder(px_row_age a, px_row_age b) {
  return a.stamp != b.stamp ? a.stamp < b.stamp : a.hash < b.hash;
}

/* Quickselect. The rows come in the order of their slots, which is as good as random. */
static void move_coldest_to_front(px_row_age *ages, size_t count, size_t n_coldest) {
  for (size_t low = 0, high = count; low < n_coldest && n_coldest < high;) {
    const px_row_age pivot = ages[high - 1];
    size_t n_colder = low;
    for (size_t i = low; i < high - 1; i++) {
      const px_row_age moved = ages[i];
      ages[i] = ages[n_colder];
      ages[n_colder] = moved;
      n_colder += is_colder(moved, pivot);
    }
    ages[high - 1] = ages[n_colder];
    ages[n_colder] = pivot;
    if (n_colder < n_coldest)
      low = n_colder + 1;
    else
      high = n_colder;
  }
}

/* Up to a sixteenth below an even share, or all would fill in the same few steps. */
static size_t room_in(uint32_t partition, uint64_t max_rows) {
  const uint64_t share = max_rows / PX_PARTITIONS + (partition < max_rows % PX_PARTITIONS);
  return share - share / 16 * (partition % 64) / 64;
}

px_status px_table_shard_evict(px_table_shard *shard, const px_table_spec *spec, uint64_t n_steps,
                               px_error *err) {
  const uint64_t period = PX_MAX(spec->ttl / 4, 1);
  for (uint32_t partition = 0; partition < PX_PARTITIONS; partition++) {
    const size_t count = px_hash_table_rows_in(shard->rows, partition),
                 room = spec->max_rows ? room_in(partition, spec->max_rows) : SIZE_MAX;
    const bool ageing = spec->ttl && n_steps > spec->ttl &&
                        (n_steps + partition * period / PX_PARTITIONS) % period == 0;
    if (!count || (count <= room && !ageing)) continue;
    PX_RESERVE(shard->ages, shard->age_capacity, count, err);
    px_hash_table_list_ages(shard->rows, partition, shard->ages);
    size_t n_going = 0;
    for (size_t i = 0; ageing && i < count; i++)
      n_going += shard->ages[i].stamp < px_stamp_of(n_steps - spec->ttl + 1);
    if (count - n_going > room) n_going = count - (room - room / 8);
    move_coldest_to_front(shard->ages, count, n_going);
    for (size_t i = 0; i < n_going; i++)
      PX_TRY(px_table_shard_remove(shard, shard->ages[i].hash, n_steps, err));
  }
  return PX_OK;
}

size_t px_table_shard_bytes(const px_table_shard *shard) {
  return px_hash_table_bytes(shard->rows) +
         (shard->removed ? px_hash_table_bytes(shard->removed) : 0);
}
