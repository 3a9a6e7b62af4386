/* The files that an export can be written as. docs/export.md describes them. */
#pragma once

#include "worker/export/tensors.h"

/* Both take tensors that are listed and not filled. */
PX_MUST_CHECK px_status px_write_safetensors(px_export_tensors *exported, const char *path,
                                             px_error *err);
PX_MUST_CHECK px_status px_write_onnx(px_export_tensors *exported, const char *path, px_error *err);
