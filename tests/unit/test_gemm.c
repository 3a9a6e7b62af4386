#include "tests/support/check.h"
#include "worker/ops/gemm.h"

#include <dlfcn.h>
#include <math.h>

SUITE(gemm);

/* Its last float is the last of its memory, so a sanitizer sees a read past the end. */
static px_operand random_operand(dice *d, int64_t rows, int64_t columns) {
  const bool transposed = roll(d, 2);
  const int64_t width = transposed ? rows : columns, stride = width + roll(d, 2) * 3,
                count = ((transposed ? columns : rows) - 1) * stride + width;
  float *data = must_alloc((size_t)count, sizeof *data);
  for (int64_t i = 0; i < count; i++) data[i] = roll_float(d);
  return (px_operand){data, stride, transposed};
}

static float item_of(px_operand x, int64_t row, int64_t column) {
  return x.data[x.transposed ? column * x.stride + row : row * x.stride + column];
}

typedef bool own_kernel(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                        float *c);

/* With no kernel it checks the library. */
static void check_product(uint64_t seed, own_kernel *own) {
  dice d = {.seed = seed};
  const int64_t m = 1 + roll(&d, seed % 23 ? 20 : 320),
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
  for (uint64_t seed = 1; seed <= 600; seed++) check_product(seed, px_gemm_avx2);
}
