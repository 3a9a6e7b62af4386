/* Weights as 16-bit floats. Integer arithmetic alone, so every build gives the same bits, whatever
 * it does with denormals. Saved models depend on px_weights_unpack. */
#pragma once

#include "actors/base/hash.h"
#include "actors/base/simd.h"

#include <string.h>

typedef enum { PX_ROW_F32, PX_ROW_F16, PX_ROW_BF16 } px_row_type;

extern const char *const px_row_type_names[];

/* The 32-bit words that hold a row's weights. An odd count of halves ends with a zero. */
static inline uint32_t px_weight_words(uint32_t type, uint32_t width) {
  return type == PX_ROW_F32 ? width : (width + 1) / 2;
}

PX_INLINE uint32_t px_f16_widen(uint32_t half) {
  const uint32_t size = half & 0x7fffU;
  const uint32_t normal = (size << 13) + ((size >= 0x7c00U ? 224U : 112U) << 23),
                 small = px_bits_of((float)(int32_t)size * 0x1p-24F);
  return (half & 0x8000U) << 16 | (size < 0x400U ? small : normal);
}

/* Adds `noise`, of 16 bits, below the last place and cuts off: 0x8000 rounds to the nearest. */
PX_INLINE uint32_t px_f16_narrow(uint32_t bits, uint32_t noise) {
  const uint32_t size = bits & 0x7fffffffU, exponent = size >> 23;
  const uint32_t normal = (size - (112U << 23) + (noise >> 3)) >> 13,
                 shift = exponent > 112 || exponent < 82 ? 31 : 113 - exponent,
                 small = ((((size & 0x7fffffU) | 0x800000U) >> shift) + (noise >> 3)) >> 13;
  return (bits >> 16 & 0x8000U) | (exponent < 113 ? small : normal < 0x7c00U ? normal : 0x7c00U);
}

PX_INLINE uint32_t px_bf16_narrow(uint32_t bits, uint32_t noise) {
  return ((bits & 0x7f800000U) == 0x7f800000U ? bits | (bits & 0xffffU ? 0x10000U : 0)
                                              : bits + noise) >>
         16;
}

/* `packed` may be unaligned. */
PX_INLINE void px_weights_unpack(uint32_t type, const void *restrict packed, size_t width,
                                 float *restrict weights) {
  if (type == PX_ROW_F32) {
    memcpy(weights, packed, width * sizeof *weights);
    return;
  }
  for (size_t i = 0; i < width; i++) {
    uint16_t half;
    memcpy(&half, (const char *)packed + i * sizeof half, sizeof half);
    const uint32_t bits = type == PX_ROW_F16 ? px_f16_widen(half) : (uint32_t)half << 16;
    memcpy(&weights[i], &bits, sizeof bits);
  }
}

/* With a `seed` of 0 each weight goes to the nearest half. With any other it goes up or down at
 * random, so that on average even the smallest update counts. */
PX_INLINE void px_weights_pack(uint32_t type, const float *restrict weights, size_t width,
                               uint64_t seed, void *restrict packed) {
  if (type == PX_ROW_F32) {
    memcpy(packed, weights, width * sizeof *weights);
    return;
  }
  const uint32_t start = seed ? (uint32_t)seed : 0x80000000U, stride = (uint32_t)(seed >> 32);
  for (size_t i = 0; i < width; i++) {
    const uint32_t noise = (start + (uint32_t)i * stride) >> 16, bits = px_bits_of(weights[i]);
    const uint16_t half =
        (uint16_t)(type == PX_ROW_F16 ? px_f16_narrow(bits, noise) : px_bf16_narrow(bits, noise));
    memcpy((char *)packed + i * sizeof half, &half, sizeof half);
  }
  if (width % 2) memset((char *)packed + width * sizeof(uint16_t), 0, sizeof(uint16_t));
}

/* For an operation with `bf16`: each float goes to the nearest half, and nothing is padded. */
PX_INLINE void px_bf16_pack(const float *restrict values, size_t count, char *restrict packed) {
  for (size_t i = 0; i < count; i++) {
    const uint16_t half = (uint16_t)px_bf16_narrow(px_bits_of(values[i]), 0x8000U);
    memcpy(packed + i * sizeof half, &half, sizeof half);
  }
}
