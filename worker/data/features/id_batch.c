/* Makes a batch's keys unique and groups them by server, so that each is pulled and pushed once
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
  batch->n_ids = batch->n_fields = 0;
  return PX_OK;
}

static px_status reserve_ids(px_id_batch *batch, size_t count, px_error *err) {
  if (count > INT32_MAX)
    return PX_FAIL(err, PX_INVALID,
                   "a worker's batch has more than 2^31 ids\n  Use a smaller --batch-size.");
  PX_RESERVE(batch->ids, batch->id_capacity, count, err);
  PX_RESERVE(batch->raw_keys, batch->raw_key_capacity, count, err);
  return PX_OK;
}

px_status px_id_batch_begin_fields(px_id_batch *batch, size_t n_rows, uint32_t n_fields,
                                   px_error *err) {
  PX_TRY(px_id_batch_begin(batch, n_rows, err));
  PX_TRY(reserve_ids(batch, n_rows * n_fields, err));
  PX_RESERVE(batch->columns, batch->column_capacity, n_fields * px_id_batch_pitch(batch), err);
  for (uint32_t row = 0; row < n_rows; row++)
    batch->row_spans[row] = (px_id_span){row * n_fields, (row + 1) * n_fields};
  batch->n_ids = n_rows * n_fields;
  batch->n_fields = n_fields;
  return PX_OK;
}

px_status px_id_batch_add_row(px_id_batch *batch, size_t row, size_t count, px_error *err) {
  const size_t end = batch->n_ids + count;
  PX_TRY(reserve_ids(batch, end, err));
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

/* Appends the distinct ones of `count` keys to raw_keys, which they may be, and gives their uses
 * the places from `first_use` on. */
static px_status number_keys(px_id_batch *batch, const uint64_t *keys, size_t count,
                             uint32_t first_use, uint32_t *restrict numbers, px_error *err) {
  PX_TRY(px_firsts_find(&batch->firsts, keys, count, err));
  const uint32_t *restrict firsts = batch->firsts.firsts, n_before = batch->n_keys;
  uint32_t *restrict starts = batch->starts, *restrict places = batch->places, n_keys = n_before;
  uint64_t *distinct = batch->raw_keys;
  for (uint32_t i = 0; i < count; i++) {
    distinct[n_keys] = keys[i];
    numbers[i] = n_keys;
    n_keys += firsts[i] == i;
  }
  memset(starts + n_before, 0, (n_keys - n_before) * sizeof *starts);
  for (uint32_t i = 0; i < count; i++) places[i] = starts[numbers[i] = numbers[firsts[i]]]++;
  for (uint32_t key = n_before, end = first_use; key < n_keys; key++) {
    const uint32_t n_uses = starts[key];
    starts[key] = end;
    end += n_uses;
  }
  starts[n_keys] = first_use + (uint32_t)count;
  batch->n_keys = n_keys;
  return PX_OK;
}

/* A counting sort, so that within a server the keys keep their order, and that of their uses. */
static void group_keys(px_id_batch *batch) {
  const uint32_t n_keys = batch->n_keys, *restrict starts = batch->starts,
                 n_servers = batch->n_servers ? batch->n_servers : PX_PARTITIONS;
  const uint64_t *restrict distinct = batch->raw_keys;
  uint32_t next[PX_PARTITIONS + 1], *restrict moved = batch->moved;
  if (n_servers == 1) {
    for (uint32_t i = 0; i < n_keys; i++) moved[i] = i;
  } else {
    memset(next, 0, (n_servers + 1) * sizeof *next);
    for (uint32_t i = 0; i < n_keys; i++)
      next[(moved[i] = px_server_of_hash(px_mix(distinct[i]), n_servers)) + 1]++;
    for (uint32_t server = 0; server < n_servers; server++) next[server + 1] += next[server];
    for (uint32_t i = 0; i < n_keys; i++) moved[i] = next[moved[i]]++;
  }
  for (uint32_t i = 0; i < n_keys; i++) {
    batch->keys[moved[i]] = distinct[i];
    batch->key_spans[moved[i]] = (px_id_span){starts[i], starts[i + 1]};
  }
}

