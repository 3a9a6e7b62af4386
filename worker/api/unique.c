/* Makes keys unique as the trainer does, as a batch of one row. */
#include "worker/api/boundary.h"
#include "worker/spec/batch.h"

#include <string.h>

static px_status fill(px_batch *batch, size_t n, const uint64_t *keys, px_error *err) {
  PX_TRY(px_batch_begin(batch, 1, 0, err));
  PX_TRY(px_batch_reserve_ids(batch, n, err));
  for (size_t i = 0; i < n; i++) px_batch_add_id(batch, keys[i], 0, 1);
  batch->row_spans[0] = (px_id_span){0, (uint32_t)n};
  return PX_OK;
}

px_code px_unique(size_t n, const uint64_t *keys, uint64_t *distinct, int64_t *places,
                  size_t *n_distinct) {
  px_batch batch = {0};
  px_tensor tensors[PX_BATCH_TENSORS];
  px_error err;
  *n_distinct = 0;
  if (!n) return PX_DONE;
  px_status status = keys && distinct && places ? fill(&batch, n, keys, &err)
                                                : PX_FAIL(&err, PX_INVALID, "an array is NULL");
  if (status == PX_OK) status = px_batch_finish(&batch, tensors, &err);
  if (status == PX_OK) {
    *n_distinct = (size_t)px_rows(&tensors[PX_BATCH_KEYS]);
    memcpy(distinct, batch.keys, *n_distinct * sizeof *distinct);
    for (size_t i = 0; i < n; i++) places[i] = batch.ids[i].index;
  }
  px_batch_free(&batch);
  return px_publish(status, &err);
}

px_code px_unique_sum(size_t n, const int64_t *places, uint32_t dim, const float *gradients,
                      size_t n_distinct, float *sums) {
  px_error err;
  if ((n && !(places && gradients)) || (n_distinct && !sums))
    return px_publish(PX_FAIL(&err, PX_INVALID, "an array is NULL"), &err);
  if (n_distinct) memset(sums, 0, n_distinct * dim * sizeof *sums);
  for (size_t i = 0; i < n; i++) {
    if ((uint64_t)places[i] >= n_distinct)
      return px_publish(PX_FAIL(&err, PX_INVALID, "place %zu is not below %zu", i, n_distinct),
                        &err);
    float *restrict sum = sums + (size_t)places[i] * dim;
    const float *restrict gradient = gradients + i * dim;
    for (size_t j = 0; j < dim; j++) sum[j] += gradient[j];
  }
  return PX_DONE;
}
