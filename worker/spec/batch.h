/* A batch as a model reads it, with each key listed once. */
#pragma once

#include "actors/base/status.h"
#include "actors/base/tensor.h"

enum {
  PX_BATCH_LABELS,    /* f32[rows, 1]: 0 or 1, a class's number, or a standardised value; NaN if
                         unknown */
  PX_BATCH_NUMBERS,   /* f32[rows, numbers] */
  PX_BATCH_ROW_SPANS, /* px_id_span[rows]: each row's part of IDS */
  PX_BATCH_IDS,       /* px_id[ids], by row; `index` is into KEYS */
  PX_BATCH_KEYS,      /* u64[keys, 1]: distinct, by rising partition */
  PX_BATCH_KEY_SPANS, /* px_id_span[keys]: each key's part of USES */
  PX_BATCH_USES,      /* px_id[ids], by key and then row; `index` is the row */
  PX_BATCH_WEIGHTS,   /* f32[rows, 1] */
  PX_BATCH_GROUPS,    /* u64[rows, 1], for evaluation */
  PX_BATCH_RNG_SEED,  /* u64[1, 1]: a random number of this step and worker */
  PX_BATCH_INTEGERS,  /* i64[rows, integers], for an imported model: see lookups.h */
  PX_BATCH_TENSORS
};

/* The results of scoring, by position. Training has each step's summed loss, and then the weights.
 */
enum { PX_RESULT_SCORES, PX_RESULT_WEIGHTS, PX_RESULT_LABELS, PX_RESULT_GROUPS, PX_RESULTS };
enum { PX_RESULT_LOSS = PX_RESULT_SCORES };

typedef struct {
  uint32_t index, field;
  float value;
} px_id;

typedef struct {
  uint32_t begin, end;
} px_id_span;

/* The tensors' shapes. `n_ids` and `n_keys` may be PX_UNBOUNDED. */
void px_batch_shapes(int64_t n_rows, int64_t n_numbers, int64_t n_ids, int64_t n_keys,
                     px_shape shapes[PX_BATCH_TENSORS]);

/* Start it zeroed. Its memory only grows. A parser fills the members up to `raw_keys`. */
typedef struct {
  size_t n_rows, n_numbers, n_ids;
  float *labels, *numbers, *weights;
  uint64_t *groups, rng_seed;
  px_id_span *row_spans;
  px_id *ids;
  uint64_t *raw_keys; /* one for each id */

  uint64_t *keys;
  px_id_span *key_spans;
  px_id *uses;
  uint32_t *seen, *counts, *places;
  size_t place_capacity, weight_capacity, group_capacity;
  size_t label_capacity, number_capacity, row_span_capacity, id_capacity, raw_key_capacity;
  size_t key_capacity, key_span_capacity, use_capacity, seen_capacity, count_capacity;
} px_batch;

/* Empties the batch and makes room for these rows. */
PX_MUST_CHECK px_status px_batch_begin(px_batch *batch, size_t n_rows, size_t n_numbers,
                                       px_error *err);

/* Makes room for this many more ids. */
PX_MUST_CHECK px_status px_batch_reserve_ids(px_batch *batch, size_t n_more, px_error *err);

static inline void px_batch_add_id(px_batch *batch, uint64_t key, uint32_t field, float value) {
  batch->raw_keys[batch->n_ids] = key;
  batch->ids[batch->n_ids++] = (px_id){0, field, value};
}

/* Sorts the ids from `first` on by field and key, so that their order in the file does not count.
 */
void px_batch_sort_ids(px_batch *batch, size_t first);

/* Lists the distinct keys, links ids and keys both ways, and points `tensors` at the batch. */
PX_MUST_CHECK px_status px_batch_finish(px_batch *batch, px_tensor tensors[PX_BATCH_TENSORS],
                                        px_error *err);

void px_batch_free(px_batch *batch);
