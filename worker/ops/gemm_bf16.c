/* Picks the kernel for bf16 products, and checks it before a job relies on it. */
#include "worker/ops/gemm_bf16.h"

#include "actors/base/memory.h"

px_bf16_kernel *px_bf16_pick(void) {
  px_bf16_kernel *native = px_bf16_native();
  return native ? native : PX_SIMD_PICK(px_bf16_emulated)->multiply;
}

/* These sizes leave a part of a group of rows, of a panel, of a stretch of k and of a pair. */
enum { M = 9, N = 83, K = 291 };

typedef struct {
  float a[M * K], b[K * N], c[M * N];
} sample;

/* Sizes from 1 to 1.5. Once rounded, their products are multiples of 2^-14, and any sum of K of
 * them is below 2^10. So f32 holds each sum exactly, in whatever order a CPU adds. */
static void fill(float *values, uint64_t count, uint64_t seed) {
  for (uint64_t i = 0; i < count; i++) {
    const float x = px_random_signed(px_random(seed, i)) / 2;
    values[i] = x < 0 ? x - 1 : x + 1;
  }
}

static double rounded_at(px_operand x, int64_t row, int64_t column) {
  return px_bf16_widen(px_bf16_round(px_bits_of(*px_operand_at(x, row, column))));
}

static px_status check_layout(px_bf16_kernel *kernel, px_operand a, px_operand b, float *c,
                              px_error *err) {
  kernel(M, N, K, a, b, c);
  for (int64_t row = 0; row < M; row++)
    for (int64_t column = 0; column < N; column++) {
      double sum = 0;
      for (int64_t k = 0; k < K; k++) sum += rounded_at(a, row, k) * rounded_at(b, k, column);
      if (c[row * N + column] != sum)
        return PX_FAIL(
            err, PX_INVALID,
            "--precision bf16: this build's kernel is wrong on this CPU: a test product "
            "gave %.9g, not %.9g\n  Train with --precision f32, and report this as a bug.",
            c[row * N + column], sum);
    }
  return PX_OK;
}

px_status px_bf16_check(px_bf16_kernel *kernel, px_error *err) {
  sample *it = calloc(1, sizeof *it);
  if (!it) return PX_OUT_OF_MEMORY(err);
  fill(it->a, PX_COUNT(it->a), 1);
  fill(it->b, PX_COUNT(it->b), 2);
  px_status status = PX_OK;
  for (unsigned layout = 0; layout < 4 && status == PX_OK; layout++) {
    const bool a_t = layout & 1, b_t = layout & 2;
    status = check_layout(kernel, (px_operand){it->a, a_t ? M : K, a_t},
                          (px_operand){it->b, b_t ? K : N, b_t}, it->c, err);
  }
  free(it);
  return status;
}
