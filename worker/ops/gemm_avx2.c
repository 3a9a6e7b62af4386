/* SGEMM for AVX2. The libraries sum a row in an order that depends on its place in the batch, and
 * so a prediction would too. Here each output is one chain of fused multiply-adds by rising k, so
 * no blocking changes its bits, and they are those of the kernel for AVX-512. */
#include "worker/ops/gemm.h"

#ifdef __x86_64__
#include "actors/base/memory.h"
#include "actors/base/simd.h"

#include <immintrin.h>

#define FUSED __attribute__((target("avx2,fma")))

enum {
  LANES = 8,
  ROWS = 6,
  PANEL = 2 * LANES,
  DEPTH = 512,
  /* A transposed left matrix is taken in blocks of this size. */
  BLOCK_ROWS = 22 * ROWS,
  BLOCK_DEPTH = 128,
  MOST_COLUMNS_UNPACKED = 4 * PANEL,
  LINES = 8 /* of the right matrix, that a single row takes at once */
};

/* Up to PANEL columns of the right matrix, packed, against a stretch of k. */
typedef struct {
  const float *a, *b;
  float *c;
  int64_t a_stride, c_stride; /* in floats */
  int64_t a_group;            /* from one group of ROWS rows to the next */
  int64_t depth, width;
  bool adds;
} panel;

FUSED PX_INLINE __m256 load_up_to(const float *from, int64_t count) {
  if (count >= LANES) return _mm256_loadu_ps(from);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                                                     _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}

/* In pieces, because masked stores are slow. */
FUSED PX_INLINE void store_up_to(float *to, int64_t count, __m256 values) {
  if (count >= LANES) {
    _mm256_storeu_ps(to, values);
    return;
  }
  __m128 rest = _mm256_castps256_ps128(values);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(values, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) _mm_store_ss(to + count - 1, rest);
}

/* Constants where a loop is compiled, so that its sums and addresses stay in registers. */
typedef struct {
  bool a_transposed, whole; /* a whole panel has PANEL columns */
  int64_t n_vectors;
} variant;

FUSED PX_INLINE void multiply_rows(const panel *it, variant is, int64_t row, int64_t n_rows) {
  const int64_t a_row = is.a_transposed ? 1 : it->a_stride,
                a_step = is.a_transposed ? it->a_stride : 1, c_row = it->c_stride,
                width = is.whole ? PANEL : it->width;
  const float *a = it->a + row / ROWS * it->a_group + row % ROWS * a_row, *b = it->b;
  float *c = it->c + row * c_row;
  __m256 sums[ROWS][2];
  for (int64_t r = 0; r < n_rows; r++) {
    for (int64_t v = 0; v < is.n_vectors; v++)
      sums[r][v] =
          it->adds ? load_up_to(c + r * c_row + v * LANES, width - v * LANES) : _mm256_setzero_ps();
    if (is.whole) __builtin_prefetch(c + r * c_row + PANEL + PANEL - 1, 1);
  }
#pragma GCC unroll 4
  for (int64_t k = it->depth; k; k--, a += a_step, b += PANEL)
    for (int64_t r = 0; r < n_rows; r++)
      for (int64_t v = 0; v < is.n_vectors; v++)
        sums[r][v] = _mm256_fmadd_ps(_mm256_set1_ps(a[r * a_row]), _mm256_load_ps(b + v * LANES),
                                     sums[r][v]);
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < is.n_vectors; v++)
      store_up_to(c + r * c_row + v * LANES, width - v * LANES, sums[r][v]);
}

/* Two rows have too few sums to hide the latency of an FMA, and take as long as four. So eight rows
 * go as four and four, unless they may be packed in groups. */
FUSED PX_INLINE void multiply_all_rows(const panel *it, variant is, int64_t m) {
  int64_t row = 0;
  for (; row + ROWS <= m && (is.a_transposed || m - row != 8); row += ROWS)
    multiply_rows(it, is, row, ROWS);
  for (; row + 4 <= m; row += 4) multiply_rows(it, is, row, 4);
  if (row + 2 <= m) multiply_rows(it, is, row, 2);
  if (m % 2) multiply_rows(it, is, m - 1, 1);
}

FUSED PX_INLINE void multiply_panel(const panel *it, bool a_transposed, int64_t m) {
  if (it->width == PANEL)
    multiply_all_rows(it, (variant){a_transposed, true, 2}, m);
  else if (it->width > LANES)
    multiply_all_rows(it, (variant){a_transposed, false, 2}, m);
  else
    multiply_all_rows(it, (variant){a_transposed, false, 1}, m);
}

FUSED __attribute__((noinline)) static void multiply_plain(const panel *it, int64_t m) {
  multiply_panel(it, false, m);
}

FUSED __attribute__((noinline)) static void multiply_transposed(const panel *it, int64_t m) {
  multiply_panel(it, true, m);
}

/* Both packings of the right matrix leave rows of PANEL floats. */
FUSED static void pack(const float *from, int64_t stride, int64_t depth, int64_t width, float *to) {
  for (int64_t k = 0; k < depth; k++, from += stride, to += PANEL) {
    __builtin_prefetch(from + PANEL + PANEL - 1, 0, 2);
    _mm256_store_ps(to, load_up_to(from, width));
    if (width > LANES) _mm256_store_ps(to + LANES, load_up_to(from + LANES, width - LANES));
  }
}

