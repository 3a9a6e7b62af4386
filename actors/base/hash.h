/* Hashes and counter-based random numbers. Saved models depend on every function here: none may
 * change its results. */
#pragma once

#include "actors/base/shared.h"

#include <stddef.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define PX_GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* SplitMix64's finaliser. It is a bijection, so distinct keys stay distinct. */
PX_SHARED uint64_t px_mix(uint64_t x) {
  x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
  return x ^ (x >> 31);
}

/* The inverse of px_mix. */
static inline uint64_t px_unmix(uint64_t x) {
  x = (x ^ (x >> 31) ^ (x >> 62)) * UINT64_C(0x319642b2d24d8ec3);
  x = (x ^ (x >> 27) ^ (x >> 54)) * UINT64_C(0x96de1b173f119089);
  return x ^ (x >> 30) ^ (x >> 60);
}

static inline uint64_t px_hash_bytes(const void *bytes, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

/* The number at `position` of the stream `seed`. It also serves as the seed of a sub-stream. */
static inline uint64_t px_random(uint64_t seed, uint64_t position) {
  return px_mix(px_mix(seed + PX_GOLDEN) + position * PX_GOLDEN);
}

/* In [0, bound), for bounds up to 2^32. */
static inline uint32_t px_random_below(uint64_t random, uint64_t bound) {
  return (uint32_t)(((random >> 32) * bound) >> 32);
}

/* Uniform in [-1, 1), from the top 24 bits. Exact in floating point. */
static inline float px_random_signed(uint64_t random) {
  return (float)((int32_t)(random >> 40) - (1 << 23)) * 0x1p-23F;
}
