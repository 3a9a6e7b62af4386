/* Each optimizer's rule for a run of weights, written for a compiler to vectorise. The servers, the
 * workers and a device's kernel all use these. */
#pragma once

#include "actors/base/shared.h"
#include "comm/wire/optimizers.h"

#include <float.h>
#include <math.h>

/* A float in a received frame, which may sit at any address. A device has no such frames. */
#ifdef __CUDACC__
typedef float px_unaligned_float;
#else
typedef float px_unaligned_float __attribute__((aligned(1)));
#endif

/* The numbers of one step. px_table_spec describes those that are a table's. */
typedef struct {
  uint32_t optimizer;
  float l1, l2, beta1, beta2, epsilon, initial_accumulator, root_epsilon;
  float rate;
  float scale;                      /* one over the step's divisor */
  float unbias_mean, unbias_square; /* Adam's 1 / (1 - beta^t) */
  float max_weight;                 /* the largest that the row type holds */
} px_step_rule;

/* What became of an update, from best to worst. */
typedef enum {
  PX_UPDATED,
  PX_UPDATE_OVERFLOWED,
  PX_GRADIENT_NOT_FINITE,
  PX_UPDATE_OUTCOMES
} px_update_outcome;

/* The mean gradient plus the slopes of the penalties. */
PX_SHARED float px_penalised(const px_step_rule *rule, float gradient, float weight) {
  const float slope = weight == 0 ? 0 : copysignf(rule->l1, weight);
  return gradient * rule->scale + rule->l2 * weight + slope;
}

/* All ones unless the value is within the limit, which NaN is not. */
PX_SHARED uint32_t px_beyond(float value, float limit) {
  return -(uint32_t) !(fabsf(value) <= limit);
}

/* Earlier releases let a sum of squares reach infinity, which froze its weight. A checkpoint that
 * has such a sum goes on as it would have. */
PX_SHARED uint32_t px_newly_infinite(float squares, float before) {
  return -(uint32_t)(!(squares <= FLT_MAX) & (before <= FLT_MAX));
}

/* It chooses by bits, since a conditional store would not vectorise, or be a slow masked one. */
PX_SHARED void px_store_unless(uint32_t overflow, float value, float *to) {
  const uint32_t bits = (px_bits_of(value) & ~overflow) | (px_bits_of(*to) & overflow);
  memcpy(to, &bits, sizeof bits);
}

/* Each rule returns 0 unless something overflowed. State that is not finite makes the weight so
 * too, and needs no check of its own, unless it only divides. */

PX_SHARED uint32_t px_rule_sgd(const px_step_rule *rule, size_t n,
                               const px_unaligned_float *__restrict__ gradient,
                               float *__restrict__ w) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float weight = w[i] - rule->rate * px_penalised(rule, gradient[i], w[i]);
    const uint32_t overflow = px_beyond(weight, rule->max_weight);
    px_store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_SHARED uint32_t px_rule_momentum(const px_step_rule *rule, size_t n,
                                    const px_unaligned_float *__restrict__ gradient,
                                    float *__restrict__ w, float *__restrict__ velocity) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float v = rule->beta1 * velocity[i] + px_penalised(rule, gradient[i], w[i]);
    const float weight = w[i] - rule->rate * v;
    const uint32_t overflow = px_beyond(weight, rule->max_weight);
    px_store_unless(overflow, v, &velocity[i]);
    px_store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_SHARED uint32_t px_rule_adagrad(const px_step_rule *rule, size_t n,
                                   const px_unaligned_float *__restrict__ gradient,
                                   float *__restrict__ w, float *__restrict__ squares) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = px_penalised(rule, gradient[i], w[i]), sum = squares[i] + g * g;
    const float weight =
        w[i] - rule->rate * g / (sqrtf(rule->initial_accumulator + sum) + rule->root_epsilon);
    const uint32_t overflow =
        px_beyond(weight, rule->max_weight) | px_newly_infinite(sum, squares[i]);
    px_store_unless(overflow, sum, &squares[i]);
    px_store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

PX_SHARED uint32_t px_rule_adam(const px_step_rule *rule, size_t n,
                                const px_unaligned_float *__restrict__ gradient,
                                float *__restrict__ w, float *__restrict__ mean,
                                float *__restrict__ square) {
  const float beta1 = rule->beta1, beta2 = rule->beta2, rate = rule->rate * rule->unbias_mean;
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = px_penalised(rule, gradient[i], w[i]);
    const float m = beta1 * mean[i] + (1 - beta1) * g, v = beta2 * square[i] + (1 - beta2) * g * g;
    const float unbiased = v * rule->unbias_square;
    const float weight = w[i] - rate * m / (sqrtf(unbiased) + rule->epsilon);
    const uint32_t overflow =
        px_beyond(weight, rule->max_weight) | px_newly_infinite(unbiased, square[i]);
    px_store_unless(overflow, m, &mean[i]);
    px_store_unless(overflow, v, &square[i]);
    px_store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

/* FTRL-Proximal, multiplied through by the rate. The weight is a function of z alone, so before a
 * weight's first gradient z is set to match it; otherwise that step would wipe a random start. A
 * sum of squares that is not finite makes z so too. */
PX_SHARED uint32_t px_rule_ftrl(const px_step_rule *rule, size_t n,
                                const px_unaligned_float *__restrict__ gradient,
                                float *__restrict__ w, float *__restrict__ z,
                                float *__restrict__ squares) {
  const float beta = sqrtf(rule->initial_accumulator), l1 = rule->l1 * rule->rate,
              l2 = rule->l2 * rule->rate;
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = gradient[i] * rule->scale, root_before = sqrtf(squares[i]);
    const float matching = -w[i] * beta, kept = z[i], z_before = squares[i] == 0 ? matching : kept;
    const float sum = squares[i] + g * g, root = sqrtf(sum);
    const float z_after = z_before + rule->rate * g - (root - root_before) * w[i];
    const float shrunk = (copysignf(l1, z_after) - z_after) / (beta + root + l2);
    const float weight = fabsf(z_after) > l1 ? shrunk : 0;
    const uint32_t overflow = px_beyond(weight, rule->max_weight) | px_beyond(z_after, FLT_MAX);
    px_store_unless(overflow, sum, &squares[i]);
    px_store_unless(overflow, z_after, &z[i]);
    px_store_unless(overflow, weight, &w[i]);
    any |= overflow;
  }
  return any;
}

/* The optimizer's arrays lie `stride` floats apart. */
PX_SHARED uint32_t px_rule_apply(const px_step_rule *rule, size_t n,
                                 const px_unaligned_float *gradient, float *w, float *state,
                                 size_t stride) {
  switch (rule->optimizer) {
  case PX_SGD: return px_rule_sgd(rule, n, gradient, w);
  case PX_MOMENTUM: return px_rule_momentum(rule, n, gradient, w, state);
  case PX_ADAGRAD: return px_rule_adagrad(rule, n, gradient, w, state);
  case PX_ADAM: return px_rule_adam(rule, n, gradient, w, state, state + stride);
  default: return px_rule_ftrl(rule, n, gradient, w, state, state + stride);
  }
}
