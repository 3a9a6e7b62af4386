/* The tensors in an ONNX model. */
#pragma once

#include "worker/models/onnx/file.h"

PX_MUST_CHECK px_status px_onnx_tensor_shape(const px_onnx_tensor *tensor, px_shape *shape,
                                             px_error *err);

/* As f32 or i64, in the model's own memory where that has the right form. */
PX_MUST_CHECK px_status px_onnx_tensor_read(px_heap *heap, const px_onnx_tensor *tensor,
                                            px_tensor *out, px_error *err);

/* Replaces whatever data it has. NULL leaves it with none. */
void px_onnx_tensor_point(px_onnx_tensor *tensor, void *bytes, size_t size);

/* Reads the data that lies in other files, which must be in the folder of the model at `path`. */
PX_MUST_CHECK px_status px_onnx_read_external(px_heap *heap, px_onnx_model *model, const char *path,
                                              uint64_t *hash, px_error *err);
