#include "tests/support/check.h"
#include "worker/ops/gemm_bf16.h"

#include <dlfcn.h>
#include <math.h>

SERIAL_SUITE(gemm);

/* Its last float is the last of its memory, so a sanitizer sees a read past the end. */
static px_operand random_operand(dice *d, int64_t rows, int64_t columns) {
  const bool transposed = roll(d, 2);
  const int64_t width = transposed ? rows : columns, stride = width + roll(d, 2) * 3,
                count = ((transposed ? columns : rows) - 1) * stride + width;
  float *data = must_alloc((size_t)count - 1, sizeof *data); /* which adds one */
  for (int64_t i = 0; i < count; i++) data[i] = roll_float(d);
  return (px_operand){data, stride, transposed};
}

static float item_of(px_operand x, int64_t row, int64_t column) {
  return x.data[x.transposed ? column * x.stride + row : row * x.stride + column];
}

typedef bool own_kernel(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                        float *c);

enum { MANY_ROW_SEEDS = 600 }; /* later ones give a single row */

/* With no kernel it checks the library. */
static void check_product(uint64_t seed, own_kernel *own) {
  dice d = {.seed = seed};
  const int64_t m = seed > MANY_ROW_SEEDS ? 1 : 1 + roll(&d, seed % 23 ? 20 : 320),
                n = seed % 11 == 0 ? 1
                    : seed % 4     ? 1 + roll(&d, 150)
                                   : 16 + 16 * roll(&d, 5),
                k = 1 + roll(&d, seed % 8 ? 140 : 1100);
  const px_operand a = random_operand(&d, m, k), b = random_operand(&d, k, n);
  const bool adds = roll(&d, 2);
  float *c = must_alloc((size_t)(m * n), sizeof *c);
  for (int64_t i = 0; i < m * n; i++) c[i] = adds ? (float)(i % 7) : NAN;
  cr_assert(own ? own(m, n, k, a, b, adds, c)
                : px_gemm_by_library(m, n, k, a, b, adds, c) == PX_OK);
  for (int64_t i = 0; i < m * n; i++) {
    float sum = adds ? (float)(i % 7) : 0;
    for (int64_t j = 0; j < k; j++) sum = fmaf(item_of(a, i / n, j), item_of(b, j, i % n), sum);
    if (!(fabsf(c[i] - sum) <= (own ? 0 : 1e-4F)))
      cr_assert_fail("seed %d, item %d: %g, not %g", (int)seed, (int)i, c[i], sum);
  }
  free((void *)a.data);
  free((void *)b.data);
  free(c);
}

Test(gemm, the_library_multiplies_matrices_in_every_layout) {
  for (uint64_t seed = 1; seed <= 40; seed++) check_product(seed, NULL);
}

Test(gemm, the_library_leaves_the_callers_openmp_setting_as_it_was) {
  void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
  int (*get_threads)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_max_threads");
  if (!set_threads) cr_skip_test("this build's library does not use OpenMP");
  set_threads(7);
  check_product(1, NULL);
  cr_assert_eq(get_threads(), 7);
}

Test(gemm, the_avx512_kernel_gives_the_bits_of_a_plain_loop) {
  const px_operand one = {&(float){1}, 1, false};
  if (!px_gemm_avx512(1, 1, 1, one, one, false, &(float){0}))
    cr_skip_test("this CPU has no AVX-512");
  for (uint64_t seed = 1; seed <= 300; seed++) check_product(seed, px_gemm_avx512);
}

Test(gemm, the_avx2_kernel_gives_the_bits_of_a_plain_loop) {
  const px_operand one = {&(float){1}, 1, false};
  if (!px_gemm_avx2(1, 1, 1, one, one, false, &(float){0})) cr_skip_test("this CPU has no AVX2");
  for (uint64_t seed = 1; seed <= MANY_ROW_SEEDS + 300; seed++) check_product(seed, px_gemm_avx2);
}

/* By arithmetic, and so unlike px_bf16_round. */
static float to_bf16(float x) {
  int exponent;
  const float fraction = frexpf(x, &exponent);
  return ldexpf(nearbyintf(fraction * 256), exponent - 8);
}

