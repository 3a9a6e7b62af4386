/* Sums in double precision, merged in rank order. */
#include "worker/eval/metrics.h"

#include "actors/base/memory.h"
#include "worker/ops/link.h"

#include <inttypes.h>

static const px_field point_fields[] = {
    PX_FIELD("x", px_point, x, F64), PX_FIELD("y", px_point, y, F64), {0}};

static const px_field ranks_fields[] = {
    PX_FIELD("auc", px_ranking_result, auc, F64_OR_NAN),
    PX_FIELD("group_auc", px_ranking_result, group_auc, F64_OR_NAN),
    PX_FIELD("n_groups", px_ranking_result, n_groups, U64),
    PX_ITEMS_FIELD("roc", px_ranking_result, roc, n_roc, ARRAY, point_fields),
    PX_ITEMS_FIELD("calibration", px_ranking_result, calibration, n_calibration, ARRAY,
                   point_fields),
    {0},
};

const px_field px_metrics_fields[] = {
    PX_NAME_FIELD("task", px_metrics, task, px_task_names),
    PX_FIELD("rows", px_metrics, rows, U64),
    PX_FIELD("grouped", px_metrics, grouped, BOOL),
    PX_FIELD("loss", px_metrics, loss, F64_OR_NAN),
    PX_FIELD("baseline_loss", px_metrics, baseline_loss, F64_OR_NAN),
    PX_FIELD("accuracy", px_metrics, accuracy, F64_OR_NAN),
    PX_FIELD("rmse", px_metrics, rmse, F64_OR_NAN),
    PX_FIELD("calibration", px_metrics, calibration, F64_OR_NAN),
    PX_RECORD_FIELD("ranks", px_metrics, ranks, ranks_fields),
    {0},
};

int64_t px_best_class(const float *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++)
    if (scores[i] > scores[best]) best = i;
  return best;
}

px_status px_metrics_add(px_metric_tally *tally, const px_head *head,
                         const px_tensor results[PX_RESULTS], px_error *err) {
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  const int64_t width = px_width(scores);
  if (!px_floats_finite(scores->data, (size_t)(px_rows(scores) * width)))
    return PX_FAIL(err, PX_NUMERIC,
                   "the model gave a score that is NaN or infinite\n  Lower --lr, or look for "
                   "extreme values in the data.");
  if (head->task == PX_MULTICLASS && !tally->class_weights)
    PX_ALLOC(tally->class_weights, head->n_classes, err);
  for (int64_t row = 0; row < px_rows(scores); row++) {
    const float *score = (const float *)scores->data + row * width,
                label = ((const float *)results[PX_RESULT_LABELS].data)[row],
                weight = ((const float *)results[PX_RESULT_WEIGHTS].data)[row];
    if (isnan(label)) continue;
    tally->n_rows++;
    tally->weight += weight;
    tally->loss_sum += weight * px_row_loss(head->task, score, width, label);
    tally->observed += weight * label;
    tally->observed_squares += (double)weight * label * label;
    if (tally->class_weights) tally->class_weights[(size_t)label] += weight;
    if (head->task == PX_MULTICLASS && px_best_class(score, width) == (int64_t)label)
      tally->correct += weight;
    if (head->task != PX_BINARY) continue;
    if ((*score > 0) == (label > 0)) tally->correct += weight;
    tally->predicted += weight * px_sigmoid(*score);
    PX_TRY(px_ranking_add(&tally->ranking, ((const uint64_t *)results[PX_RESULT_GROUPS].data)[row],
                          *score, label > 0, weight, err));
  }
  return PX_OK;
}

double px_reported_loss(const px_head *head, double mean_loss) {
  return head->task == PX_REGRESSION ? 2 * mean_loss * head->label_deviation * head->label_deviation
                                     : mean_loss;
}

void px_metric_tally_free(px_metric_tally *tally) {
  free(tally->class_weights);
  px_ranking_free(&tally->ranking);
  *tally = (px_metric_tally){0};
}

