/* Sums in double precision, merged in rank order. */
#include "worker/eval/metrics.h"

#include "actors/base/memory.h"
#include "worker/ops/link.h"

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

static px_status add_labelled(px_metric_tally *tally, const px_head *head, const float *score,
                              float label, float weight, uint64_t group, px_error *err) {
  const int64_t width = px_head_outputs(head);
  if (head->task == PX_MULTICLASS && !tally->class_weights)
    PX_ALLOC(tally->class_weights, head->n_classes, err);
  tally->loss_sum += weight * px_row_loss(head->task, score, width, label);
  tally->observed += weight * label;
  tally->observed_squares += (double)weight * label * label;
  if (tally->class_weights) tally->class_weights[(size_t)label] += weight;
  if (head->task == PX_MULTICLASS && px_best_class(score, width) == (int64_t)label)
    tally->correct += weight;
  if (head->task != PX_BINARY) return PX_OK;
  if ((*score > 0) == (label > 0)) tally->correct += weight;
  tally->predicted += weight * px_sigmoid(*score);
  return px_ranking_add(&tally->ranking, group, *score, label > 0, weight, err);
}

static void add_retrieved(px_metric_tally *tally, const px_metric_spec *spec, const float *found,
                          float item, float weight) {
  tally->loss_sum += weight * (found[PX_FOUND_LOG_TOTAL] - (double)*found / spec->temperature);
  tally->baseline_sum -= weight * spec->catalogue->log_shares[(size_t)item];
  for (size_t i = 0; i < PX_MIN(spec->top, spec->catalogue->n_items); i++)
    if (found[PX_FOUND_ITEMS + i] == item) tally->correct += weight;
}

static px_status add_row(px_metric_tally *tally, const px_metric_spec *spec, const float *scores,
                         const float *labels, float weight, uint64_t group, px_error *err) {
  const px_head *head = spec->head;
  bool is_labelled =
      head->task != PX_MULTITASK && !isnan(*labels) && (head->task != PX_RANK || group);
  if (head->n_heads && !tally->labels) PX_ALLOC(tally->labels, PX_MAX_HEADS, err);
  for (uint32_t i = 0; i < head->n_heads;
       scores += px_head_outputs(&head->heads[i++]), labels += 2) {
    if (labels[1] == 0) continue;
    PX_TRY(add_row(&tally->labels[i], &(px_metric_spec){.head = &head->heads[i]}, scores, labels,
                   weight, group, err));
    is_labelled = true;
  }
  if (!is_labelled) return PX_OK;
  tally->n_rows++;
  tally->weight += weight;
  switch (head->task) {
  case PX_MULTITASK: return PX_OK;
  case PX_RANK: return px_ranking_add(&tally->ranking, group, *scores, true, *labels + 1, err);
  case PX_RETRIEVAL: return add_retrieved(tally, spec, scores, *labels, weight), PX_OK;
  default: return add_labelled(tally, head, scores, *labels, weight, group, err);
  }
}

px_status px_metrics_add(px_metric_tally *tally, const px_metric_spec *spec,
                         const px_tensor results[PX_RESULTS], px_error *err) {
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  const int64_t width = px_width(scores), n_targets = px_head_targets(spec->head);
  if (!px_floats_finite(scores->data, (size_t)(px_rows(scores) * width)))
    return PX_FAIL(err, PX_NUMERIC,
                   "the model gave a score that is NaN or infinite\n  Lower --lr, or look for "
                   "extreme values in the data.");
  const float *labels = results[PX_RESULT_LABELS].data, *weights = results[PX_RESULT_WEIGHTS].data;
  const uint64_t *groups = results[PX_RESULT_GROUPS].data;
  for (int64_t row = 0; row < px_rows(scores); row++)
    PX_TRY(add_row(tally, spec, (const float *)scores->data + row * width, labels + row * n_targets,
                   weights[row], groups[row], err));
  return PX_OK;
}

double px_reported_loss(const px_head *head, double mean_loss) {
  return head->task == PX_REGRESSION ? 2 * mean_loss * head->label_deviation * head->label_deviation
                                     : mean_loss;
}

void px_metric_tally_free(px_metric_tally *tally) {
  for (size_t i = 0; tally->labels && i < PX_MAX_HEADS; i++)
    px_metric_tally_free(&tally->labels[i]);
  free(tally->labels);
  free(tally->class_weights);
  px_ranking_free(&tally->ranking);
  *tally = (px_metric_tally){0};
}

/* A class's part of the entropy. */
static double surprise(double share) { return share > 0 ? -share * log(share) : 0; }

static px_status finish_classes(px_metric_tally *tally, const px_head *head, px_group *group,
                                px_metrics *out, px_error *err) {
  if (!tally->class_weights) PX_ALLOC(tally->class_weights, head->n_classes, err);
  PX_TRY(px_group_sum(group, tally->class_weights, head->n_classes, err));
  out->baseline_loss = 0;
  for (uint32_t i = 0; i < head->n_classes; i++)
    out->baseline_loss += surprise(tally->class_weights[i] / tally->weight);
  return PX_OK;
}

