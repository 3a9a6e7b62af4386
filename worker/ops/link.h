/* The maths of one row or one item that the CPU's operators, a device's kernels and evaluation
 * share: the loss from the logits, dropout, and the numbering of pairs. */
#pragma once

#include "actors/base/hash.h"
#include "worker/spec/signature.h"

#include <math.h>

PX_SHARED double px_sigmoid(double score) { return 1 / (1 + exp(-score)); }

/* log(sum(exp(scores))), without overflow. */
PX_SHARED double px_log_sum_exp(const float *scores, int64_t count) {
  double highest = scores[0], sum = 0;
  for (int64_t i = 1; i < count; i++) highest = fmax(highest, (double)scores[i]);
  for (int64_t i = 0; i < count; i++) sum += exp(scores[i] - highest);
  return highest + log(sum);
}

/* Log loss, cross-entropy, or half the squared error. A model's own loss comes as the label. */
PX_SHARED double px_row_loss(uint32_t task, const float *scores, int64_t count, float label) {
  if (task == PX_OWN_LOSS) return label;
  const double score = scores[0];
  if (task == PX_MULTICLASS) return px_log_sum_exp(scores, count) - scores[(int64_t)label];
  if (task == PX_REGRESSION) return (score - label) * (score - label) / 2;
  return (score > 0 ? score : 0) - score * label + log(1 + exp(-fabs(score)));
}

/* Its gradient times `scale`: the prediction less the label, which for classes is one-hot. */
PX_SHARED void px_row_loss_back(uint32_t task, const float *scores, int64_t count, float label,
                                float scale, float *out) {
  if (task != PX_MULTICLASS) {
    *out = scale * (float)((task == PX_BINARY ? px_sigmoid(*scores) : *scores) - label);
    return;
  }
  const double total = px_log_sum_exp(scores, count);
  for (int64_t i = 0; i < count; i++)
    out[i] = scale * (float)(exp(scores[i] - total) - (i == (int64_t)label));
}

PX_SHARED double px_gain_of(float grade) { return exp2((double)grade) - 1; }

/* 0 for a share `rate` of the items, and for the others what keeps the mean. */
PX_SHARED float px_dropout_factor(uint64_t stream, float rate, int64_t item) {
  const uint32_t random = (uint32_t)px_mix(stream + (uint64_t)item * PX_GOLDEN);
  return random < (uint32_t)(rate * 0x1p32) ? 0 : 1 / (1 - rate);
}

/* Pairs of vectors are counted by the later one, and then the earlier. */
PX_SHARED int64_t px_pair_number(int64_t later, int64_t earlier) {
  return later * (later - 1) / 2 + earlier;
}
