/* A checkpoint's metadata: all that it records except the tables' rows. See docs/saved-model.md.
 *
 * Reading a checkpoint's file fails with PX_INVALID if the file is damaged or missing, and with
 * PX_IO if it may be intact but cannot be read now. */
#pragma once

#include "worker/data/feed/place.h"
#include "worker/engine/params.h"
#include "worker/eval/metrics.h"
#include "worker/spec/model_config.h"
#include "worker/spec/schema.h"

enum { PX_FORMAT_VERSION = 8, PX_DIGEST_TEXT_BYTES = 33 };

typedef struct {
  px_table_spec spec;
  uint64_t rows;  /* in this checkpoint's files */
  uint64_t steps; /* the updates that it has had */
  uint64_t since; /* the files hold the rows written after this many; 0 for all */
} px_saved_table;

typedef struct {
  char name[64];
  uint64_t bytes, checksum;
  FILE *held; /* not stored: open, so that it can be read even after it was removed; or NULL */
} px_saved_file;

typedef struct {
  char name[64], value[256];
} px_saved_setting;

/* Identifies the base of an incremental checkpoint. */
typedef struct {
  uint64_t steps, checksum;
} px_saved_base;

/* With early stopping: the evaluation with the lowest loss so far, and how many have come since. */
typedef struct {
  uint64_t steps, n_worse;
  px_metrics eval;
} px_best;

/* The lowest loss so far on the held-out rows, or without them of a whole epoch's training. */
typedef struct {
  bool known;
  uint64_t steps;
  double loss;
} px_lowest;

/* How far a training job has come, apart from its place in an epoch. */
typedef struct {
  uint64_t rows_trained;
  uint64_t planned_steps; /* the most that the job would train */
  bool finished;
  bool finds_length; /* it cuts its rates on plateaus, and stops by itself */
  uint32_t n_cuts;
  px_best best;
  px_lowest lowest;
  double train_seconds; /* from the first byte read, without evaluation and saving */
  double epoch_loss_sum, epoch_weight;
  px_stream_place stream; /* with --follow */
} px_progress;

/* What a resumed job compares, to check that its data is the same. */
typedef struct {
  uint64_t n_rows, fingerprint;
  uint64_t trained_fingerprint; /* of the rows that were trained on so far; 0 before format 4 */
  uint64_t eval_fingerprint;    /* of the rows that early stopping goes by */
  bool numbers_bad_rows;        /* bad rows count in the shuffle, as the run began skipping none */
  uint64_t penalty_rows; /* over which --embedding-l2 is spread: the most that the model has had in
                            an epoch */
  uint64_t eval_rows;    /* tells whether `lowest` is still of the same rows */
  bool mixed;            /* see px_order; false before format 6 */
  uint64_t validation_below;   /* see px_selection */
  uint64_t frozen_fingerprint; /* see px_pretrained */
} px_data_record;

typedef struct {
  /* Not in the body: set by writing or reading it. The version is set only once the checksum has
   * vouched for it, and then even if it is too new. */
  uint32_t version;
  uint64_t checksum;
  uint32_t handle; /* nor is this: where a lone table is open, while it is saved */

  uint64_t steps, plan_step; /* with `lanes`, a px_position */
  uint32_t lanes;
  px_progress progress;
  px_data_record data;
  bool lone_table;        /* the library saved it: one table of ids, and no schema or model */
  bool settings_complete; /* before format 4, --init-from forgot those that a job did not repeat */
  uint64_t init_checksum; /* of the manifest that --init-from opened */
  px_saved_base base;     /* zero in a full checkpoint */
  char digest[PX_DIGEST_TEXT_BYTES]; /* of a full one */

  px_schema schema;
  px_model_config model;
  uint32_t n_tables, n_weights, n_files, n_settings;
  px_saved_table *tables; /* by id */
  px_dense_weight *weights;
  px_saved_file *files;
  px_saved_setting *settings;
} px_manifest;

/* Tables of counts come after those that hold weights. */
uint32_t px_manifest_model_tables(const px_manifest *manifest);
uint32_t px_manifest_first_id_table(const px_manifest *manifest);

/* The px_optimizer of the dense weights, or of the embeddings. */
uint32_t px_manifest_optimizer(const px_manifest *manifest, bool sparse);

/* Fails unless the graph has the weights and tables that were saved. */
PX_MUST_CHECK px_status px_manifest_check_graph(const px_manifest *manifest, const px_graph *graph,
                                                px_error *err);

/* The size of its files, without those of its base, and the embedding rows in them. */
uint64_t px_manifest_bytes(const px_manifest *manifest);
uint64_t px_manifest_id_rows(const px_manifest *manifest);

/* NULL if it has none of that name. */
const char *px_manifest_setting(const px_manifest *manifest, const char *name);

/* The bytes of its file, which the caller frees. One that was read keeps its version. */
PX_MUST_CHECK px_status px_manifest_encode(px_manifest *manifest, char **bytes, size_t *size,
                                           px_error *err);
PX_MUST_CHECK px_status px_manifest_write(px_manifest *manifest, const char *folder, px_error *err);

/* Both fill a zeroed manifest, from any format version. `path` is for messages. */
PX_MUST_CHECK px_status px_manifest_decode(px_manifest *manifest, const char *bytes, size_t size,
                                           const char *path, px_error *err);
PX_MUST_CHECK px_status px_manifest_read(px_manifest *manifest, const char *folder, px_error *err);

/* Opens one of a checkpoint's files, or rewinds it if *file is open. The caller closes it. */
PX_MUST_CHECK px_status px_saved_file_open(const char *path, FILE **file, uint64_t *size,
                                           px_error *err);
PX_MUST_CHECK px_status px_saved_file_read(FILE *file, const char *path, void *bytes, size_t size,
                                           px_error *err);

/* Closes the files that are held. */
void px_manifest_release(px_manifest *manifest);

void px_manifest_free(px_manifest *manifest);
