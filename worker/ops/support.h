/* What the operators' files share. */
#pragma once

#include "actors/base/memory.h"
#include "worker/ops/ops.h"

#include <string.h>

static inline const px_attributes *px_attributes_of(const px_call *call) {
  return call->attributes;
}

static inline float *px_row_of(const px_tensor *tensor, int64_t row) {
  return (float *)tensor->data + row * px_width(tensor);
}

/* As many rows as input 0. */
static inline px_shape px_rows_by(const px_call *call, int64_t width) {
  return px_matrix(PX_F32, px_rows(call->in[0]), width);
}

static inline px_shape px_same_shape(const px_call *call) { return call->in[0]->shape; }

static inline px_shape px_scalar_shape(const px_call *call) {
  (void)call;
  return px_matrix(PX_F32, 1, 1);
}

/* For operators that only stream memory: about 128 KB of output, which is worth a hand-off. */
static inline int64_t px_streaming_tile(const px_call *call) {
  return 32768 / PX_MAX(px_width(call->out), 1) + 1;
}
