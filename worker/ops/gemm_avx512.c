/* SGEMM for AVX-512. In a layer, the left matrix is seldom in this core's cache. The libraries
 * wait for it; this kernel prefetches it and never copies it.
 *
 * Each output is one chain of fused multiply-adds by rising k, so no blocking changes its bits. */
#include "worker/ops/gemm.h"

#ifdef __x86_64__
#include "actors/base/memory.h"
#include "actors/base/simd.h"

#include <immintrin.h>

#define WIDE __attribute__((target("avx512f")))

enum {
  LANES = 16,
  ROWS = 6,
  VECTORS = 4,
  PANEL = LANES * VECTORS,
  DEPTH = 512,
  TRANSPOSED_DEPTH = 64
};

/* Up to PANEL columns of the right matrix, against a stretch of k. */
typedef struct {
  const float *a, *b;
  float *c;
  int64_t a_row, a_step, b_step, c_row; /* in floats */
  int64_t depth, width;
  int64_t ahead, ahead_step; /* from `a` to what is fetched, and on from there for each k */
  bool adds;
} panel;

WIDE PX_INLINE __mmask16 lanes_below(int64_t count) {
  return (__mmask16)(count >= LANES ? 0xffffU : (1U << count) - 1);
}

/* The sums stay in registers, so both counts must be constants. */
WIDE PX_INLINE void multiply_rows(const panel *it, int64_t row, int64_t n_rows, int64_t n_vectors) {
  const __mmask16 last = lanes_below(it->width - (n_vectors - 1) * LANES);
  const float *a = it->a + row * it->a_row, *b = it->b;
  float *c = it->c + row * it->c_row;
  __m512 sums[ROWS][VECTORS], weights[VECTORS];
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++) {
      const float *old = c + r * it->c_row + v * LANES;
      sums[r][v] = it->adds ? _mm512_maskz_loadu_ps(v + 1 < n_vectors ? 0xffff : last, old)
                            : _mm512_setzero_ps();
      __builtin_prefetch(old + LANES - 1, 1);
    }
  const int64_t a_row = it->a_row, a_step = it->a_step, b_step = it->b_step,
                ahead_step = it->ahead_step;
  const float *ahead = a + it->ahead;
  for (int64_t k = it->depth; k; k--, a += a_step, b += b_step, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    for (int64_t v = 0; v < n_vectors; v++) weights[v] = _mm512_loadu_ps(b + v * LANES);
    for (int64_t r = 0; r < n_rows; r++)
      for (int64_t v = 0; v < n_vectors; v++)
        sums[r][v] = _mm512_fmadd_ps(_mm512_set1_ps(a[r * a_row]), weights[v], sums[r][v]);
  }
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++)
      _mm512_mask_storeu_ps(c + r * it->c_row + v * LANES, v + 1 < n_vectors ? 0xffff : last,
                            sums[r][v]);
}

WIDE PX_INLINE void multiply_all_rows(const panel *it, int64_t m, int64_t n_vectors) {
  int64_t row = 0;
  for (; row + ROWS <= m; row += ROWS) multiply_rows(it, row, ROWS, n_vectors);
  for (; row + 2 <= m; row += 2) multiply_rows(it, row, 2, n_vectors);
  if (row < m) multiply_rows(it, row, 1, n_vectors);
}

WIDE static void multiply(const panel *it, int64_t m) {
  switch (PX_CEIL_DIV(it->width, LANES)) {
  case 1: multiply_all_rows(it, m, 1); break;
  case 2: multiply_all_rows(it, m, 2); break;
  case 3: multiply_all_rows(it, m, 3); break;
  default: multiply_all_rows(it, m, VECTORS);
  }
}

/* Both packings leave rows of PANEL floats, with zeros up to a whole vector. */
WIDE static void pack(const panel *it, float *to) {
  for (int64_t k = 0; k < it->depth; k++)
    for (int64_t at = 0; at < it->width; at += LANES) {
      const float *from = it->b + k * it->b_step + at;
      __builtin_prefetch(from + it->width + LANES - 1, 0, 2);
      _mm512_store_ps(to + k * PANEL + at,
                      _mm512_maskz_loadu_ps(lanes_below(it->width - at), from));
    }
}

/* Four floats from each of four lines that are `stride` apart, or zeros past the last line. */
WIDE PX_INLINE __m512 load_quarters(const float *from, int64_t stride, int64_t n_lines,
                                    int64_t count) {
  __m512 all = _mm512_setzero_ps();
  for (int64_t i = 0; i < 4; i++)
    if (4 * i < n_lines)
      all = count >= 4 ? _mm512_mask_broadcast_f32x4(all, (__mmask16)(0xfU << 4 * i),
                                                     _mm_loadu_ps(from + i * stride))
                       : _mm512_mask_expandloadu_ps(all, (__mmask16)(lanes_below(count) << 4 * i),
                                                    from + i * stride);
  return all;
}

WIDE static void pack_transposed(const panel *it, float *to) {
  for (int64_t at = 0; at < it->width; at += LANES)
    for (int64_t k = 0; k < it->depth; k += 4) {
      __m512 in[4];
      for (int64_t i = 0; i < 4; i++)
        in[i] = load_quarters(it->b + (at + i) * it->b_step + k, 4 * it->b_step, it->width - at - i,
                              it->depth - k);
      const __m512 low[] = {_mm512_unpacklo_ps(in[0], in[1]), _mm512_unpacklo_ps(in[2], in[3])},
                   high[] = {_mm512_unpackhi_ps(in[0], in[1]), _mm512_unpackhi_ps(in[2], in[3])};
      _mm512_store_ps(to + k * PANEL + at, _mm512_shuffle_ps(low[0], low[1], 0x44));
      _mm512_store_ps(to + (k + 1) * PANEL + at, _mm512_shuffle_ps(low[0], low[1], 0xee));
      _mm512_store_ps(to + (k + 2) * PANEL + at, _mm512_shuffle_ps(high[0], high[1], 0x44));
      _mm512_store_ps(to + (k + 3) * PANEL + at, _mm512_shuffle_ps(high[0], high[1], 0xee));
    }
}

bool px_gemm_avx512(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                    float *c) {
  if (!__builtin_cpu_supports("avx512f")) return false;
  _Alignas(PX_CACHE_LINE) float packed[DEPTH * PANEL];
  const int64_t depth = a.transposed ? TRANSPOSED_DEPTH : PX_CEIL_DIV(k, PX_CEIL_DIV(k, DEPTH)),
                a_row = a.transposed ? 1 : a.stride, a_step = a.transposed ? a.stride : 1;
  for (int64_t first = 0; first < k; first += depth)
    for (int64_t column = 0; column < n; column += PANEL) {
      panel it = {a.data + first * a_step,
                  b.data + (b.transposed ? column * b.stride + first : first * b.stride + column),
                  c + column,
                  a_row,
                  a_step,
                  b.stride,
                  n,
                  PX_MIN(k - first, depth),
                  PX_MIN(n - column, PANEL),
                  .ahead = a.transposed ? depth * a_step : ROWS * a_row,
                  .ahead_step = a.transposed ? a_step : ROWS,
                  .adds = adds || first};
      if (b.transposed || b.stride > PANEL || it.width % LANES) {
        (b.transposed ? pack_transposed : pack)(&it, packed);
        it.b = packed;
        it.b_step = PANEL;
      }
      multiply(&it, m);
    }
  return true;
}
#else
bool px_gemm_avx512(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                    float *c) {
  (void)m, (void)n, (void)k, (void)a, (void)b, (void)adds, (void)c;
  return false;
}
#endif
