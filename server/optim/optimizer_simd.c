/* The update loops, written for the compiler to vectorise. */
#include "actors/base/memory.h"
#include "server/optim/optimizer.h"
#include "server/optim/row.h"

#include <float.h>
#include <math.h>

enum { PREFETCH_AHEAD = 16, JOINED_ROWS = 64, MAX_ARRAYS = 3 };

/* The mean gradient plus the slopes of the penalties. */
PX_INLINE float penalised(const px_update_rule *rule, float gradient, float weight) {
  const float slope = weight == 0 ? 0 : copysignf(rule->spec.l1, weight);
  return gradient * rule->scale + rule->spec.l2 * weight + slope;
}

/* All ones unless the value is within the limit, which NaN is not. */
PX_INLINE uint32_t beyond(float value, float limit) { return -(uint32_t) !(fabsf(value) <= limit); }

/* Earlier releases let a sum of squares reach infinity, which froze its weight. A checkpoint that
 * has such a sum goes on as it would have. */
PX_INLINE uint32_t newly_infinite(float squares, float before) {
  return -(uint32_t)(!(squares <= FLT_MAX) & (before <= FLT_MAX));
}

/* It chooses by bits, since a conditional store would not vectorise, or be a slow masked one. */
PX_INLINE void store_unless(uint32_t overflow, float value, float *to) {
  const uint32_t bits = (px_bits_of(value) & ~overflow) | (px_bits_of(*to) & overflow);
  memcpy(to, &bits, sizeof bits);
}

/* Each rule returns 0 unless something overflowed. State that is not finite makes the weight so
 * too, and needs no check of its own, unless it only divides. */

PX_INLINE uint32_t sgd(const px_update_rule *rule, size_t n,
                       const px_unaligned_float *restrict gradient, float *restrict w) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float weight = w[i] - rule->rate * penalised(rule, gradient[i], w[i]);
    const uint32_t overflow = beyond(weight, rule->max_weight);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_INLINE uint32_t momentum(const px_update_rule *rule, size_t n,
                            const px_unaligned_float *restrict gradient, float *restrict w,
                            float *restrict velocity) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float v = rule->spec.beta1 * velocity[i] + penalised(rule, gradient[i], w[i]);
    const float weight = w[i] - rule->rate * v;
    const uint32_t overflow = beyond(weight, rule->max_weight);
    store_unless(overflow, v, &velocity[i]);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_INLINE uint32_t adagrad(const px_update_rule *rule, size_t n,
                           const px_unaligned_float *restrict gradient, float *restrict w,
                           float *restrict squares) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = penalised(rule, gradient[i], w[i]), sum = squares[i] + g * g;
    const float weight =
        w[i] -
        rule->rate * g / (sqrtf(rule->spec.initial_accumulator + sum) + rule->spec.root_epsilon);
    const uint32_t overflow = beyond(weight, rule->max_weight) | newly_infinite(sum, squares[i]);
    store_unless(overflow, sum, &squares[i]);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

/* Adagrad, and then the proximal step of a penalty, which cannot overshoot however large that is.
 * `owed` has one factor for all weights, or with a `stride` of 1 one for each. */
PX_INLINE uint32_t lazy_adagrad(const px_update_rule *rule, size_t n,
                                const px_unaligned_float *restrict gradient, float *restrict w,
                                float *restrict squares, const float *restrict owed,
                                size_t stride) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = penalised(rule, gradient[i], w[i]), sum = squares[i] + g * g,
                root = sqrtf(rule->spec.initial_accumulator + sum) + rule->spec.root_epsilon;
    const float weight = (w[i] * root - rule->rate * g) / (root + rule->rate * owed[i * stride]);
    const uint32_t overflow = beyond(weight, rule->max_weight) | beyond(sum, FLT_MAX);
    store_unless(overflow, sum, &squares[i]);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_INLINE uint32_t update_lazily(const px_update_rule *rule, const px_unaligned_float *gradient,
                                 float *w, float *squares, float owed) {
  const size_t n_linear = PX_MIN(rule->spec.linear_width, rule->spec.width),
               n = rule->spec.width - n_linear;
  return lazy_adagrad(rule, n, gradient, w, squares, &owed, 0) |
         lazy_adagrad(rule, n_linear, gradient + n, w + n, squares + n, &(float){owed / 8}, 0);
}

/* The lazy penalty that a row owes, by its stamp. */
PX_INLINE float owed_by(const px_update_rule *rule, const float *row, size_t n_values) {
  uint32_t stamp;
  memcpy(&stamp, row + n_values, sizeof stamp);
  const uint32_t n_steps = PX_MAX(px_stamp_of(rule->n_steps) - stamp, 1);
  return rule->spec.lazy_l2 * (float)PX_MIN(n_steps, rule->spec.lazy_steps);
}

