/* Matrix products on the calling thread alone, by oneDNN or a CBLAS. */
#pragma once

#include "actors/base/status.h"

#include <stdbool.h>
#include <stdint.h>

/* A row-major matrix, or its transpose. */
typedef struct {
  const float *data;
  int64_t stride;
  bool transposed;
} px_operand;

/* c (m, n) = a (m, k) times b (k, n), with c's rows packed. */
PX_MUST_CHECK px_status px_gemm(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b,
                                float *c);
