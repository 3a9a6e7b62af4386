#include "server/optim/optimizer.h"
#include "server/optim/row.h"
#include "tests/support/check.h"

#include <math.h>

SERIAL_SUITE(optimizer);

enum { WIDTH = 27, STEPS = 60 };

typedef struct {
  double w, a, b;
} reference;

/* The rules as published, in double precision. */
static void reference_step(const px_table_spec *spec, double rate, int t, double g, reference *r) {
  const double b1 = spec->beta1, b2 = spec->beta2;
  if (spec->optimizer == PX_FTRL) { /* McMahan et al. 2013, algorithm 1 */
    const double beta = sqrt((double)spec->initial_accumulator);
    if (r->b == 0) r->a = -r->w * beta / rate;
    r->a += g - (sqrt(r->b + g * g) - sqrt(r->b)) / rate * r->w;
    r->b += g * g;
    r->w = fabs(r->a) <= spec->l1
               ? 0
               : -(r->a - copysign(spec->l1, r->a)) / ((beta + sqrt(r->b)) / rate + spec->l2);
    return;
  }
  g += spec->l2 * r->w + (r->w == 0 ? 0 : copysign(spec->l1, r->w));
  if (spec->optimizer == PX_SGD) r->w -= rate * g;
  if (spec->optimizer == PX_MOMENTUM) r->w -= rate * (r->a = b1 * r->a + g);
  if (spec->optimizer == PX_ADAGRAD)
    r->w -= rate * g / sqrt(spec->initial_accumulator + (r->a += g * g));
  if (spec->optimizer == PX_ADAM) {
    r->a = b1 * r->a + (1 - b1) * g;
    r->b = b2 * r->b + (1 - b2) * g * g;
    r->w -= rate * (r->a / (1 - pow(b1, t))) / (sqrt(r->b / (1 - pow(b2, t))) + spec->epsilon);
  }
}

static void compare(px_table_spec spec) {
  const px_optimizer_kernels *builds[] = {&px_optimizers_portable, PX_SIMD_PICK(px_optimizers)};
  float rows[2][3 * WIDTH + 1] = {{0}};
  reference expected[WIDTH] = {{0}};
  for (size_t b = 0; b < 2; b++) px_row_initialise(&spec, 7, rows[b]);
  for (size_t i = 0; i < WIDTH; i++) expected[i].w = rows[0][i];
  dice d = {.seed = spec.optimizer};
  for (int t = 1; t <= STEPS; t++) {
    char frame[1 + sizeof(float[WIDTH])]; /* a received gradient may be unaligned */
    for (size_t i = 0; i < WIDTH; i++) {
      const float sum = i % 5 == 0 && t < 10 ? 0 : 8 * roll_float(&d);
      memcpy(frame + 1 + i * sizeof sum, &sum, sizeof sum);
      reference_step(&spec, 0.05F, t, sum / 24.0, &expected[i]);
    }
    const px_update_rule rule = px_update_rule_for(&spec, 0.05F, 24, (uint64_t)t);
    const px_unaligned_float *gradient = (const void *)(frame + 1);
    for (size_t b = 0; b < 2; b++)
      builds[b]->update(&rule, &(uint64_t){7}, &(float *){rows[b]}, &gradient, 1);
    cr_assert(same_bits(rows[0], rows[1], sizeof rows[0]), "the builds of %s differ",
              px_optimizer_names[spec.optimizer]);
    for (size_t i = 0; i < WIDTH; i++)
      cr_assert(fabs(rows[0][i] - expected[i].w) < 5e-6, "%s, step %d: %g, not %g",
                px_optimizer_names[spec.optimizer], t, rows[0][i], expected[i].w);
  }
}

Test(optimizer, each_follows_its_published_rule_with_the_same_bits_in_every_build) {
  for (uint32_t optimizer = PX_SGD; optimizer <= PX_FTRL; optimizer++) {
    px_table_spec spec = {.width = WIDTH,
                          .random_width = 20,
                          .random_limit = 0.5F,
                          .optimizer = optimizer,
                          .beta1 = 0.9F,
                          .beta2 = 0.999F,
                          .epsilon = 1e-8F,
                          .initial_accumulator = 0.01F};
    compare(spec);
    spec.l1 = optimizer == PX_FTRL ? 0.3F : 0.01F;
    spec.l2 = 0.1F;
    compare(spec);
  }
}

