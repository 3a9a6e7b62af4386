/* The tensors in an ONNX model. */
#pragma once

#include "actors/base/tensor.h"
#include "worker/graph/heap.h"

#include <onnx.pb-c.h>

typedef Onnx__TensorProto px_onnx_tensor;

/* The element types that are supported. */
enum { PX_ONNX_FLOAT = 1, PX_ONNX_INT32 = 6, PX_ONNX_INT64 = 7, PX_ONNX_BOOL = 9 };

const char *px_onnx_type_name(int32_t type);

static inline const char *px_onnx_numpy_type(int32_t type) {
  return type == PX_ONNX_FLOAT   ? "<f4"
         : type == PX_ONNX_INT32 ? "<i4"
         : type == PX_ONNX_BOOL  ? "|b1"
                                 : "<i8";
}

PX_MUST_CHECK px_status px_onnx_tensor_shape(const px_onnx_tensor *tensor, px_shape *shape,
                                             px_error *err);

/* As f32 or i64, in the model's own memory where that has the right form. */
PX_MUST_CHECK px_status px_onnx_tensor_read(px_heap *heap, const px_onnx_tensor *tensor,
                                            px_tensor *out, px_error *err);

/* Replaces whatever data it has. NULL leaves it with none. */
void px_onnx_tensor_point(px_onnx_tensor *tensor, void *bytes, size_t size);

/* Reads its data if that is in another file, which must be in the folder of the model at `path`. */
PX_MUST_CHECK px_status px_onnx_read_external(px_heap *heap, px_onnx_tensor *tensor,
                                              const char *path, uint64_t *hash, px_error *err);
