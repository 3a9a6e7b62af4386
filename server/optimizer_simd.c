/* The update loops, written for the compiler to vectorise. */
#include "actors/base/memory.h"
#include "server/optimizer.h"
#include "server/table.h"

#include <math.h>

enum { PREFETCH_AHEAD = 16, JOINED_ROWS = 64, MAX_ARRAYS = 3 };

/* The mean gradient plus the slopes of the penalties. */
PX_INLINE float penalised(const px_update_rule *rule, float gradient, float weight) {
  const float slope = weight == 0 ? 0 : copysignf(rule->spec.l1, weight);
  return gradient * rule->scale + rule->spec.l2 * weight + slope;
}

PX_INLINE void sgd(const px_update_rule *rule, size_t n, const px_loose_float *restrict gradient,
                   float *restrict w) {
  for (size_t i = 0; i < n; i++) w[i] -= rule->rate * penalised(rule, gradient[i], w[i]);
}

PX_INLINE void momentum(const px_update_rule *rule, size_t n,
                        const px_loose_float *restrict gradient, float *restrict w,
                        float *restrict velocity) {
  for (size_t i = 0; i < n; i++) {
    velocity[i] = rule->spec.beta1 * velocity[i] + penalised(rule, gradient[i], w[i]);
    w[i] -= rule->rate * velocity[i];
  }
}

PX_INLINE void adagrad(const px_update_rule *rule, size_t n,
                       const px_loose_float *restrict gradient, float *restrict w,
                       float *restrict squares) {
  for (size_t i = 0; i < n; i++) {
    const float g = penalised(rule, gradient[i], w[i]);
    squares[i] += g * g;
    w[i] -= rule->rate * g /
            (sqrtf(rule->spec.initial_accumulator + squares[i]) + rule->spec.root_epsilon);
  }
}

PX_INLINE void adam(const px_update_rule *rule, size_t n, const px_loose_float *restrict gradient,
                    float *restrict w, float *restrict mean, float *restrict square) {
  const float beta1 = rule->spec.beta1, beta2 = rule->spec.beta2,
              rate = rule->rate * rule->unbias_mean;
  for (size_t i = 0; i < n; i++) {
    const float g = penalised(rule, gradient[i], w[i]);
    mean[i] = beta1 * mean[i] + (1 - beta1) * g;
    square[i] = beta2 * square[i] + (1 - beta2) * g * g;
    w[i] -= rate * mean[i] / (sqrtf(square[i] * rule->unbias_square) + rule->spec.epsilon);
  }
}

/* FTRL-Proximal, multiplied through by the rate. The weight is a function of z alone, so before a
 * weight's first gradient z is set to match it; otherwise that step would wipe a random start. */
PX_INLINE void ftrl(const px_update_rule *rule, size_t n, const px_loose_float *restrict gradient,
                    float *restrict w, float *restrict z, float *restrict squares) {
  const float beta = sqrtf(rule->spec.initial_accumulator), l1 = rule->spec.l1 * rule->rate,
              l2 = rule->spec.l2 * rule->rate;
  for (size_t i = 0; i < n; i++) {
    const float g = gradient[i] * rule->scale, root_before = sqrtf(squares[i]);
    const float matching = -w[i] * beta, kept = z[i], z_before = squares[i] == 0 ? matching : kept;
    squares[i] += g * g;
    const float root = sqrtf(squares[i]);
    z[i] = z_before + rule->rate * g - (root - root_before) * w[i];
    const float shrunk = (copysignf(l1, z[i]) - z[i]) / (beta + root + l2);
    w[i] = fabsf(z[i]) > l1 ? shrunk : 0;
  }
}

PX_INLINE void update_row(const px_update_rule *rule, size_t n, const px_loose_float *gradient,
                          float *w, float *state) {
  switch (rule->spec.optimizer) {
  case PX_SGD: sgd(rule, n, gradient, w); break;
  case PX_MOMENTUM: momentum(rule, n, gradient, w, state); break;
  case PX_ADAGRAD: adagrad(rule, n, gradient, w, state); break;
  case PX_ADAM: adam(rule, n, gradient, w, state, state + n); break;
  default: ftrl(rule, n, gradient, w, state, state + n); break;
  }
}

/* Rows of one weight would leave a vector empty, so several are updated as one. */
PX_INLINE void update_scalars(const px_update_rule *rule, size_t n_values, float *const *rows,
                              const px_loose_float *const *gradients, size_t count) {
  float gradient[JOINED_ROWS] = {0}, joined[MAX_ARRAYS * JOINED_ROWS] = {0};
  for (size_t first = 0; first < count; first += JOINED_ROWS) {
    const size_t n = PX_MIN(count - first, JOINED_ROWS);
    for (size_t r = 0, i = first; r < n; r++, i++) {
      if (i + JOINED_ROWS < count) px_row_prefetch(rows[i + JOINED_ROWS], 1);
      gradient[r] = *gradients[i];
      for (size_t a = 0; a < MAX_ARRAYS && a < n_values; a++) joined[a * n + r] = rows[i][a];
    }
    update_row(rule, n, gradient, joined, joined + n);
    for (size_t r = 0, i = first; r < n; r++, i++) {
      for (size_t a = 0; a < MAX_ARRAYS && a < n_values; a++) rows[i][a] = joined[a * n + r];
      px_row_stamp(rows[i], n_values, px_stamp_of(rule->n_steps));
    }
  }
}

static void update(const px_update_rule *shared, const uint64_t *hashes, float *const *rows,
                   const px_loose_float *const *gradients, size_t count) {
  const px_update_rule rule = *shared; /* a local copy cannot alias the rows */
  const uint32_t type = rule.spec.row_type, n = rule.spec.width, stamp = px_stamp_of(rule.n_steps),
                 n_values = px_table_spec_values(&shared->spec), n_words = px_weight_words(type, n);
  if (type == PX_ROW_F32 && n == 1) {
    update_scalars(&rule, n_values, rows, gradients, count);
    return;
  }
  const uint64_t stream = px_random(rule.spec.seed, rule.n_steps);
  float wide[PX_MAX_ROW_WIDTH];
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count) px_row_prefetch(rows[i + PREFETCH_AHEAD], n_values + 1);
    float *row = rows[i];
    px_row_stamp(row, n_values, stamp);
    if (type != PX_ROW_F32) px_weights_unpack(type, row, n, wide);
    update_row(&rule, n, gradients[i], type == PX_ROW_F32 ? row : wide, row + n_words);
    if (type != PX_ROW_F32) px_weights_pack(type, wide, n, px_mix(stream + hashes[i]), row);
  }
}

static void add(float *sum, const px_loose_float *a, const px_loose_float *b, size_t count) {
  for (size_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

const px_optimizer_kernels PX_SIMD_NAME(px_optimizers) = {update, add};
