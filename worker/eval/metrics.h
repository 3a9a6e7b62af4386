/* Loss, accuracy, AUC and the other metrics, for validation and for predict on labelled rows. */
#pragma once

#include "comm/wire/codec.h"
#include "worker/data/features/catalogue.h"
#include "worker/eval/ranking.h"
#include "worker/spec/batch.h"
#include "worker/spec/signature.h"

typedef struct {
  const px_head *head;
  bool grouped;
  uint32_t top;                  /* for NDCG and recall */
  const px_catalogue *catalogue; /* in retrieval, the one that was searched */
  float temperature;
} px_metric_spec;

/* Start it zeroed. */
typedef struct px_metric_tally {
  double n_rows, weight, loss_sum, correct, predicted, observed; /* all but the first by weight */
  double observed_squares, baseline_sum, *class_weights;
  px_ranking ranking;
  struct px_metric_tally *labels; /* PX_MAX_HEADS of them, for a multitask head */
} px_metric_tally;

void px_metric_tally_free(px_metric_tally *tally);

/* Those of one label. What does not apply to its task is NaN. */
typedef struct {
  char name[PX_LABEL_BYTES];
  uint32_t task;
  uint64_t rows, n_groups;
  double loss, baseline_loss, accuracy, rmse, calibration, auc, group_auc;
} px_label_metrics;

typedef struct {
  uint32_t task;
  uint64_t rows;
  bool grouped;
  double loss, accuracy, rmse;
  /* Of the best constant prediction for these rows, or in retrieval of the items' shares of the
   * training rows. NaN with an own loss. */
  double baseline_loss;
  double calibration; /* the mean prediction over the share of positives */
  px_ranking_result ranks;

  /* The rest is not saved. */
  uint32_t top;
  double ndcg, recall;
  uint64_t n_items;
  uint32_t n_labels;
  px_label_metrics labels[PX_MAX_HEADS];
} px_metrics;

extern const px_field px_metrics_fields[];

/* Counts the rows that have a label. */
PX_MUST_CHECK px_status px_metrics_add(px_metric_tally *tally, const px_metric_spec *spec,
                                       const px_tensor results[PX_RESULTS], px_error *err);

/* A collective that gives everyone the result, and empties the tally. */
PX_MUST_CHECK px_status px_metrics_finish(px_metric_tally *tally, const px_metric_spec *spec,
                                          px_group *group, px_metrics *out, px_error *err);

px_label_metrics px_label_metrics_of(const px_metrics *it, const char *name);

/* A mean of px_row_loss as it is reported: for a regression, the squared error in the label's
 * units. */
double px_reported_loss(const px_head *head, double mean_loss);

/* The class with the highest score. */
int64_t px_best_class(const float *scores, int64_t count);
