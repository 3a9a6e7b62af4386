/* Each of several labels is written as a lone one is. */
#include "worker/eval/metric_text.h"

#include <inttypes.h>
#include <math.h>

static void write_label(const px_label_metrics *it, bool grouped, px_json *json) {
  px_json_u64(json, "rows", it->rows);
  px_json_double(json, "loss", it->loss);
  if (it->task != PX_OWN_LOSS) px_json_double(json, "baseline_loss", it->baseline_loss);
  if (it->task == PX_BINARY) {
    px_json_double(json, "auc", it->auc);
    if (grouped) px_json_double(json, "group_auc", it->group_auc);
    if (grouped) px_json_u64(json, "groups", it->n_groups);
    px_json_double(json, "calibration", it->calibration);
  }
  if (it->task == PX_REGRESSION) px_json_double(json, "rmse", it->rmse);
  if (it->task <= PX_MULTICLASS) px_json_double(json, "accuracy", it->accuracy);
}

void px_metrics_write_json(const px_metrics *metrics, px_json *json, const char *key) {
  const px_label_metrics whole = px_label_metrics_of(metrics, "");
  px_json_object(json, key);
  write_label(&whole, metrics->grouped, json);
  if (metrics->task == PX_RANK || metrics->task == PX_RETRIEVAL) {
    const bool ranks = metrics->task == PX_RANK;
    px_json_double(json, ranks ? "ndcg" : "recall", ranks ? metrics->ndcg : metrics->recall);
    px_json_u64(json, "top", metrics->top);
    px_json_u64(json, ranks ? "groups" : "items", ranks ? whole.n_groups : metrics->n_items);
  }
  if (metrics->n_labels) px_json_object(json, "labels");
  for (uint32_t i = 0; i < metrics->n_labels; i++) {
    px_json_object(json, metrics->labels[i].name);
    write_label(&metrics->labels[i], metrics->grouped, json);
    px_json_end(json);
  }
  if (metrics->n_labels) px_json_end(json);
  px_json_end(json);
}

static void describe_label(const px_label_metrics *it, bool grouped, px_error *text) {
  px_error_append(text, "%" PRIu64 " rows", it->rows);
  if (*it->name && !it->rows) return;
  px_error_append(text, ", loss %.6g", it->loss);
  if (it->task == PX_BINARY && isnan(it->auc))
    px_error_append(text, ", no auc (all rows have one class; check %s)",
                    *it->name ? "--labels" : "--positive");
  else if (it->task == PX_BINARY)
    px_error_append(text, ", auc %.6f", it->auc);
  if (it->task == PX_REGRESSION) px_error_append(text, ", rmse %.6g", it->rmse);
  if (it->task <= PX_MULTICLASS) px_error_append(text, ", accuracy %.6f", it->accuracy);
  if (it->task != PX_BINARY) return;
  if (!isnan(it->calibration)) px_error_append(text, ", calibration %.4f", it->calibration);
  if (it->n_groups)
    px_error_append(text, ", group auc %.6f over %" PRIu64 " groups", it->group_auc, it->n_groups);
  else if (grouped)
    px_error_append(text, ", no group has both classes");
}

void px_metrics_describe(const px_metrics *metrics, px_error *text) {
  const px_label_metrics whole = px_label_metrics_of(metrics, "");
  px_error_set(text, PX_OK, "%s", "");
  describe_label(&whole, metrics->grouped, text);
  if (metrics->task == PX_RANK && !whole.n_groups)
    px_error_append(text, ", no ndcg (every grade is 0)");
  else if (metrics->task == PX_RANK)
    px_error_append(text, ", ndcg@%u %.6f over %" PRIu64 " groups", metrics->top, metrics->ndcg,
                    whole.n_groups);
  if (metrics->task == PX_RETRIEVAL)
    px_error_append(text, ", recall@%u %.6f among %" PRIu64 " items", metrics->top, metrics->recall,
                    metrics->n_items);
  for (uint32_t i = 0; i < metrics->n_labels; i++) {
    px_error_append(text, "\n  %.60s: ", metrics->labels[i].name);
    describe_label(&metrics->labels[i], metrics->grouped, text);
  }
}