/* A class's part of the entropy. */
static double surprise(double share) { return share > 0 ? -share * log(share) : 0; }

px_status px_metrics_finish(px_metric_tally *tally, const px_head *head, bool grouped,
                            px_group *group, px_metrics *out, px_error *err) {
  double sums[] = {tally->n_rows,    tally->weight,   tally->loss_sum,        tally->correct,
                   tally->predicted, tally->observed, tally->observed_squares};
  PX_TRY(px_group_sum(group, sums, PX_COUNT(sums), err));
  const double loss = px_reported_loss(head, sums[2] / sums[1]);
  *out =
      (px_metrics){head->task,
                   (uint64_t)sums[0],
                   grouped,
                   loss,
                   sums[3] / sums[1],
                   sqrt(loss),
                   .calibration = head->task == PX_BINARY && sums[5] > 0 ? sums[4] / sums[5] : NAN};
  const double mean = sums[5] / sums[1];
  out->baseline_loss = head->task == PX_BINARY ? surprise(mean) + surprise(1 - mean)
                       : head->task == PX_REGRESSION
                           ? px_reported_loss(head, fmax(sums[6] / sums[1] - mean * mean, 0) / 2)
                           : NAN;
  if (head->task == PX_MULTICLASS) {
    if (!tally->class_weights) PX_ALLOC(tally->class_weights, head->n_classes, err);
    PX_TRY(px_group_sum(group, tally->class_weights, head->n_classes, err));
    out->baseline_loss = 0;
    for (uint32_t i = 0; i < head->n_classes; i++)
      out->baseline_loss += surprise(tally->class_weights[i] / sums[1]);
  }
  if (head->task == PX_BINARY)
    PX_TRY(px_ranking_finish(&tally->ranking, grouped, group, &out->ranks, err));
  px_metric_tally_free(tally);
  return PX_OK;
}

void px_metrics_write_json(const px_metrics *metrics, px_json *json, const char *key) {
  px_json_object(json, key);
  px_json_u64(json, "rows", metrics->rows);
  px_json_double(json, "loss", metrics->loss);
  if (metrics->task != PX_OWN_LOSS) px_json_double(json, "baseline_loss", metrics->baseline_loss);
  if (metrics->task == PX_BINARY) {
    px_json_double(json, "auc", metrics->ranks.auc);
    if (metrics->grouped) px_json_double(json, "group_auc", metrics->ranks.group_auc);
    if (metrics->grouped) px_json_u64(json, "groups", metrics->ranks.n_groups);
    px_json_double(json, "calibration", metrics->calibration);
  }
  if (metrics->task == PX_REGRESSION)
    px_json_double(json, "rmse", metrics->rmse);
  else if (metrics->task != PX_OWN_LOSS)
    px_json_double(json, "accuracy", metrics->accuracy);
  px_json_end(json);
}

void px_metrics_describe(const px_metrics *metrics, px_error *text) {
  px_error_set(text, PX_OK, "%" PRIu64 " rows, loss %.6g", metrics->rows, metrics->loss);
  if (metrics->task == PX_BINARY && isnan(metrics->ranks.auc))
    px_error_append(text, ", no auc (all rows have one class; check --positive)");
  else if (metrics->task == PX_BINARY)
    px_error_append(text, ", auc %.6f", metrics->ranks.auc);
  if (metrics->task == PX_REGRESSION)
    px_error_append(text, ", rmse %.6g", metrics->rmse);
  else if (metrics->task != PX_OWN_LOSS)
    px_error_append(text, ", accuracy %.6f", metrics->accuracy);
  if (metrics->task != PX_BINARY) return;
  if (!isnan(metrics->calibration))
    px_error_append(text, ", calibration %.4f", metrics->calibration);
  if (metrics->ranks.n_groups)
    px_error_append(text, ", group auc %.6f over %" PRIu64 " groups", metrics->ranks.group_auc,
                    metrics->ranks.n_groups);
  else if (metrics->grouped)
    px_error_append(text, ", no group has both classes");
}
