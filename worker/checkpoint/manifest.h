/* What a saved model is, apart from its rows. docs/saved-model.md describes the format. */
#pragma once

#include "comm/table_spec.h"
#include "worker/models/models.h"

enum { PX_FORMAT_VERSION = 1, PX_DIGEST_TEXT_BYTES = 33 };

typedef struct {
  px_table_spec spec;
  uint64_t rows;
} px_saved_table;

/* Where a weight lies in the dense vector, in floats. */
typedef struct {
  char name[PX_NAME_BYTES];
  uint64_t offset, rows, columns;
} px_saved_weight;

typedef struct {
  char name[64];
  uint64_t bytes, checksum;
} px_saved_file;

typedef struct {
  uint64_t steps, rows_trained;
  char digest[PX_DIGEST_TEXT_BYTES];
  px_schema schema;
  px_model_config model;
  uint32_t n_tables, n_weights, n_files;
  px_saved_table *tables; /* by id */
  px_saved_weight *weights;
  px_saved_file *files;
} px_manifest;

/* Lists the graph's weights. */
PX_MUST_CHECK px_status px_manifest_add_weights(px_manifest *manifest, const px_graph *graph,
                                                px_error *err);

/* Fails unless the graph has the weights and tables that were saved. */
PX_MUST_CHECK px_status px_manifest_check_graph(const px_manifest *manifest, const px_graph *graph,
                                                px_error *err);

PX_MUST_CHECK px_status px_manifest_write(const px_manifest *manifest, const char *folder,
                                          px_error *err);

/* Into a zeroed manifest. */
PX_MUST_CHECK px_status px_manifest_read(px_manifest *manifest, const char *folder, px_error *err);

void px_manifest_free(px_manifest *manifest);
