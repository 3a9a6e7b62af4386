/* The packing, blocking and edges of a bf16 product (gemm_bf16.h), for the instructions and for
 * their emulation alike. It defines `multiply`, a px_bf16_kernel.
 *
 * A pair is the bf16 values of an even k, in the low half of 32 bits, and of the next k. Pairs are
 * stored as floats. The file that includes this one first defines TARGET, the attributes of each
 * function; `lanes`, a vector of LANES floats or pairs; and these:
 *
 *   load_lanes(from, count)        the first `count` lanes, from 0 to LANES, and zeros in the rest
 *   store_lanes(to, count, x)      the first `count` lanes, and no other memory
 *   broadcast(from)                one item in every lane
 *   every_other(low, high, first)  lanes first, first + 2, ... of `low` and then of `high`
 *   round_pairs(even, odd)         the pair of each lane's two floats
 *   add_products(sums, a, b)       each lane's sum, plus the dot product of its two pairs */
#pragma once

#include "actors/base/memory.h"
#include "worker/ops/gemm_bf16.h"

enum {
  ROWS = 6,
  VECTORS = 4,
  PANEL = LANES * VECTORS,
  BLOCK_ROWS = 9 * LANES,
  PAIRS = 8 * LANES,
  DEPTH = 2 * PAIRS
};

/* A block of the left matrix and up to PANEL columns of the right one, packed, for a stretch of k.
 */
typedef struct {
  const float *a, *b;
  float *c;
  int64_t a_row, a_step, c_row; /* in items */
  int64_t n_pairs, width;
  bool adds;
} panel;

/* The items of a line of `length` from `at` on, and zeros past its end. */
TARGET PX_INLINE lanes load_part(const float *line, int64_t at, int64_t length) {
  return at + LANES <= length ? load_lanes(line + at, LANES)
                              : load_lanes(line + PX_MIN(at, length), PX_MAX(length - at, 0));
}

/* The LANES pairs from `k` on, of a line that runs along k. */
TARGET PX_INLINE lanes pairs_along(const float *line, int64_t k, int64_t depth) {
  const lanes low = load_part(line, k, depth), high = load_part(line, k + LANES, depth);
  return round_pairs(every_other(low, high, 0), every_other(low, high, 1));
}

/* Each round rotates the bits of an item's number by one place, so four swap its row and column. */
TARGET PX_INLINE void transpose(lanes square[LANES]) {
  for (int64_t size = 1; size < LANES; size *= 2) {
    lanes next[LANES];
    for (int64_t i = 0; i < LANES / 2; i++) {
      next[i] = every_other(square[2 * i], square[2 * i + 1], 0);
      next[LANES / 2 + i] = every_other(square[2 * i], square[2 * i + 1], 1);
    }
    for (int64_t i = 0; i < LANES; i++) square[i] = next[i];
  }
}

/* from (depth, width) -> to (pairs, to_stride) */
TARGET static void pack_across(const float *from, int64_t stride, int64_t depth, int64_t width,
                               float *to, int64_t to_stride) {
  for (int64_t k = 0; k < depth; k += 2, to += to_stride) {
    const float *even = from + k * stride, *odd = k + 1 < depth ? even + stride : even;
    const int64_t odd_width = k + 1 < depth ? width : 0;
    for (int64_t at = 0; at < width; at += LANES)
      store_lanes(to + at, LANES,
                  round_pairs(load_part(even, at, width), load_part(odd, at, odd_width)));
  }
}

/* from (n_rows, depth) -> to (n_rows, PAIRS) */
TARGET static void pack_along(const float *from, int64_t stride, int64_t depth, int64_t n_rows,
                              float *to) {
  for (int64_t row = 0; row < n_rows; row++)
    for (int64_t k = 0; k < depth; k += LANES + LANES)
      store_lanes(to + row * PAIRS + k / 2, LANES, pairs_along(from + row * stride, k, depth));
}

