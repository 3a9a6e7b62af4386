/* A closer look at a trained model on held-out rows: how much it relies on each column, and how it
 * does for each value of the columns of --slice. */
#pragma once

#include "actors/base/json.h"
#include "worker/engine/program.h"
#include "worker/eval/metrics.h"

typedef struct {
  uint32_t column;
  double loss_rise; /* when its values are permuted among the rows */
} px_importance;

typedef struct {
  uint32_t column; /* among those of --slice */
  bool is_rest;    /* it stands for all the values that have no slice */
  char value[128];
  px_metrics metrics;
} px_review_slice;

/* Start it zeroed. */
typedef struct {
  uint64_t n_sampled_rows; /* for the importances */
  size_t n_importances, n_slices, slice_capacity;
  px_importance *importances; /* falling */
  px_review_slice *slices;    /* by column, and then by falling rows */
  const char *slice_names;
  px_program program;
} px_review;

/* For one worker, while the others wait in px_group_done. `spec` names a scoring program's schema,
 * model and parameters. `data` was opened with `slice_names`, which may be NULL, as its --carry. */
PX_MUST_CHECK px_status px_review_run(px_review *review, px_worker *worker, px_program_spec spec,
                                      px_metric_spec metrics, const px_dataset *data,
                                      const char *slice_names, px_error *err);

/* Adds `importance` and `slices` to an open object. */
void px_review_write_json(const px_review *review, const px_schema *schema, px_json *json);

/* A column's name, or its number if it has none of its own. */
const char *px_review_column_name(const px_schema *schema, uint32_t column, char spare[16]);
void px_review_slice_name(const px_review *review, const px_review_slice *slice, char name[256]);

/* After px_process_stop. */
void px_review_free(px_review *review);
