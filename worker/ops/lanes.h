/* Sixteen floats in registers, for loops that add up short rows. Each lane is rounded as plain C
 * would round it, so all builds give the same bits. */
#pragma once

#include "actors/base/simd.h"

#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { PX_LANES = 16 };

#ifdef __AVX2__
enum { PX_PARTS = 2 };
#else
enum { PX_PARTS = 4 };
#endif

typedef float px_register __attribute__((vector_size(PX_LANES / PX_PARTS * sizeof(float))));

typedef struct {
  px_register parts[PX_PARTS];
} px_lanes;

#ifdef __AVX2__
PX_INLINE __m256i px_lanes_below(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/* The first `count` lanes; the others are zero. */
PX_INLINE px_lanes px_lanes_load(const float *from, int64_t count) {
#ifdef __AVX2__
  if (count >= PX_LANES) return (px_lanes){{_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)}};
  return (px_lanes){{_mm256_maskload_ps(from, px_lanes_below(count)),
                     _mm256_maskload_ps(from + 8, px_lanes_below(count - 8))}};
#else
  px_lanes lanes = {0};
  memcpy(&lanes, from, (size_t)(count < PX_LANES ? count : PX_LANES) * sizeof(float));
  return lanes;
#endif
}

PX_INLINE void px_lanes_store(float *to, px_lanes lanes, int64_t count) {
#ifdef __AVX2__
  if (count >= PX_LANES) {
    _mm256_storeu_ps(to, lanes.parts[0]);
    _mm256_storeu_ps(to + 8, lanes.parts[1]);
    return;
  }
#endif
  const px_lanes spilled = lanes;
  memcpy(to, &spilled, (size_t)(count < PX_LANES ? count : PX_LANES) * sizeof(float));
}

PX_INLINE px_lanes px_lanes_add(px_lanes a, px_lanes b) {
  for (int i = 0; i < PX_PARTS; i++) a.parts[i] += b.parts[i];
  return a;
}

PX_INLINE px_lanes px_lanes_multiply(px_lanes a, px_lanes b) {
  for (int i = 0; i < PX_PARTS; i++) a.parts[i] *= b.parts[i];
  return a;
}

PX_INLINE px_lanes px_lanes_scale(px_lanes a, float factor) {
  for (int i = 0; i < PX_PARTS; i++) a.parts[i] *= factor;
  return a;
}

/* Runs `body(at, count, ...)` over `size` floats in runs of PX_LANES. Full runs are compiled apart,
 * with a constant count. */
#define PX_FOR_LANES(size, body, ...)                                                              \
  do {                                                                                             \
    int64_t px_at = 0;                                                                             \
    for (; px_at + PX_LANES <= (size); px_at += PX_LANES) body(px_at, PX_LANES, __VA_ARGS__);      \
    if (px_at < (size)) body(px_at, (size)-px_at, __VA_ARGS__);                                    \
  } while (0)

/* Adds the upper half of the lanes to the lower, until one is left. */
PX_INLINE double px_lanes_total(px_lanes lanes) {
#ifdef __AVX2__
  const __m256 eight = lanes.parts[0] + lanes.parts[1];
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
#else
  const px_register four = (lanes.parts[0] + lanes.parts[2]) + (lanes.parts[1] + lanes.parts[3]);
#endif
  return (four[0] + four[2]) + (four[1] + four[3]);
}

PX_INLINE double px_sum_of(const float *values, int64_t count) {
  if (count == 1) return *values;
  px_lanes sum = {0};
  for (int64_t at = 0; at < count; at += PX_LANES)
    sum = px_lanes_add(sum, px_lanes_load(values + at, count - at));
  return px_lanes_total(sum);
}
