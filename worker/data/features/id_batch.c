/* Makes a batch's keys unique and sorts them by partition, so that each is pulled and pushed once
 * and a server's keys lie together. Listing each key's uses lets threads add up gradients by key,
 * in an order that does not depend on them. */
#include "worker/data/features/id_batch.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"

#include <string.h>

px_status px_id_batch_begin(px_id_batch *batch, size_t n_rows, px_error *err) {
  PX_RESERVE(batch->row_spans, batch->row_span_capacity, n_rows, err);
  PX_RESERVE(batch->ids, batch->id_capacity, n_rows, err); /* even no ids need an address */
  batch->n_rows = n_rows;
  batch->n_ids = 0;
  return PX_OK;
}

px_status px_id_batch_add_row(px_id_batch *batch, size_t row, size_t count, px_error *err) {
  const size_t end = batch->n_ids + count;
  if (end > INT32_MAX)
    return PX_FAIL(err, PX_INVALID,
                   "a worker's batch has more than 2^31 ids\n  Use a smaller --batch-size.");
  PX_RESERVE(batch->ids, batch->id_capacity, end, err);
  PX_RESERVE(batch->raw_keys, batch->raw_key_capacity, end, err);
  batch->row_spans[row] = (px_id_span){(uint32_t)batch->n_ids, (uint32_t)end};
  batch->n_ids = end;
  return PX_OK;
}

static bool comes_before(const px_id_batch *batch, size_t a, size_t b) {
  if (batch->ids[a].field != batch->ids[b].field) return batch->ids[a].field < batch->ids[b].field;
  if (batch->raw_keys[a] != batch->raw_keys[b]) return batch->raw_keys[a] < batch->raw_keys[b];
  return batch->ids[a].value < batch->ids[b].value;
}

static void swap_ids(px_id_batch *batch, size_t a, size_t b) {
  const px_id id = batch->ids[a];
  const uint64_t key = batch->raw_keys[a];
  batch->ids[a] = batch->ids[b];
  batch->raw_keys[a] = batch->raw_keys[b];
  batch->ids[b] = id;
  batch->raw_keys[b] = key;
}

/* Shell's sort: it moves two arrays in place, where qsort would allocate. Most rows come sorted. */
void px_id_batch_sort(px_id_batch *batch, size_t first, size_t end) {
  size_t sorted = first + 1;
  while (sorted < end && !comes_before(batch, sorted, sorted - 1)) sorted++;
  for (size_t gap = sorted < end ? end - first : 1; gap > 1;) {
    gap = PX_MAX(gap * 5 / 11, 1);
    for (size_t i = first + gap; i < end; i++)
      for (size_t j = i; j >= first + gap && comes_before(batch, j, j - gap); j -= gap)
        swap_ids(batch, j, j - gap);
  }
}

/* Moves the distinct keys to the front of raw_keys and counts their uses. Each id gets its key's
 * number, and its place among that key's uses. */
static px_status find_distinct(px_id_batch *batch, px_error *err) {
  enum { AHEAD = 16 };
  const size_t n_ids = batch->n_ids;
  unsigned bits = 4;
  while (((size_t)1 << bits) < 2 * n_ids) bits++;
  const uint32_t last_slot = (uint32_t)(((size_t)1 << bits) - 1);
  PX_RESERVE(batch->seen, batch->seen_capacity, (size_t)last_slot + 1, err);
  PX_RESERVE(batch->counts, batch->count_capacity, n_ids, err);
  PX_RESERVE(batch->places, batch->place_capacity, n_ids + AHEAD, err);
  uint32_t *restrict seen = memset(batch->seen, 0, ((size_t)last_slot + 1) * sizeof *seen),
                     *restrict counts = memset(batch->counts, 0, n_ids * sizeof *counts),
                     *restrict places = batch->places;
  uint64_t *restrict keys = batch->raw_keys;
  px_id *restrict ids = batch->ids;
  for (size_t i = 0; i < n_ids; i++) places[i] = (uint32_t)(px_mix(keys[i]) >> (64 - bits));
  memset(places + n_ids, 0, AHEAD * sizeof *places);
  uint32_t count = 0;
  for (size_t i = 0; i < n_ids; i++) {
    __builtin_prefetch(&seen[places[i + AHEAD]]);
    /* Whether a key is new cannot be predicted, so that case takes no branch: the key is written as
     * if it were, and an empty slot leads to that copy. */
    const uint64_t key = keys[count] = keys[i];
    uint32_t slot = places[i], number;
    while (keys[number = PX_MIN(seen[slot] - 1, count)] != key) slot = (slot + 1) & last_slot;
    seen[slot] = number + 1;
    count += number == count;
    places[i] = counts[number]++;
    ids[i].index = number;
  }
  batch->n_keys = count;
  return PX_OK;
}