Test(optimizer, rows_of_one_weight_get_the_bits_that_they_would_in_a_wide_row) {
  enum { ROWS = 150 };
  for (uint32_t optimizer = PX_SGD; optimizer <= PX_FTRL; optimizer++) {
    px_table_spec spec = {.optimizer = optimizer,
                          .l1 = 0.01F,
                          .l2 = 0.1F,
                          .beta1 = 0.9F,
                          .beta2 = 0.99F,
                          .epsilon = 1e-8F,
                          .initial_accumulator = 0.01F};
    float wide[3 * ROWS + 1] = {0}, narrow[ROWS][4] = {{0}}, gradient[ROWS], *rows[ROWS];
    const px_unaligned_float *gradients[ROWS];
    const uint64_t hashes[ROWS] = {0};
    dice d = {.seed = optimizer};
    for (uint32_t step = 1; step <= 3; step++) {
      for (size_t i = 0; i < ROWS; i++)
        gradient[i] = roll_float(&d), gradients[i] = &gradient[i], rows[i] = narrow[i];
      spec.width = ROWS;
      px_update_rule rule = px_update_rule_for(&spec, 0.05F, 2, step);
      px_optimizers_portable.update(&rule, hashes, &(float *){wide}, gradients, 1);
      rule.spec.width = 1;
      PX_SIMD_PICK(px_optimizers)->update(&rule, hashes, rows, gradients, ROWS);
      const size_t n_values = px_table_spec_values(&rule.spec);
      for (size_t i = 0; i < ROWS; i++) {
        for (size_t a = 0; a < n_values; a++)
          cr_assert(same_bits(&narrow[i][a], &wide[a * ROWS + i], sizeof(float)));
        cr_assert(same_bits(&narrow[i][n_values], &step, sizeof step));
      }
    }
  }
}

/* Gives every third weight an extreme gradient, and the others an ordinary one. */
static void check_overflow(const px_optimizer_kernels *kernels, px_table_spec spec, float extreme,
                           float rate) {
  const size_t width = spec.width, n_words = px_weight_words(spec.row_type, spec.width);
  float before[3 * WIDTH + 1] = {0}, after[3 * WIDTH + 1], calm[3 * WIDTH + 1], gradient[WIDTH];
  const px_unaligned_float *gradients[] = {gradient};
  const uint64_t hash = 7;
  for (size_t i = 0; i < width; i++) gradient[i] = 1e-6F;
  px_update_rule rule = px_update_rule_for(&spec, 0.1F, 1, 1);
  cr_assert(kernels->update(&rule, &hash, &(float *){before}, gradients, 1));
  memcpy(after, before, sizeof before);
  memcpy(calm, before, sizeof before);
  rule = px_update_rule_for(&spec, rate, 1, 2);
  cr_assert(kernels->update(&rule, &hash, &(float *){calm}, gradients, 1));
  for (size_t i = 0; i < width; i += 3) gradient[i] = extreme;
  cr_assert(!kernels->update(&rule, &hash, &(float *){after}, gradients, 1), "%s took %g",
            px_optimizer_names[spec.optimizer], extreme);
  const size_t size = spec.row_type == PX_ROW_F32 ? sizeof(float) : sizeof(uint16_t);
  for (size_t i = 0; i < width; i++) {
    const float *expected = i % 3 ? calm : before;
    cr_assert(same_bits((char *)after + i * size, (const char *)expected + i * size, size));
    for (size_t at = n_words + i; at < px_table_spec_values(&spec); at += width)
      cr_assert(same_bits(&after[at], &expected[at], sizeof(float)));
  }
}

