/* A step's constants, and new rows. */
#include "server/optim/optimizer.h"

#include "actors/base/hash.h"

#include <float.h>
#include <math.h>

/* By squaring: pow() may differ between C libraries. */
static double power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

px_update_rule px_update_rule_for(const px_table_spec *spec, float rate, double divisor,
                                  uint64_t n_steps) {
  static const float max_weights[] = {
      [PX_ROW_F32] = FLT_MAX, [PX_ROW_F16] = 65504, [PX_ROW_BF16] = 0x1.fep127F};
  const px_step_rule step = {spec->optimizer,
                             spec->l1,
                             spec->l2,
                             spec->beta1,
                             spec->beta2,
                             spec->epsilon,
                             spec->initial_accumulator,
                             spec->root_epsilon,
                             rate,
                             divisor > 0 ? (float)(1 / divisor) : 1,
                             (float)(1 / (1 - power(spec->beta1, n_steps))),
                             (float)(1 / (1 - power(spec->beta2, n_steps))),
                             max_weights[spec->row_type]};
  return (px_update_rule){*spec, step, n_steps};
}

static void draw_weights(const px_table_spec *spec, uint64_t key, float *weights) {
  const uint64_t stream = spec->random_width ? px_random(px_random(spec->seed, spec->id), key) : 0;
  for (uint32_t i = 0; i < spec->random_width; i += 2) {
    const uint64_t random = px_mix(stream + i * PX_GOLDEN);
    weights[i] = px_random_signed(random) * spec->random_limit;
    if (i + 1 < spec->random_width)
      weights[i + 1] = px_random_signed(random << 32) * spec->random_limit;
  }
  for (uint32_t i = spec->random_width; i < spec->width; i++) weights[i] = 0;
}

static void draw_halves(const px_table_spec *spec, uint64_t key, void *packed) {
  float weights[PX_MAX_ROW_WIDTH];
  draw_weights(spec, key, weights);
  px_weights_pack(spec->row_type, weights, spec->width, 0, packed);
}

void px_row_initialise(const px_table_spec *spec, uint64_t key, void *packed) {
  if (spec->row_type == PX_ROW_F32)
    draw_weights(spec, key, packed);
  else
    draw_halves(spec, key, packed);
}

/* Only FTRL needs it: its next step computes the weight from z, and not from the weight before.
 * Until a weight's first gradient, that step matches z to it anyway. */
void px_row_adopt_weights(const px_table_spec *spec, float *row) {
  if (spec->optimizer != PX_FTRL) return;
  float weights[PX_MAX_ROW_WIDTH], *z = row + px_weight_words(spec->row_type, spec->width);
  px_weights_unpack(spec->row_type, row, spec->width, weights);
  for (uint32_t i = 0; i < spec->width; i++) {
    const float squares = z[spec->width + i],
                matching = -weights[i] * (sqrtf(spec->initial_accumulator) + sqrtf(squares));
    if (squares > 0 && isfinite(matching)) z[i] = matching;
  }
}
