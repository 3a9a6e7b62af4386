/* A batch as a model reads it: a list of tensors.
 *
 * It starts with dense ones that have a row for each example. Then comes one id input for each of
 * the model's tables, built in or imported. An id input is ragged and ordered: each example has a
 * run of ids, by rising field, and within a field in the order in which they were added. */
#pragma once

#include "worker/spec/signature.h"

enum {
  /* f32[rows, 1]: 0 or 1, a class's number, a standardised value, a grade, or an item's number in
   * the catalogue; NaN if unknown. With several labels each has two columns: that, and 1; or two
   * zeros if it is missing. */
  PX_BATCH_LABELS,
  PX_BATCH_NUMBERS,  /* f32[rows, numbers] */
  PX_BATCH_INTEGERS, /* i64[rows, integers] */
  PX_BATCH_WEIGHTS,  /* f32[rows, 1] */
  PX_BATCH_GROUPS,   /* u64[rows, 1]: the hash of each row's group */
  PX_BATCH_RNG_SEED, /* u64[1, 1]: a random number of this step and worker */

  /* The id input of table 1; px_id_tensor finds the others'. */
  PX_BATCH_ROW_SPANS, /* px_id_span[rows]: each row's part of IDS */
  PX_BATCH_IDS,       /* px_id[ids], by row; `index` is into KEYS */
  PX_BATCH_KEYS,      /* u64[keys, 1]: distinct, by rising server */
  PX_BATCH_KEY_SPANS, /* px_id_span[keys]: each key's part of USES */
  PX_BATCH_USES,      /* px_id[ids]: each key's by row; `index` is the row */

  PX_ID_TENSORS = PX_BATCH_USES + 1 - PX_BATCH_ROW_SPANS,
  PX_MAX_BATCH_TENSORS = PX_BATCH_ROW_SPANS + PX_MAX_KEYED_TABLES * PX_ID_TENSORS
};

static inline uint32_t px_id_tensor(uint32_t table, uint32_t of_first_table) {
  return of_first_table + (table - 1) * PX_ID_TENSORS;
}

static inline uint32_t px_batch_tensors(const px_signature *signature) {
  return px_id_tensor(px_id_inputs(signature) + 1, PX_BATCH_ROW_SPANS);
}

/* The results of scoring, by position. Training has each step's summed loss, and then the weights.
 */
enum { PX_RESULT_SCORES, PX_RESULT_WEIGHTS, PX_RESULT_LABELS, PX_RESULT_GROUPS, PX_RESULTS };
enum { PX_RESULT_LOSS = PX_RESULT_SCORES };

/* Training that shows its scores has the labels and groups too, and then those. */
enum { PX_RESULT_TRAINING_SCORES = PX_RESULTS };

/* The outputs that px_model_config names follow those, in their own types and shapes. */
enum { PX_MAX_NAMED_OUTPUTS = 64 };

/* In retrieval, a row of scores goes on behind that of the row's own item. A search adds the log of
 * the softmax's divisor, the numbers of the best items, and their scores. Without one come the
 * query's vector and the item's. */
enum { PX_FOUND_LOG_TOTAL = 1, PX_FOUND_ITEMS, PX_FIRST_VECTOR = 1 };

typedef struct {
  uint32_t index, field;
  float value;
} px_id;

typedef struct {
  uint32_t begin, end;
} px_id_span;

/* The shapes of the dense tensors. */
void px_batch_shapes(const px_signature *signature, int64_t n_rows, px_shape *shapes);

/* Those of one id input. `n_ids` and `n_keys` may be PX_UNBOUNDED. */
void px_id_shapes(int64_t n_rows, int64_t n_ids, int64_t n_keys, px_shape shapes[PX_ID_TENSORS]);

/* The largest that all px_batch_tensors can be, with up to `max_rows` rows. */
void px_batch_max_shapes(const px_signature *signature, uint64_t max_rows, px_shape *shapes);
