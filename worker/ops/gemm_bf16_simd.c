/* The bf16 product on any CPU: plain C for the instructions that gemm_bf16_body.h asks for. */
#include "worker/ops/gemm_bf16.h"
#include "worker/ops/lanes.h"

#define TARGET

enum { LANES = PX_LANES };

typedef px_lanes lanes;
typedef uint32_t words __attribute__((vector_size(sizeof(px_register))));

PX_INLINE lanes load_lanes(const float *from, int64_t count) { return px_lanes_load(from, count); }

PX_INLINE void store_lanes(float *to, int64_t count, lanes x) { px_lanes_store(to, x, count); }

PX_INLINE lanes broadcast(const float *from) {
  lanes x;
  for (int p = 0; p < PX_PARTS; p++) x.parts[p] = (px_register)((words){0} + px_bits_of(*from));
  return x;
}

static lanes every_other(lanes low, lanes high, int first) {
  uint32_t both[2 * LANES], chosen[LANES];
  memcpy(both, &low, sizeof low);
  memcpy(both + LANES, &high, sizeof high);
  for (int i = 0; i < LANES; i++) chosen[i] = both[2 * i + first];
  memcpy(&low, chosen, sizeof low);
  return low;
}

static lanes round_pairs(lanes even, lanes odd) {
  uint32_t low[LANES], high[LANES];
  memcpy(low, &even, sizeof low);
  memcpy(high, &odd, sizeof high);
  for (int i = 0; i < LANES; i++) low[i] = px_bf16_round(low[i]) | px_bf16_round(high[i]) << 16;
  memcpy(&even, low, sizeof low);
  return even;
}

/* Without an FMA instruction: a double holds the product exactly, and has so many more digits than
 * either term that rounding the sum twice does no harm. */
PX_INLINE px_register add_product(px_register sum, px_register a, px_register b) {
#ifdef PX_BUILD_AVX2
  return _mm256_fmadd_ps(a, b, sum);
#else
  typedef double doubles __attribute__((vector_size(2 * sizeof(px_register))));
  const doubles product = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles);
  return __builtin_convertvector(product + __builtin_convertvector(sum, doubles), px_register);
#endif
}

PX_INLINE px_register even_of(px_register pairs) { return (px_register)((words)pairs << 16); }

PX_INLINE px_register odd_of(px_register pairs) {
  return (px_register)((words)pairs & 0xffff0000U);
}

PX_INLINE lanes add_products(lanes sums, lanes a, lanes b) {
  for (int p = 0; p < PX_PARTS; p++) {
    const px_register first = add_product(sums.parts[p], odd_of(a.parts[p]), odd_of(b.parts[p]));
    sums.parts[p] = add_product(first, even_of(a.parts[p]), even_of(b.parts[p]));
  }
  return sums;
}

#include "worker/ops/gemm_bf16_body.h"

const px_bf16_emulation PX_SIMD_NAME(px_bf16_emulated) = {multiply};