/* Brings bytes into the cache in one run. Scattered writes would wait for each line in turn. */
static void *warmed(void *bytes, size_t size) { return memset(bytes, 0, size); }

/* A counting sort. Afterwards `seen` maps a key's old number to its new one, and `counts` maps it
 * to its first use. */
static void sort_by_partition(px_id_batch *batch) {
  const uint32_t n_keys = batch->n_keys;
  uint32_t next[PX_PARTITIONS + 1] = {0}, *restrict seen = batch->seen;
  px_id_span *restrict spans = warmed(batch->key_spans, n_keys * sizeof *spans);
  warmed(batch->keys, n_keys * sizeof *batch->keys);
  for (uint32_t i = 0; i < n_keys; i++) next[(seen[i] = px_partition_of(batch->raw_keys[i])) + 1]++;
  for (uint32_t p = 0; p < PX_PARTITIONS; p++) next[p + 1] += next[p];
  for (uint32_t i = 0; i < n_keys; i++) {
    const uint32_t place = seen[i] = next[seen[i]]++;
    batch->keys[place] = batch->raw_keys[i];
    spans[place].end = batch->counts[i];
  }
  for (uint32_t i = 0, end = 0; i < n_keys; i++) {
    spans[i].begin = end;
    spans[i].end = end += spans[i].end;
  }
  for (uint32_t i = 0; i < n_keys; i++) batch->counts[i] = spans[seen[i]].begin;
}

static void link_uses(px_id_batch *batch) {
  px_id *restrict ids = batch->ids, *restrict uses =
                                        warmed(batch->uses, batch->n_ids * sizeof *uses);
  const uint32_t *restrict seen = batch->seen, *restrict firsts = batch->counts,
                           *restrict places = batch->places;
  for (uint32_t row = 0; row < batch->n_rows; row++)
    for (uint32_t i = batch->row_spans[row].begin, end = batch->row_spans[row].end; i < end; i++) {
      const px_id id = ids[i];
      ids[i].index = seen[id.index];
      uses[firsts[id.index] + places[i]] = (px_id){row, id.field, id.value};
    }
}

px_status px_id_batch_finish(px_id_batch *batch, px_error *err) {
  PX_TRY(find_distinct(batch, err));
  PX_RESERVE(batch->keys, batch->key_capacity, batch->n_ids, err);
  PX_RESERVE(batch->key_spans, batch->key_span_capacity, batch->n_ids, err);
  PX_RESERVE(batch->uses, batch->use_capacity, batch->n_ids, err);
  sort_by_partition(batch);
  link_uses(batch);
  return PX_OK;
}

px_status px_id_batch_of(px_id_batch *batch, const uint64_t *keys, size_t count, px_error *err) {
  PX_TRY(px_id_batch_begin(batch, 1, err));
  PX_TRY(px_id_batch_add_row(batch, 0, count, err));
  for (size_t i = 0; i < count; i++) px_id_batch_put(batch, i, keys[i], 0, 1);
  return px_id_batch_finish(batch, err);
}

void px_id_batch_show(const px_id_batch *batch, px_tensor tensors[PX_ID_TENSORS]) {
  px_shape shapes[PX_ID_TENSORS];
  px_id_shapes((int64_t)batch->n_rows, (int64_t)batch->n_ids, batch->n_keys, shapes);
  void *const data[PX_ID_TENSORS] = {batch->row_spans, batch->ids, batch->keys, batch->key_spans,
                                     batch->uses};
  for (size_t i = 0; i < PX_ID_TENSORS; i++) tensors[i] = (px_tensor){shapes[i], data[i]};
}

void px_id_batch_free(px_id_batch *batch) {
  void *const arrays[] = {batch->row_spans, batch->ids,       batch->raw_keys,
                          batch->keys,      batch->key_spans, batch->uses,
                          batch->seen,      batch->places,    batch->counts};
  for (size_t i = 0; i < PX_COUNT(arrays); i++) free(arrays[i]);
  *batch = (px_id_batch){0};
}
