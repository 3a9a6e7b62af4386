/* Kernels picked at run time.
 *
 * A file named *_simd.c is compiled once as portable C and, on x86-64, once more for AVX2. It
 * exports one table of functions under PX_SIMD_NAME(table), and PX_SIMD_PICK(table) is the address
 * of the best build that this CPU runs. */
#pragma once

#include "actors/base/system.h"

/* For the pieces of hot loops. A function that only prefetches needs it: gcc sees no effect in one,
 * and drops the calls that it has not inlined yet. */
#define PX_INLINE static inline __attribute__((always_inline))

#ifdef PX_BUILD_AVX2
#define PX_SIMD_NAME(table) table##_avx2
#else
#define PX_SIMD_NAME(table) table##_portable
#endif

#ifdef __x86_64__
#define PX_SIMD_DECLARE(type, table) extern const type table##_portable, table##_avx2
#define PX_SIMD_PICK(table) (px_cpu_has_avx2() ? &table##_avx2 : &table##_portable)
#else
#define PX_SIMD_DECLARE(type, table) extern const type table##_portable
#define PX_SIMD_PICK(table) (&table##_portable)
#endif
