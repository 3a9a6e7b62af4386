/* Loss, accuracy, AUC and the other metrics, for validation and for predict on labelled rows. */
#pragma once

#include "actors/base/json.h"
#include "comm/wire/codec.h"
#include "worker/eval/ranking.h"
#include "worker/spec/batch.h"
#include "worker/spec/signature.h"

/* Start it zeroed. */
typedef struct {
  double n_rows, weight, loss_sum, correct, predicted, observed; /* all but the first by weight */
  double observed_squares, *class_weights;
  px_ranking ranking;
} px_metric_tally;

void px_metric_tally_free(px_metric_tally *tally);

typedef struct {
  uint32_t task;
  uint64_t rows;
  bool grouped;
  double loss, accuracy, rmse;
  double baseline_loss; /* of the best constant prediction for these rows; NaN with an own loss */
  double calibration;   /* the mean prediction over the share of positives */
  px_ranking_result ranks;
} px_metrics;

extern const px_field px_metrics_fields[];

/* Counts the rows that have a label. */
PX_MUST_CHECK px_status px_metrics_add(px_metric_tally *tally, const px_head *head,
                                       const px_tensor results[PX_RESULTS], px_error *err);

/* A collective that gives everyone the result, and empties the tally. */
PX_MUST_CHECK px_status px_metrics_finish(px_metric_tally *tally, const px_head *head, bool grouped,
                                          px_group *group, px_metrics *out, px_error *err);

/* A mean of px_row_loss as it is reported: for a regression, the squared error in the label's
 * units. */
double px_reported_loss(const px_head *head, double mean_loss);

/* The class with the highest score. */
int64_t px_best_class(const float *scores, int64_t count);

/* The metrics that fit the task, as a JSON object or for people. */
void px_metrics_write_json(const px_metrics *metrics, px_json *json, const char *key);
void px_metrics_describe(const px_metrics *metrics, px_error *text);
