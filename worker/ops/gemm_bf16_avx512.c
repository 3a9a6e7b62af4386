/* The bf16 product on AVX512-BF16: the instructions that gemm_bf16_body.h asks for. */
#include "worker/ops/gemm_bf16.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

enum { LANES = 16 };

typedef __m512 lanes;

TARGET PX_INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1U << count) - 1); }

TARGET PX_INLINE lanes load_lanes(const float *from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

TARGET PX_INLINE void store_lanes(float *to, int64_t count, lanes x) {
  _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

TARGET PX_INLINE lanes broadcast(const float *from) { return _mm512_set1_ps(*from); }

TARGET PX_INLINE lanes every_other(lanes low, lanes high, int first) {
  const __m512i evens =
      _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  return _mm512_permutex2var_ps(low, _mm512_add_epi32(evens, _mm512_set1_epi32(first)), high);
}

TARGET PX_INLINE __m512i round_lanes(lanes x) {
  return _mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(x));
}

TARGET PX_INLINE lanes round_pairs(lanes even, lanes odd) {
  return _mm512_castsi512_ps(
      _mm512_or_si512(round_lanes(even), _mm512_slli_epi32(round_lanes(odd), 16)));
}

TARGET PX_INLINE lanes add_products(lanes sums, lanes a, lanes b) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

#include "worker/ops/gemm_bf16_body.h"

/* PARAMUX_PORTABLE=1 turns it off, through px_cpu_has_avx2. */
px_bf16_kernel *px_bf16_native(void) {
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512vl") && px_cpu_has_avx2()
             ? multiply
             : NULL;
}
#else
px_bf16_kernel *px_bf16_native(void) { return NULL; }
#endif
