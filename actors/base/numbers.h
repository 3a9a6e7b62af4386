/* Sorting and searching 64-bit integers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* For qsort and bsearch. */
static inline int px_compare_u64(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) -
         (*(const uint64_t *)a < *(const uint64_t *)b);
}

static inline int px_compare_i64(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* How many of the rising numbers are below `bound`. */
static inline size_t px_count_below(const uint64_t *numbers, size_t count, uint64_t bound) {
  size_t low = 0;
  for (size_t high = count; low < high;) {
    const size_t middle = (low + high) / 2;
    if (numbers[middle] < bound)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}
