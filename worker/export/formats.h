/* The files that an export can be written as. docs/export.md describes them. */
#pragma once

#include "worker/export/tensors.h"

/* Both take tensors that are listed and not filled. */
PX_MUST_CHECK px_status px_write_safetensors(px_export_tensors *exported, const char *path,
                                             px_error *err);
PX_MUST_CHECK px_status px_write_onnx(px_export_tensors *exported, const char *path, px_error *err);

/* Whether an exported built-in model takes `values` and `fields` beside its `keys`. */
static inline bool px_has_ragged_ids(const px_schema *schema) {
  return px_format_has_pairs(schema->format) || px_schema_count(schema, PX_LIST);
}
