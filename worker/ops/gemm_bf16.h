/* Matrix products whose operands are rounded to bf16, and whose sums are f32.
 *
 * Each output is one chain of fused multiply-adds. It takes k in rising pairs, and in each pair the
 * odd k first, which is the documented order of the instruction VDPBF16PS. So no blocking changes
 * its bits. That instruction flushes denormal sums; the emulation relies on its thread to, as pool
 * threads do. */
#pragma once

#include "comm/wire/row_type.h"
#include "worker/ops/gemm.h"

/* c (m, n) = a (m, k) times b (k, n), with c's rows packed, for sizes above 0. */
typedef void px_bf16_kernel(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, float *c);

/* The kernel for AVX512-BF16, or NULL if this CPU cannot run it. */
px_bf16_kernel *px_bf16_native(void);

/* The same kernel with plain C in place of the instructions. */
typedef struct {
  px_bf16_kernel *multiply;
} px_bf16_emulation;

PX_SIMD_DECLARE(px_bf16_emulation, px_bf16_emulated);

/* The fastest that this CPU runs. */
px_bf16_kernel *px_bf16_pick(void);

/* Fails unless the kernel gets a small product right, in every layout. */
PX_MUST_CHECK px_status px_bf16_check(px_bf16_kernel *kernel, px_error *err);

/* The bits of the nearest bf16, or of the even one in a tie. A denormal becomes zero. */
PX_INLINE uint32_t px_bf16_round(uint32_t bits) {
  return px_bf16_narrow(bits & 0x7f800000U ? bits : bits & 0x80000000U, 0x7fffU + (bits >> 16 & 1));
}

PX_INLINE float px_bf16_widen(uint32_t half) {
  const uint32_t bits = half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