PX_INLINE uint32_t adam(const px_update_rule *rule, size_t n,
                        const px_unaligned_float *restrict gradient, float *restrict w,
                        float *restrict mean, float *restrict square) {
  const float beta1 = rule->spec.beta1, beta2 = rule->spec.beta2,
              rate = rule->rate * rule->unbias_mean;
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = penalised(rule, gradient[i], w[i]);
    const float m = beta1 * mean[i] + (1 - beta1) * g, v = beta2 * square[i] + (1 - beta2) * g * g;
    const float unbiased = v * rule->unbias_square;
    const float weight = w[i] - rate * m / (sqrtf(unbiased) + rule->spec.epsilon);
    const uint32_t overflow =
        beyond(weight, rule->max_weight) | newly_infinite(unbiased, square[i]);
    store_unless(overflow, m, &mean[i]);
    store_unless(overflow, v, &square[i]);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

/* FTRL-Proximal, multiplied through by the rate. The weight is a function of z alone, so before a
 * weight's first gradient z is set to match it; otherwise that step would wipe a random start. A
 * sum of squares that is not finite makes z so too. */
PX_INLINE uint32_t ftrl(const px_update_rule *rule, size_t n,
                        const px_unaligned_float *restrict gradient, float *restrict w,
                        float *restrict z, float *restrict squares) {
  const float beta = sqrtf(rule->spec.initial_accumulator), l1 = rule->spec.l1 * rule->rate,
              l2 = rule->spec.l2 * rule->rate;
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = gradient[i] * rule->scale, root_before = sqrtf(squares[i]);
    const float matching = -w[i] * beta, kept = z[i], z_before = squares[i] == 0 ? matching : kept;
    const float sum = squares[i] + g * g, root = sqrtf(sum);
    const float z_after = z_before + rule->rate * g - (root - root_before) * w[i];
    const float shrunk = (copysignf(l1, z_after) - z_after) / (beta + root + l2);
    const float weight = fabsf(z_after) > l1 ? shrunk : 0;
    const uint32_t overflow = beyond(weight, rule->max_weight) | beyond(z_after, FLT_MAX);
    store_unless(overflow, sum, &squares[i]);
    store_unless(overflow, z_after, &z[i]);
    store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_INLINE uint32_t update_row(const px_update_rule *rule, size_t n,
                              const px_unaligned_float *gradient, float *w, float *state) {
  switch (rule->spec.optimizer) {
  case PX_SGD: return sgd(rule, n, gradient, w);
  case PX_MOMENTUM: return momentum(rule, n, gradient, w, state);
  case PX_ADAGRAD: return adagrad(rule, n, gradient, w, state);
  case PX_ADAM: return adam(rule, n, gradient, w, state, state + n);
  default: return ftrl(rule, n, gradient, w, state, state + n);
  }
}

/* Rows of one weight would leave a vector empty, so several are updated as one. */
PX_INLINE uint32_t update_scalars(const px_update_rule *rule, size_t n_values, float *const *rows,
                                  const px_unaligned_float *const *gradients, size_t count) {
  float gradient[JOINED_ROWS] = {0}, joined[MAX_ARRAYS * JOINED_ROWS] = {0},
        owed[JOINED_ROWS] = {0};
  const bool is_lazy = rule->spec.lazy_l2 > 0;
  uint32_t overflow = 0;
  for (size_t first = 0; first < count; first += JOINED_ROWS) {
    const size_t n = PX_MIN(count - first, JOINED_ROWS);
    for (size_t r = 0, i = first; r < n; r++, i++) {
      if (i + JOINED_ROWS < count) px_row_prefetch(rows[i + JOINED_ROWS], 1);
      gradient[r] = *gradients[i];
      if (is_lazy) owed[r] = owed_by(rule, rows[i], n_values) / (rule->spec.linear_width ? 8.F : 1);
      for (size_t a = 0; a < MAX_ARRAYS && a < n_values; a++) joined[a * n + r] = rows[i][a];
    }
    overflow |= is_lazy ? lazy_adagrad(rule, n, gradient, joined, joined + n, owed, 1)
                        : update_row(rule, n, gradient, joined, joined + n);
    for (size_t r = 0, i = first; r < n; r++, i++) {
      for (size_t a = 0; a < MAX_ARRAYS && a < n_values; a++) rows[i][a] = joined[a * n + r];
      px_row_stamp(rows[i], n_values, px_stamp_of(rule->n_steps));
    }
  }
  return overflow;
}

static bool update(const px_update_rule *shared, const uint64_t *hashes, float *const *rows,
                   const px_unaligned_float *const *gradients, size_t count) {
  const px_update_rule rule = *shared; /* a local copy cannot alias the rows */
  const uint32_t type = rule.spec.row_type, n = rule.spec.width, stamp = px_stamp_of(rule.n_steps),
                 n_values = px_table_spec_values(&shared->spec), n_words = px_weight_words(type, n);
  if (type == PX_ROW_F32 && n == 1) return !update_scalars(&rule, n_values, rows, gradients, count);
  const uint64_t stream = px_random(rule.spec.seed, rule.n_steps);
  float wide[PX_MAX_ROW_WIDTH];
  uint32_t overflow = 0;
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count) px_row_prefetch(rows[i + PREFETCH_AHEAD], n_values + 1);
    float *row = rows[i], *w = type == PX_ROW_F32 ? row : wide;
    const float owed = rule.spec.lazy_l2 > 0 ? owed_by(&rule, row, n_values) : 0;
    px_row_stamp(row, n_values, stamp);
    if (type != PX_ROW_F32) px_weights_unpack(type, row, n, wide);
    overflow |= owed > 0 ? update_lazily(&rule, gradients[i], w, row + n_words, owed)
                         : update_row(&rule, n, gradients[i], w, row + n_words);
    if (type != PX_ROW_F32) px_weights_pack(type, wide, n, px_mix(stream + hashes[i]), row);
  }
  return !overflow;
}

static bool update_apart(const px_update_rule *shared, const float *gradient, float *weights,
                         float *state) {
  const px_update_rule rule = *shared;
  return !update_row(&rule, rule.spec.width, gradient, weights, state);
}

static void add(float *sum, const px_unaligned_float *a, const px_unaligned_float *b,
                size_t count) {
  for (size_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

const px_optimizer_kernels PX_SIMD_NAME(px_optimizers) = {update, update_apart, add};
