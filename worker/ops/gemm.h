/* Matrix products on the calling thread alone, by a kernel for AVX-512 or AVX2, oneDNN or a CBLAS.
 */
#pragma once

#include "actors/kinds/kernel.h"

#include <stdbool.h>
#include <stdint.h>

/* A row-major matrix, or its transpose. */
typedef struct {
  const float *data;
  int64_t stride;
  bool transposed;
} px_operand;

static inline const float *px_operand_at(px_operand x, int64_t row, int64_t column) {
  return x.data + (x.transposed ? column * x.stride + row : row * x.stride + column);
}

/* One row against a matrix of whole AVX2 vectors, as a layer has when it scores one example. */
static inline bool px_is_row_product(int64_t m, int64_t n, px_operand a, px_operand b) {
  return m == 1 && n % 8 == 0 && !a.transposed && !b.transposed;
}

/* In a narrow product, rounding the operands would cost more than it saves. */
static inline bool px_worth_bf16(int64_t n, int64_t k) { return n >= 16 && k >= 16; }

/* The output rows in a tile of a product, with `depth` multiplications behind each output. */
int64_t px_product_tile(const px_kernel_args *args, int64_t depth);

/* c (m, n) = a b, or c + a b if it `adds`. */
PX_MUST_CHECK px_status px_gemm_onto(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b,
                                     bool adds, float *c);

/* The ways to do that, for sizes above 0. The first two return false if this CPU cannot run them,
 * and give the same bits. */
bool px_gemm_avx2(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds, float *c);
bool px_gemm_avx512(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                    float *c);
PX_MUST_CHECK px_status px_gemm_by_library(int64_t m, int64_t n, int64_t k, px_operand a,
                                           px_operand b, bool adds, float *c);

/* c (m, n) = a (m, k) times b (k, n), with c's rows packed. */
PX_MUST_CHECK static inline px_status px_gemm(int64_t m, int64_t n, int64_t k, px_operand a,
                                              px_operand b, float *c) {
  return px_gemm_onto(m, n, k, a, b, false, c);
}
