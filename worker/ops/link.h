/* The loss of one row, from its logits. Training and evaluation share it. */
#pragma once

#include "worker/spec/signature.h"

#include <math.h>

static inline double px_sigmoid(double score) { return 1 / (1 + exp(-score)); }

/* log(sum(exp(scores))), without overflow. */
static inline double px_log_sum_exp(const float *scores, int64_t count) {
  double highest = scores[0], sum = 0;
  for (int64_t i = 1; i < count; i++) highest = fmax(highest, scores[i]);
  for (int64_t i = 0; i < count; i++) sum += exp(scores[i] - highest);
  return highest + log(sum);
}

/* Log loss, cross-entropy, or half the squared error. A model's own loss comes as the label. */
static inline double px_row_loss(uint32_t task, const float *scores, int64_t count, float label) {
  if (task == PX_OWN_LOSS) return label;
  const double score = scores[0];
  if (task == PX_MULTICLASS) return px_log_sum_exp(scores, count) - scores[(int64_t)label];
  if (task == PX_REGRESSION) return (score - label) * (score - label) / 2;
  return (score > 0 ? score : 0) - score * label + log(1 + exp(-fabs(score)));
}
