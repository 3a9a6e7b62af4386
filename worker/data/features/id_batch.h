/* Builds the id input of one table (worker/spec/batch.h), in which each key is listed once.
 *
 * Where every row has one id of value 1 in each field, the keys are handed in by field. Each field
 * is then made unique on its own, which fits a core's nearest caches. Other rows are added one by
 * one. Both ways give each key the same uses in the same order. */
#pragma once

#include "worker/data/features/firsts.h"
#include "worker/spec/batch.h"

/* Start it zeroed. Its memory only grows. */
typedef struct {
  uint32_t n_servers; /* the keys are grouped for so many; with 0, by partition, which suits any */
  size_t n_rows, n_ids;
  px_id_span *row_spans;
  px_id *ids;
  uint64_t *raw_keys; /* one for each id */

  uint32_t n_fields;   /* 0 unless it is filled by field */
  bool fields_overlap; /* in an earlier batch, two fields had a key in common */
  uint64_t *columns;

  uint32_t n_keys;
  uint64_t *keys;
  px_id_span *key_spans;
  px_id *uses;

  /* Scratch. Until they are grouped, the distinct keys are numbered as they first occur. */
  px_firsts firsts;
  uint32_t *numbers, *places; /* by id: its key's number, and its place among that key's uses */
  uint32_t *starts, *moved;   /* by number: the key's first use, and its place in `keys` */
  size_t row_span_capacity, id_capacity, raw_key_capacity, column_capacity, key_capacity;
  size_t key_span_capacity, use_capacity, number_capacity, place_capacity, start_capacity;
  size_t moved_capacity;
} px_id_batch;

/* Empties the batch, and makes room for these rows with one id in each field. */
PX_MUST_CHECK px_status px_id_batch_begin_fields(px_id_batch *batch, size_t n_rows,
                                                 uint32_t n_fields, px_error *err);

/* The padding keeps a row's items in different sets of the cache. */
static inline size_t px_id_batch_pitch(const px_id_batch *batch) { return batch->n_rows + 24; }

/* Where the caller then puts a field's key for each row. */
static inline uint64_t *px_id_batch_column(const px_id_batch *batch, uint32_t field) {
  return batch->columns + field * px_id_batch_pitch(batch);
}

/* Empties the batch, and makes room for these rows with any ids. */
PX_MUST_CHECK px_status px_id_batch_begin(px_id_batch *batch, size_t n_rows, px_error *err);

/* Gives the next row a run of `count` ids, which the caller then puts in place. */
PX_MUST_CHECK px_status px_id_batch_add_row(px_id_batch *batch, size_t row, size_t count,
                                            px_error *err);

static inline void px_id_batch_put(const px_id_batch *batch, size_t at, uint64_t key,
                                   uint32_t field, float value) {
  batch->raw_keys[at] = key;
  batch->ids[at] = (px_id){0, field, value};
}

/* Sorts the ids in [first, end) by field and key, so that their order in the file does not count.
 */
void px_id_batch_sort(px_id_batch *batch, size_t first, size_t end);

/* Lists the distinct keys, and links ids and keys both ways. */
PX_MUST_CHECK px_status px_id_batch_finish(px_id_batch *batch, px_error *err);

/* Makes a finished batch of one row with these keys. */
PX_MUST_CHECK px_status px_id_batch_of(px_id_batch *batch, const uint64_t *keys, size_t count,
                                       px_error *err);

/* Points the tensors at a finished batch. */
void px_id_batch_show(const px_id_batch *batch, px_tensor tensors[PX_ID_TENSORS]);

void px_id_batch_free(px_id_batch *batch);
