/* Copies tensors into their places in the vector. */
#include "worker/graph/dense_layout.h"

#include <string.h>

void px_dense_pack(const px_tensor *const *parts, uint32_t n_parts, int64_t offset, int64_t at,
                   int64_t stop, float *vector) {
  for (uint32_t i = 0; i < n_parts; i++)
    if (px_is_absent(&parts[i]->shape)) n_parts = 0;
  for (uint32_t i = 0; i < n_parts && offset < stop; offset += px_weight_room(&parts[i++]->shape)) {
    const int64_t from = PX_MAX(offset, at),
                  until = PX_MIN(offset + px_shape_items(&parts[i]->shape), stop);
    if (from >= until) continue;
    memset(vector + at, 0, (size_t)(from - at) * sizeof *vector);
    memcpy(vector + from, (const float *)parts[i]->data + from - offset,
           (size_t)(until - from) * sizeof *vector);
    at = until;
  }
  memset(vector + at, 0, (size_t)(stop - at) * sizeof *vector);
}
