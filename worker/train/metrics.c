/* Sums in double precision, merged in rank order. */
#include "worker/train/metrics.h"

#include "worker/ops/link.h"

#include <inttypes.h>

int64_t px_best_class(const float *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++)
    if (scores[i] > scores[best]) best = i;
  return best;
}

px_status px_metrics_add(px_metric_tally *tally, const px_schema *schema, const px_tensor *scores,
                         const px_tensor *labels, px_error *err) {
  const int64_t width = px_width(scores);
  if (!px_floats_finite(scores->data, (size_t)(px_rows(scores) * width)))
    return PX_FAIL(err, PX_NUMERIC,
                   "the model gave a score that is NaN or infinite\n  Lower --lr, or look for "
                   "extreme values in the data.");
  for (int64_t row = 0; row < px_rows(scores); row++) {
    const float *score = (const float *)scores->data + row * width,
                label = ((const float *)labels->data)[row];
    if (isnan(label)) continue;
    tally->n_rows++;
    tally->loss_sum += px_row_loss(schema->task, score, width, label);
    if (schema->task == PX_MULTICLASS)
      tally->n_correct += px_best_class(score, width) == (int64_t)label;
    if (schema->task != PX_BINARY) continue;
    tally->n_correct += (*score > 0) == (label > 0);
    PX_TRY(px_auc_add(&tally->auc, *score, label > 0, err));
  }
  return PX_OK;
}

double px_reported_loss(const px_schema *schema, double mean_loss) {
  return schema->task == PX_REGRESSION
             ? 2 * mean_loss * schema->label_deviation * schema->label_deviation
             : mean_loss;
}

px_status px_metrics_finish(px_metric_tally *tally, const px_schema *schema, px_group *group,
                            px_metrics *out, px_error *err) {
  double sums[] = {tally->n_rows, tally->loss_sum, tally->n_correct};
  PX_TRY(px_group_sum(group, sums, 3, err));
  if (schema->task == PX_BINARY) PX_TRY(px_auc_gather(&tally->auc, group, err));
  const double loss = px_reported_loss(schema, sums[1] / sums[0]);
  *out = (px_metrics){schema->task,      (uint64_t)sums[0], loss, px_auc_value(&tally->auc),
                      sums[2] / sums[0], sqrt(loss)};
  px_auc_free(&tally->auc);
  *tally = (px_metric_tally){0};
  return PX_OK;
}

static void print_member(FILE *to, const char *name, double value) {
  fprintf(to, ", \"%s\": ", name);
  px_json_number(to, value);
}

void px_metrics_print_json(const px_metrics *metrics, FILE *to) {
  fprintf(to, "{\"rows\": %" PRIu64, metrics->rows);
  print_member(to, "loss", metrics->loss);
  if (metrics->task == PX_BINARY) print_member(to, "auc", metrics->auc);
  if (metrics->task == PX_REGRESSION)
    print_member(to, "rmse", metrics->rmse);
  else
    print_member(to, "accuracy", metrics->accuracy);
  fputc('}', to);
}

void px_metrics_describe(const px_metrics *metrics, px_error *text) {
  px_error_set(text, PX_OK, "%" PRIu64 " rows, loss %.6g", metrics->rows, metrics->loss);
  if (metrics->task == PX_BINARY && isnan(metrics->auc))
    px_error_append(text, ", no auc (all rows have one class; check --positive)");
  else if (metrics->task == PX_BINARY)
    px_error_append(text, ", auc %.6f", metrics->auc);
  if (metrics->task == PX_REGRESSION)
    px_error_append(text, ", rmse %.6g", metrics->rmse);
  else
    px_error_append(text, ", accuracy %.6f", metrics->accuracy);
}
