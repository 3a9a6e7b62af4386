/* Builds the id input of one table (worker/spec/batch.h), in which each key is listed once. */
#pragma once

#include "worker/spec/batch.h"

/* Start it zeroed. Its memory only grows. */
typedef struct {
  size_t n_rows, n_ids;
  px_id_span *row_spans;
  px_id *ids;
  uint64_t *raw_keys; /* one for each id */

  uint32_t n_keys;
  uint64_t *keys;
  px_id_span *key_spans;
  px_id *uses;
  uint32_t *seen, *counts, *places;
  size_t row_span_capacity, id_capacity, raw_key_capacity, key_capacity, key_span_capacity;
  size_t use_capacity, seen_capacity, count_capacity, place_capacity;
} px_id_batch;

/* Empties the batch and makes room for these rows. */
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