Test(optimizer, a_weight_whose_update_overflows_stays_as_it_was_with_its_state) {
  const px_optimizer_kernels *builds[] = {&px_optimizers_portable, PX_SIMD_PICK(px_optimizers)};
  px_table_spec spec = {.beta1 = 0.9F, .beta2 = 0.999F, .epsilon = 1e-8F, .initial_accumulator = 1};
  for (size_t variant = 0; variant < 4; variant++)
    for (spec.optimizer = PX_SGD; spec.optimizer <= PX_FTRL; spec.optimizer++)
      for (spec.row_type = PX_ROW_F32; spec.row_type <= PX_ROW_BF16; spec.row_type++) {
        const px_optimizer_kernels *kernels = builds[variant % 2];
        spec.width = variant / 2 ? WIDTH : 1;
        check_overflow(kernels, spec, INFINITY, 0.1F);
        check_overflow(kernels, spec, NAN, 0.1F);
        if (spec.optimizer >= PX_ADAGRAD) {
          check_overflow(kernels, spec, 1e20F, 0.1F); /* its square is too large */
          continue;
        }
        const float too_large[] = {3e38F, 32753, 1.698e38F}; /* at a rate of 2, by row type */
        check_overflow(kernels, spec, too_large[spec.row_type], 2);
      }
}

Test(optimizer, an_infinite_sum_of_squares_from_an_old_checkpoint_only_freezes_its_weight) {
  const px_table_spec spec = {.width = 1, .optimizer = PX_ADAGRAD, .initial_accumulator = 1};
  const px_update_rule rule = px_update_rule_for(&spec, 1, 1, 1);
  float row[3] = {5, INFINITY};
  const px_unaligned_float *gradient = &(float){2};
  cr_assert(px_optimizers_portable.update(&rule, &(uint64_t){7}, &(float *){row}, &gradient, 1));
  cr_assert(row[0] == 5);
}

Test(optimizer, a_new_row_depends_on_seed_table_and_key_and_is_spread_evenly) {
  enum { WIDE = 4001 };
  static float base[WIDE], other[WIDE];
  const px_table_spec spec = {.width = WIDE, .random_width = WIDE - 2, .random_limit = 3};
  px_row_initialise(&spec, 0, base);
  double sum = 0, squares = 0;
  for (size_t i = 0; i < WIDE; i++) sum += base[i], squares += base[i] * base[i];
  cr_assert(fabs(sum / WIDE) < 0.1 && fabs(squares / WIDE - 3) < 0.15);
  cr_assert(base[WIDE - 3] != 0 && base[WIDE - 2] == 0 && base[WIDE - 1] == 0);
  for (int change = 0; change < 4; change++) {
    px_table_spec changed = spec;
    changed.seed = change == 1;
    changed.id = change == 2;
    px_row_initialise(&changed, change == 3, other);
    cr_assert_eq(same_bits(base, other, sizeof base), change == 0);
  }
}

/* Adagrad alone leaves a row with no gradient as it is. With no gradient, a penalty in every step
 * would divide it by 1 + rate l2 / root each time, which for small steps is close to the lazy one.
 */
Test(optimizer, a_lazy_penalty_makes_up_for_the_steps_that_a_row_has_missed) {
  for (uint32_t width = 1; width <= WIDTH; width += WIDTH - 1)
    for (uint32_t gap = 1; gap <= 1000; gap *= 10) {
      const px_table_spec spec = {.width = width,
                                  .optimizer = PX_ADAGRAD,
                                  .initial_accumulator = 0.25F,
                                  .lazy_l2 = 1e-3F,
                                  .lazy_steps = 100,
                                  .linear_width = 1};
      float row[2 * WIDTH + 1] = {0};
      const px_unaligned_float *zeros = (const float[WIDTH]){0};
      for (size_t i = 0; i < width; i++) row[i] = 1;
      px_row_stamp(row, (size_t)2 * width, 5);
      const px_update_rule rule = px_update_rule_for(&spec, 0.1F, 1, 5 + gap);
      cr_assert(
          PX_SIMD_PICK(px_optimizers)->update(&rule, &(uint64_t){7}, &(float *){row}, &zeros, 1));
      for (size_t i = 0; i < width; i++) {
        const double shrinking = 0.1 * 1e-3 / 0.5 / (i + 1 == width ? 8 : 1),
                     eager = pow(1 + shrinking, -fmin(gap, 100));
        cr_assert_float_eq(1 - row[i], 1 - eager, 0.02 * (1 - eager), "gap %u, weight %zu", gap, i);
      }
    }
}
