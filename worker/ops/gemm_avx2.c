/* A layer's forward product for AVX2. The libraries sum a row in an order that depends on its place
 * in the batch, and so a prediction would too. Here, as for AVX-512, each output is one chain of
 * fused multiply-adds by rising k. */
#include "worker/ops/gemm.h"

#ifdef __x86_64__
#include "actors/base/memory.h"
#include "actors/base/simd.h"

#include <immintrin.h>

#define FUSED __attribute__((target("avx2,fma")))

enum { LANES = 8, ROWS = 6, PANEL = 2 * LANES, DEPTH = 512 };

/* Up to PANEL columns of the right matrix, packed, against a stretch of k. */
typedef struct {
  const float *a, *b;
  float *c;
  int64_t a_row, c_row, depth, width;
  bool adds;
} panel;

FUSED PX_INLINE __m256i lanes_below(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* The sums stay in registers, so both counts must be constants. Masked stores are slow. */
FUSED PX_INLINE void multiply_rows(const panel *it, int64_t row, int64_t n_rows,
                                   int64_t n_vectors) {
  const float *a = it->a + row * it->a_row, *b = it->b;
  float *c = it->c + row * it->c_row;
  __m256 sums[ROWS][2];
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++)
      sums[r][v] = it->adds ? _mm256_maskload_ps(c + r * it->c_row + v * LANES,
                                                 lanes_below(it->width - v * LANES))
                            : _mm256_setzero_ps();
  for (int64_t k = it->depth, a_row = it->a_row; k; k--, a++, b += PANEL)
    for (int64_t r = 0; r < n_rows; r++)
      for (int64_t v = 0; v < n_vectors; v++)
        sums[r][v] = _mm256_fmadd_ps(_mm256_set1_ps(a[r * a_row]), _mm256_load_ps(b + v * LANES),
                                     sums[r][v]);
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++) {
      float *to = c + r * it->c_row + v * LANES;
      if (it->width >= (v + 1) * LANES)
        _mm256_storeu_ps(to, sums[r][v]);
      else
        _mm256_maskstore_ps(to, lanes_below(it->width - v * LANES), sums[r][v]);
    }
}

FUSED PX_INLINE void multiply_all_rows(const panel *it, int64_t m, int64_t n_vectors) {
  int64_t row = 0;
  for (; row + ROWS <= m; row += ROWS) multiply_rows(it, row, ROWS, n_vectors);
  for (; row + 2 <= m; row += 2) multiply_rows(it, row, 2, n_vectors);
  if (row < m) multiply_rows(it, row, 1, n_vectors);
}

FUSED static void multiply(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                           float *c) {
  _Alignas(PX_CACHE_LINE) float packed[DEPTH * PANEL];
  for (int64_t first = 0; first < k; first += DEPTH)
    for (int64_t column = 0; column < n; column += PANEL) {
      const panel it = {a.data + first,
                        packed,
                        c + column,
                        a.stride,
                        n,
                        PX_MIN(k - first, DEPTH),
                        PX_MIN(n - column, PANEL),
                        adds || first};
      for (int64_t i = 0; i < it.depth; i++)
        for (int64_t at = 0; at < it.width; at += LANES)
          _mm256_store_ps(packed + i * PANEL + at,
                          _mm256_maskload_ps(b.data + (first + i) * b.stride + column + at,
                                             lanes_below(it.width - at)));
      if (it.width > LANES)
        multiply_all_rows(&it, m, 2);
      else
        multiply_all_rows(&it, m, 1);
    }
}

bool px_gemm_avx2(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                  float *c) {
  if (a.transposed || b.transposed || !__builtin_cpu_supports("avx2") ||
      !__builtin_cpu_supports("fma"))
    return false;
  multiply(m, n, k, a, b, adds, c);
  return true;
}
#else
bool px_gemm_avx2(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                  float *c) {
  (void)m, (void)n, (void)k, (void)a, (void)b, (void)adds, (void)c;
  return false;
}
#endif
