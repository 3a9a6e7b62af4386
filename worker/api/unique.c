/* Makes keys unique as the trainer does, as a batch of one row. */
#include "worker/api/boundary.h"
#include "worker/data/features/id_batch.h"

#include <string.h>

px_code px_unique(size_t n, const uint64_t *keys, uint64_t *distinct, int64_t *places,
                  size_t *n_distinct) {
  px_id_batch batch = {0};
  px_error err;
  *n_distinct = 0;
  if (!n) return PX_DONE;
  const px_status status = keys && distinct && places
                               ? px_id_batch_of(&batch, keys, n, &err)
                               : PX_FAIL(&err, PX_INVALID, "an array is NULL");
  if (status == PX_OK) {
    *n_distinct = batch.n_keys;
    memcpy(distinct, batch.keys, *n_distinct * sizeof *distinct);
    for (size_t i = 0; i < n; i++) places[i] = batch.ids[i].index;
  }
  px_id_batch_free(&batch);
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
      return px_publish(PX_FAIL(&err, PX_INVALID, "places[%zu] is not below %zu", i, n_distinct),
                        &err);
    float *restrict sum = sums + (size_t)places[i] * dim;
    const float *restrict gradient = gradients + i * dim;
    for (size_t j = 0; j < dim; j++) sum[j] += gradient[j];
  }
  return PX_DONE;
}
