/* For functions that both the C compiler and nvcc compile, and that a GPU's kernels may call. They
 * keep to what C and C++ have in common. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PX_SHARED static __forceinline__ __host__ __device__
#else
#define PX_SHARED static inline __attribute__((always_inline))
#endif

PX_SHARED uint32_t px_bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