static px_status finish_lists(px_metric_tally *tally, px_group *group, px_metrics *out,
                              px_error *err) {
  px_list_result lists = {.top = out->top};
  PX_TRY(px_ranking_finish_lists(&tally->ranking, group, &lists, err));
  out->loss = lists.loss;
  out->baseline_loss = lists.baseline_loss;
  out->ndcg = lists.ndcg;
  out->ranks.n_groups = lists.n_groups;
  return PX_OK;
}

static px_status finish(px_metric_tally *tally, const px_metric_spec *spec, px_group *group,
                        px_metrics *out, px_error *err);

/* The whole loss is that of training: each label's, as it is minimised, by its weight and its share
 * of the rows. */
static px_status finish_labels(px_metric_tally *tally, const px_metric_spec *spec, px_group *group,
                               px_metrics *out, px_error *err) {
  if (!tally->labels) PX_ALLOC(tally->labels, PX_MAX_HEADS, err);
  out->loss = out->baseline_loss = 0;
  for (; out->n_labels < spec->head->n_heads; out->n_labels++) {
    const px_head *head = &spec->head->heads[out->n_labels];
    px_metric_tally *own = &tally->labels[out->n_labels];
    px_metrics it;
    PX_TRY(finish(own, &(px_metric_spec){head, .grouped = spec->grouped}, group, &it, err));
    out->labels[out->n_labels] = px_label_metrics_of(&it, head->name);
    const double factor = head->weight * own->weight / tally->weight / px_reported_loss(head, 1);
    out->loss += own->weight > 0 ? factor * it.loss : 0;
    out->baseline_loss += own->weight > 0 ? factor * it.baseline_loss : 0;
  }
  return PX_OK;
}

/* Leaves the sums over all workers in the tally. */
static px_status finish(px_metric_tally *tally, const px_metric_spec *spec, px_group *group,
                        px_metrics *out, px_error *err) {
  const px_head *head = spec->head;
  double *const parts[] = {&tally->n_rows,           &tally->weight,      &tally->loss_sum,
                           &tally->correct,          &tally->predicted,   &tally->observed,
                           &tally->observed_squares, &tally->baseline_sum};
  double sums[PX_COUNT(parts)];
  for (size_t i = 0; i < PX_COUNT(parts); i++) sums[i] = *parts[i];
  PX_TRY(px_group_sum(group, sums, PX_COUNT(sums), err));
  for (size_t i = 0; i < PX_COUNT(parts); i++) *parts[i] = sums[i];
  const double loss = px_reported_loss(head, tally->loss_sum / tally->weight),
               mean = tally->observed / tally->weight, correct = tally->correct / tally->weight;
  *out = (px_metrics){head->task,
                      (uint64_t)tally->n_rows,
                      spec->grouped,
                      loss,
                      .accuracy = head->task <= PX_MULTICLASS ? correct : NAN,
                      .rmse = head->task == PX_REGRESSION ? sqrt(loss) : NAN,
                      .baseline_loss = NAN,
                      .calibration = NAN,
                      .ranks = {.auc = NAN, .group_auc = NAN},
                      .top = spec->top,
                      .ndcg = NAN,
                      .recall = NAN};
  switch (head->task) {
  case PX_BINARY:
    if (tally->observed > 0) out->calibration = tally->predicted / tally->observed;
    out->baseline_loss = surprise(mean) + surprise(1 - mean);
    return px_ranking_finish(&tally->ranking, spec->grouped, group, &out->ranks, err);
  case PX_REGRESSION:
    out->baseline_loss =
        px_reported_loss(head, fmax(tally->observed_squares / tally->weight - mean * mean, 0) / 2);
    return PX_OK;
  case PX_RETRIEVAL:
    out->recall = correct;
    out->baseline_loss = tally->baseline_sum / tally->weight;
    out->n_items = spec->catalogue ? spec->catalogue->n_items : 0;
    return PX_OK;
  case PX_MULTICLASS: return finish_classes(tally, head, group, out, err);
  case PX_RANK: return finish_lists(tally, group, out, err);
  case PX_MULTITASK: return finish_labels(tally, spec, group, out, err);
  default: return PX_OK;
  }
}

px_status px_metrics_finish(px_metric_tally *tally, const px_metric_spec *spec, px_group *group,
                            px_metrics *out, px_error *err) {
  const px_status status = finish(tally, spec, group, out, err);
  px_metric_tally_free(tally);
  return status;
}

px_label_metrics px_label_metrics_of(const px_metrics *it, const char *name) {
  px_label_metrics label = {"",
                            it->task,
                            it->rows,
                            it->ranks.n_groups,
                            it->loss,
                            it->baseline_loss,
                            it->accuracy,
                            it->rmse,
                            it->calibration,
                            it->ranks.auc,
                            it->ranks.group_auc};
  px_text_copy(label.name, sizeof label.name, px_span_of(name));
  return label;
}