/* Lanes past the width repeat the last column. */
FUSED static void pack_transposed(const float *from, int64_t stride, int64_t depth, int64_t width,
                                  float *to) {
  for (int64_t at = 0; at < width; at += LANES) {
    const float *lines[LANES];
    for (int64_t i = 0; i < LANES; i++) lines[i] = from + PX_MIN(at + i, width - 1) * stride;
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      __m256 in[4];
      for (int64_t i = 0; i < 4; i++) in[i] = _mm256_loadu2_m128(lines[i + 4] + k, lines[i] + k);
      for (int64_t half = 0; half < 2; half++) {
        const __m256 left =
                         half ? _mm256_unpackhi_ps(in[0], in[1]) : _mm256_unpacklo_ps(in[0], in[1]),
                     right =
                         half ? _mm256_unpackhi_ps(in[2], in[3]) : _mm256_unpacklo_ps(in[2], in[3]);
        float *line = to + (k + 2 * half) * PANEL + at;
        _mm256_store_ps(line, _mm256_shuffle_ps(left, right, 0x44));
        _mm256_store_ps(line + PANEL, _mm256_shuffle_ps(left, right, 0xee));
      }
    }
    for (; k < depth; k++)
      for (int64_t i = 0; i < LANES; i++) to[k * PANEL + at + i] = lines[i][k];
  }
}

/* In a transposed left matrix each k has a cache line of its own, and with a stride that is a power
 * of two those lines evict each other. This makes each group of ROWS rows one run of memory. */
FUSED static void pack_left(panel *it, int64_t m, float *to) {
  enum { LINES_AHEAD = 8 };
  const float *from = it->a;
  const int64_t depth = it->depth, stride = it->a_stride;
  for (int64_t k = 0; k < depth; k++, from += stride)
    for (int64_t row = 0; row < m; row += ROWS) {
      __builtin_prefetch(from + LINES_AHEAD * stride + row);
      store_up_to(to + row * depth + k * ROWS, ROWS, load_up_to(from + row, m - row));
    }
  it->a = to;
  it->a_stride = ROWS;
  it->a_group = ROWS * depth;
}

/* With `a` transposed, m is at most BLOCK_ROWS. */
FUSED static void multiply(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                           float *c) {
  _Alignas(PX_CACHE_LINE) float right[DEPTH * PANEL], left[BLOCK_ROWS * BLOCK_DEPTH];
  const int64_t most = a.transposed ? BLOCK_DEPTH : DEPTH,
                depth = PX_CEIL_DIV(k, PX_CEIL_DIV(k, most));
  for (int64_t first = 0; first < k; first += depth) {
    panel it = {.a = px_operand_at(a, 0, first),
                .b = right,
                .a_stride = a.stride,
                .c_stride = n,
                .a_group = ROWS * (a.transposed ? 1 : a.stride),
                .depth = PX_MIN(k - first, depth),
                .adds = adds || first};
    if (a.transposed && n > MOST_COLUMNS_UNPACKED) pack_left(&it, m, left);
    for (int64_t column = 0; column < n; column += PANEL) {
      it.c = c + column;
      it.width = PX_MIN(n - column, PANEL);
      (b.transposed ? pack_transposed : pack)(px_operand_at(b, first, column), b.stride, it.depth,
                                              it.width, right);
      (a.transposed ? multiply_transposed : multiply_plain)(&it, m);
    }
  }
}

FUSED PX_INLINE void add_lines(int64_t n, int64_t depth, const float *a, px_operand b, bool adds,
                               float *c) {
  __m256 factors[LINES];
  for (int64_t k = 0; k < depth; k++) factors[k] = _mm256_set1_ps(a[k]);
  for (int64_t column = 0; column < n; column += LANES) {
    __m256 sum = adds ? _mm256_loadu_ps(c + column) : _mm256_setzero_ps();
    for (int64_t k = 0; k < depth; k++)
      sum = _mm256_fmadd_ps(factors[k], _mm256_loadu_ps(b.data + k * b.stride + column), sum);
    _mm256_storeu_ps(c + column, sum);
  }
}

/* One row reads each weight once, so packing would cost more than the product. */
FUSED static void multiply_one_row(int64_t n, int64_t k, const float *a, px_operand b, bool adds,
                                   float *c) {
  int64_t done = 0;
  for (; done + LINES <= k; done += LINES, b.data += LINES * b.stride)
    add_lines(n, LINES, a + done, b, adds || done, c);
  for (; done < k; done++, b.data += b.stride) add_lines(n, 1, a + done, b, adds || done, c);
}

bool px_gemm_avx2(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                  float *c) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return false;
  if (px_is_row_product(m, n, a, b))
    multiply_one_row(n, k, a.data, b, adds, c);
  else if (!a.transposed)
    multiply(m, n, k, a, b, adds, c);
  else if (n == 1) /* one column would fill one lane; its transpose is the same memory */
    multiply(1, m, k, (px_operand){b.data, b.stride, !b.transposed},
             (px_operand){a.data, a.stride, false}, adds, c);
  else
    for (int64_t row = 0; row < m; row += BLOCK_ROWS)
      multiply(PX_MIN(m - row, BLOCK_ROWS), n, k, (px_operand){a.data + row, a.stride, true}, b,
               adds, c + row * n);
  return true;
}
#else
bool px_gemm_avx2(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                  float *c) {
  (void)m, (void)n, (void)k, (void)a, (void)b, (void)adds, (void)c;
  return false;
}
#endif
