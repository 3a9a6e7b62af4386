/* A built-in model's graph in ONNX's operators. */
#pragma once

#include "worker/export/tensors.h"
#include "worker/ops/onnx_writer.h"

enum { PX_EXPORT_OPSET = 17, PX_EXPORT_IR_VERSION = 8 };

/* Writes the inputs, the nodes and the output. Initializers are named as the export's tensors. */
PX_MUST_CHECK px_status px_built_in_write(const px_export_tensors *exported, px_writer *writer,
                                          px_error *err);