static void check_bf16_product(uint64_t seed, px_bf16_kernel *kernel) {
  dice d = {.seed = seed};
  const int64_t m = 1 + roll(&d, seed % 13 ? 20 : 320),
                n = seed % 4 ? 1 + roll(&d, 150) : 16 + 16 * roll(&d, 5),
                k = seed % 7 ? 1 + roll(&d, seed % 5 ? 70 : 600) : 256 + roll(&d, 2);
  const px_operand a = random_operand(&d, m, k), b = random_operand(&d, k, n);
  float *c = must_alloc((size_t)(m * n), sizeof *c);
  for (int64_t i = 0; i < m * n; i++) c[i] = NAN;
  kernel(m, n, k, a, b, c);
  for (int64_t i = 0; i < m * n; i++) {
    double exact = 0;
    float in_order = 0;
    for (int64_t step = 0; step < k + k % 2; step++) {
      const int64_t j = step ^ 1;
      if (j == k) continue;
      const float x = to_bf16(item_of(a, i / n, j)), y = to_bf16(item_of(b, j, i % n));
      exact += (double)x * y;
      in_order = fmaf(x, y, in_order);
    }
    if (!(fabs(c[i] - exact) <= 1e-4) || c[i] != in_order)
      cr_assert_fail("seed %d, item %d: %.9g, not %.9g (exactly %.9g)", (int)seed, (int)i, c[i],
                     in_order, exact);
  }
  free((void *)a.data);
  free((void *)b.data);
  free(c);
}

static void check_bf16_kernel(px_bf16_kernel *kernel) {
  for (uint64_t seed = 1; seed <= 130; seed++) check_bf16_product(seed, kernel);
  /* Ties, the largest float, a denormal that would round up to a normal, and what is not finite. */
  const float cases[][2] = {{0x1.01p0F, 1},
                            {0x1.03p0F, 0x1.04p0F},
                            {-0x1.010002p0F, -0x1.02p0F},
                            {0x1.fffffep127F, INFINITY},
                            {0x1.fffffcp-127F, 0},
                            {-INFINITY, -INFINITY},
                            {NAN, NAN}};
  for (size_t i = 0; i < PX_COUNT(cases); i++) {
    float found;
    kernel(1, 1, 1, (px_operand){cases[i], 1, false}, (px_operand){&(float){1}, 1, false}, &found);
    cr_assert(isnan(cases[i][1]) ? isnan(found) : found == cases[i][1], "%a became %a", cases[i][0],
              found);
  }
  px_error err;
  OK(px_bf16_check(kernel, &err));
}

Test(gemm, the_portable_bf16_emulation_sums_rounded_operands_in_the_documented_order) {
  check_bf16_kernel(px_bf16_emulated_portable.multiply);
}

Test(gemm, the_avx2_bf16_emulation_sums_rounded_operands_in_the_documented_order) {
  if (!px_cpu_has_avx2()) cr_skip_test("this CPU has no AVX2");
  check_bf16_kernel(PX_SIMD_PICK(px_bf16_emulated)->multiply);
}

Test(gemm, the_native_bf16_kernel_sums_rounded_operands_in_the_documented_order) {
  px_bf16_kernel *native = px_bf16_native();
  if (native)
    check_bf16_kernel(native);
  else
    cr_skip_test("this CPU has no AVX512-BF16");
}

static void without_rounding(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b,
                             float *c) {
  cr_assert_eq(px_gemm(m, n, k, a, b, c), PX_OK);
}

static void wrong_in_one_layout(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b,
                                float *c) {
  px_bf16_pick()(m, n, k, a, b, c);
  if (a.transposed && b.transposed) c[m * n - 1] = NAN;
}

Test(gemm, a_wrong_bf16_kernel_is_refused) {
  px_error err;
  FAILS(px_bf16_check(without_rounding, &err), PX_INVALID, "Train with --precision f32");
  FAILS(px_bf16_check(wrong_in_one_layout, &err), PX_INVALID, "nan, not");
}