static px_status link_rows(px_id_batch *batch, px_error *err) {
  batch->n_keys = 0;
  PX_TRY(number_keys(batch, batch->raw_keys, batch->n_ids, 0, batch->numbers, err));
  group_keys(batch);
  /* Scattered writes would wait for each line in turn, so one run brings them into the cache. */
  px_id *restrict ids = batch->ids, *restrict uses =
                                        memset(batch->uses, 0, batch->n_ids * sizeof *uses);
  const uint32_t *restrict numbers = batch->numbers, *restrict starts = batch->starts,
                           *restrict places = batch->places, *restrict moved = batch->moved;
  for (uint32_t row = 0; row < batch->n_rows; row++)
    for (uint32_t i = batch->row_spans[row].begin, end = batch->row_spans[row].end; i < end; i++) {
      uses[starts[numbers[i]] + places[i]] = (px_id){row, ids[i].field, ids[i].value};
      ids[i].index = moved[numbers[i]];
    }
  return PX_OK;
}

/* Leaves `fields_overlap` set, and the ids unlinked, if a key is in two fields. */
static px_status link_fields(px_id_batch *batch, px_error *err) {
  const uint32_t n_rows = (uint32_t)batch->n_rows, n_fields = batch->n_fields;
  const size_t pitch = px_id_batch_pitch(batch);
  batch->n_keys = 0;
  for (uint32_t field = 0; field < n_fields; field++) {
    uint32_t *restrict numbers = batch->numbers + field * pitch;
    const uint32_t first_use = field * n_rows;
    PX_TRY(number_keys(batch, px_id_batch_column(batch, field), n_rows, first_use, numbers, err));
    const uint32_t *restrict starts = batch->starts, *restrict places = batch->places;
    uint32_t *restrict rows = batch->moved;
    px_id *restrict uses = batch->uses + first_use;
    for (uint32_t row = 0; row < n_rows; row++)
      rows[starts[numbers[row]] - first_use + places[row]] = row;
    for (uint32_t i = 0; i < n_rows; i++) uses[i] = (px_id){rows[i], field, 1};
  }
  PX_TRY(px_firsts_find(&batch->firsts, batch->raw_keys, batch->n_keys, err));
  uint32_t differences = 0;
  for (uint32_t i = 0; i < batch->n_keys; i++) differences |= batch->firsts.firsts[i] ^ i;
  if ((batch->fields_overlap = differences)) return PX_OK;
  group_keys(batch);
  const uint32_t *restrict numbers = batch->numbers, *restrict moved = batch->moved;
  px_id *restrict id = batch->ids;
  for (uint32_t row = 0; row < n_rows; row++)
    for (uint32_t field = 0; field < n_fields; field++)
      *id++ = (px_id){moved[numbers[field * pitch + row]], field, 1};
  return PX_OK;
}

px_status px_id_batch_finish(px_id_batch *batch, px_error *err) {
  const size_t n_ids = batch->n_ids;
  PX_RESERVE(batch->raw_keys, batch->raw_key_capacity, n_ids, err);
  PX_RESERVE(batch->keys, batch->key_capacity, n_ids, err);
  PX_RESERVE(batch->key_spans, batch->key_span_capacity, n_ids, err);
  PX_RESERVE(batch->uses, batch->use_capacity, n_ids, err);
  PX_RESERVE(batch->places, batch->place_capacity, n_ids, err);
  PX_RESERVE(batch->starts, batch->start_capacity, n_ids + 1, err);
  PX_RESERVE(batch->moved, batch->moved_capacity, n_ids, err);
  PX_RESERVE(batch->numbers, batch->number_capacity,
             PX_MAX(n_ids, batch->n_fields * px_id_batch_pitch(batch)), err);
  if (batch->n_fields && !batch->fields_overlap) PX_TRY(link_fields(batch, err));
  if (batch->n_fields && !batch->fields_overlap) return PX_OK;
  for (size_t row = 0, at = 0; row < batch->n_rows; row++)
    for (uint32_t field = 0; field < batch->n_fields; field++)
      px_id_batch_put(batch, at++, px_id_batch_column(batch, field)[row], field, 1);
  return link_rows(batch, err);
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
  void *const arrays[] = {batch->row_spans, batch->ids,       batch->raw_keys, batch->columns,
                          batch->keys,      batch->key_spans, batch->uses,     batch->numbers,
                          batch->places,    batch->starts,    batch->moved};
  px_firsts_free(&batch->firsts);
  for (size_t i = 0; i < PX_COUNT(arrays); i++) free(arrays[i]);
  *batch = (px_id_batch){0};
}
