/* A trained model's state dict: named tensors, read from the servers into the caller's memory. */
#pragma once

#include "worker/checkpoint/manifest.h"
#include "worker/engine/worker.h"
#include "worker/models/onnx/file.h"

#define PX_ID_TABLE_NAME "id_table"

typedef struct {
  const char *name;
  px_shape shape;
  void *data;
  uint32_t table; /* its embedding table; 0 for a dense weight */
  uint64_t first; /* its place in the dense vector, or in the table's rows */
  bool is_keys;
  uint64_t zero_key; /* unless 0, one more than the padding id, whose row reads as zeros */
  px_onnx_tensor *initializer; /* of an imported model, unless it is keys */
} px_named_tensor;

/* A table that is keyed by hashes has one more tensor, NAME.keys, with those keys as rising signed
 * integers. Its rows are in that order, and behind them is one of zeros for unknown keys. */
typedef struct {
  const px_manifest *manifest;
  px_params *params;
  px_worker *worker;
  px_heap heap;
  px_onnx_model *imported; /* NULL for a built-in model */
  px_named_tensor *items;
  size_t count;
  struct px_sorted_keys {
    int64_t *items;
    size_t count, capacity;
  } keys[PX_MAX_TABLES];
} px_export_tensors;

/* Lists the tensors of a model that a scorer has loaded, with no data yet. */
PX_MUST_CHECK px_status px_export_tensors_list(px_export_tensors *self, const px_manifest *manifest,
                                               px_params *params, px_worker *worker, px_error *err);

/* Fills each one's data, which is zeroed. */
PX_MUST_CHECK px_status px_export_tensors_fill(px_export_tensors *self, px_error *err);

/* NULL if there is none. */
const px_named_tensor *px_export_tensors_find(const px_export_tensors *self, const char *name);
const px_named_tensor *px_export_tensors_keys_of(const px_export_tensors *self,
                                                 const px_named_tensor *rows);

/* The formats of docs/export.md. Both take tensors that are listed and not filled. */
PX_MUST_CHECK px_status px_write_safetensors(px_export_tensors *exported, const char *path,
                                             px_error *err);
PX_MUST_CHECK px_status px_write_onnx(px_export_tensors *exported, const char *path, px_error *err);

void px_export_tensors_free(px_export_tensors *self);
