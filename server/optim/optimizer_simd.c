/* The update loops over rows, and the lazy penalty. */
#include "actors/base/memory.h"
#include "actors/base/races.h"
#include "server/optim/optimizer.h"
#include "server/optim/row.h"

enum { PREFETCH_AHEAD = 16, JOINED_ROWS = 64, MAX_ARRAYS = 3 };

/* Adagrad, and then the proximal step of a penalty, which cannot overshoot however large that is.
 * `owed` has one factor for all weights, or with a `stride` of 1 one for each. */
PX_INLINE uint32_t lazy_adagrad(const px_update_rule *rule, size_t n,
                                const px_unaligned_float *restrict gradient, float *restrict w,
                                float *restrict squares, const float *restrict owed,
                                size_t stride) {
  uint32_t any = 0;
  for (size_t i = 0; i < n; i++) {
    const float g = px_penalised(&rule->step, gradient[i], w[i]), sum = squares[i] + g * g,
                root = sqrtf(rule->spec.initial_accumulator + sum) + rule->spec.root_epsilon;
    const float weight =
        (w[i] * root - rule->step.rate * g) / (root + rule->step.rate * owed[i * stride]);
    const uint32_t overflow = px_beyond(weight, rule->step.max_weight) | px_beyond(sum, FLT_MAX);
    px_store_unless(overflow, sum, &squares[i]);
    px_store_unless(overflow, weight, &w[i]);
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
                        : px_rule_apply(&rule->step, n, gradient, joined, joined + n, n);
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
                         : px_rule_apply(&rule.step, n, gradients[i], w, row + n_words, n);
    if (type != PX_ROW_F32) px_weights_pack(type, wide, n, px_mix(stream + hashes[i]), row);
  }
  return !overflow;
}

__attribute__((no_sanitize("thread"))) static bool
update_apart(const px_update_rule *shared, const float *gradient, float *weights, float *state) {
  const px_step_rule rule = shared->step;
  const size_t width = shared->spec.width;
  PX_NOTE_READ(shared, sizeof *shared);
  PX_NOTE_READ(gradient, width * sizeof *gradient);
  PX_NOTE_WRITE(weights, width * sizeof *weights);
  PX_NOTE_WRITE(state, (px_table_spec_values(&shared->spec) - width) * sizeof *state);
  return !px_rule_apply(&rule, width, gradient, weights, state, width);
}

static void add(float *sum, const px_unaligned_float *a, const px_unaligned_float *b,
                size_t count) {
  for (size_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

const px_optimizer_kernels PX_SIMD_NAME(px_optimizers) = {update, update_apart, add};
