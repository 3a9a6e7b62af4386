/* A row in memory: its weights, the optimizer's arrays, and then a stamp, which is how many steps
 * its table had had when the row was last written. */
#pragma once

#include "actors/base/simd.h"

#include <string.h>

/* Stamps stop at their highest value, and a row with that one always counts as changed. */
static inline uint32_t px_stamp_of(uint64_t n_steps) {
  return n_steps < UINT32_MAX ? (uint32_t)n_steps : UINT32_MAX;
}

PX_INLINE void px_row_stamp(float *row, size_t stride, uint32_t stamp) {
  memcpy(row + stride, &stamp, sizeof stamp);
}

/* Starts loading the first `count` floats of a row, or as many as a prefetch is worth. */
PX_INLINE void px_row_prefetch(const float *row, size_t count) {
  if (!row) return;
  __builtin_prefetch(row);
  if (count > 16) __builtin_prefetch(row + 16);
  if (count > 32) __builtin_prefetch(row + 32);
  if (count <= 48) __builtin_prefetch(row + count - 1);
}