/* from (width, depth) -> to (pairs, PANEL). Lanes past the width repeat the last column. */
TARGET static void pack_transposed(const float *from, int64_t stride, int64_t depth, int64_t width,
                                   float *to) {
  for (int64_t at = 0; at < width; at += LANES)
    for (int64_t k = 0; k < depth; k += LANES + LANES) {
      lanes square[LANES];
      for (int64_t i = 0; i < LANES; i++)
        square[i] = pairs_along(from + PX_MIN(at + i, width - 1) * stride, k, depth);
      transpose(square);
      for (int64_t i = 0; i < LANES; i++)
        store_lanes(to + (k / 2 + i) * PANEL + at, LANES, square[i]);
    }
}

/* The sums stay in registers, so both counts must be constants. */
TARGET PX_INLINE void multiply_rows(const panel *it, int64_t row, int64_t n_rows,
                                    int64_t n_vectors) {
  const int64_t a_row = it->a_row, a_step = it->a_step, c_row = it->c_row,
                last = it->width - (n_vectors - 1) * LANES;
  const float *a = it->a + row * a_row, *b = it->b;
  float *c = it->c + row * c_row;
  lanes sums[ROWS][VECTORS], weights[VECTORS];
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++)
      sums[r][v] = !it->adds
                       ? broadcast(&(const float){0})
                       : load_lanes(c + r * c_row + v * LANES, v + 1 < n_vectors ? LANES : last);
  for (int64_t pair = it->n_pairs; pair; pair--, a += a_step, b += PANEL) {
    for (int64_t v = 0; v < n_vectors; v++) weights[v] = load_lanes(b + v * LANES, LANES);
    for (int64_t r = 0; r < n_rows; r++)
      for (int64_t v = 0; v < n_vectors; v++)
        sums[r][v] = add_products(sums[r][v], broadcast(a + r * a_row), weights[v]);
  }
  for (int64_t r = 0; r < n_rows; r++)
    for (int64_t v = 0; v < n_vectors; v++)
      store_lanes(c + r * c_row + v * LANES, v + 1 < n_vectors ? LANES : last, sums[r][v]);
}

TARGET PX_INLINE void multiply_block(const panel *it, int64_t m, int64_t n_vectors) {
  for (int64_t row = 0; row + ROWS <= m; row += ROWS) multiply_rows(it, row, ROWS, n_vectors);
  for (int64_t row = m - m % ROWS; row + 2 <= m; row += 2) multiply_rows(it, row, 2, n_vectors);
  if (m % 2) multiply_rows(it, m - 1, 1, n_vectors);
}

TARGET static void multiply_panel(const panel *it, int64_t m) {
  switch (PX_CEIL_DIV(it->width, LANES)) {
  case 1: multiply_block(it, m, 1); break;
  case 2: multiply_block(it, m, 2); break;
  case 3: multiply_block(it, m, 3); break;
  default: multiply_block(it, m, VECTORS);
  }
}

TARGET static void multiply(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, float *c) {
  _Alignas(PX_CACHE_LINE) float left[BLOCK_ROWS * PAIRS], right[PAIRS * PANEL];
  panel it = {left, right, .a_row = a.transposed ? 1 : PAIRS,
              .a_step = a.transposed ? BLOCK_ROWS : 1, .c_row = n};
  for (int64_t row = 0; row < m; row += BLOCK_ROWS)
    for (int64_t first = 0; first < k; first += DEPTH) {
      const int64_t n_rows = PX_MIN(m - row, BLOCK_ROWS), depth = PX_MIN(k - first, DEPTH);
      it.n_pairs = PX_CEIL_DIV(depth, 2);
      it.adds = first > 0;
      if (a.transposed)
        pack_across(px_operand_at(a, row, first), a.stride, depth, n_rows, left, BLOCK_ROWS);
      else
        pack_along(px_operand_at(a, row, first), a.stride, depth, n_rows, left);
      for (int64_t column = 0; column < n; column += PANEL) {
        it.c = c + row * n + column;
        it.width = PX_MIN(n - column, PANEL);
        if (b.transposed)
          pack_transposed(px_operand_at(b, first, column), b.stride, depth, it.width, right);
        else
          pack_across(px_operand_at(b, first, column), b.stride, depth, it.width, right, PANEL);
        multiply_panel(&it, n_rows);
      }
    }
}
