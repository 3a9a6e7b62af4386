/* Tiles, and the one call into the BLAS. */
#include "worker/ops/gemm.h"

#include "actors/base/memory.h"

#include <dlfcn.h>
#include <string.h>

#ifdef PX_USE_CBLAS
#include <cblas.h>
#else
#include <dnnl.h>
#endif

enum { MIN_TILE_ROWS = 32, TILE_ROWS = 128, MIN_TILE_PRODUCTS = 1 << 20 };

/* Every tile packs the whole right-hand matrix again, so tiles are large: at least two where the
 * work is worth sharing, then one for each TILE_ROWS. */
int64_t px_product_tile(const px_call *call, int64_t depth) {
  const int64_t rows = px_rows(call->out),
                worth = rows * px_width(call->out) * depth / MIN_TILE_PRODUCTS;
  const int64_t wanted = PX_MAX(PX_CEIL_DIV(rows, TILE_ROWS), 2),
                n_tiles = PX_MAX(PX_MIN(wanted, worth), 1);
  return call->out->shape.rank > 2
             ? PX_CEIL_DIV(rows, n_tiles)
             : PX_MAX(PX_ROUND_UP(PX_CEIL_DIV(rows, n_tiles), 4), MIN_TILE_ROWS);
}

/* The pool already has a thread for each core, and a library's own threads would change the bits.
 * The setters are looked up by name, to reach whichever runtime the library was linked with. */
static void hold_to_one_thread(void) {
  static const char *const setters[] = {"omp_set_num_threads", "openblas_set_num_threads"};
  static _Thread_local bool held;
  for (size_t i = 0; !held && i < sizeof setters / sizeof setters[0]; i++) {
    void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, setters[i]);
    if (set_threads) set_threads(1);
  }
  held = true;
}

px_status px_gemm_by_library(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                             float *c) {
  const float kept = adds;
  hold_to_one_thread();
#ifdef PX_USE_CBLAS
  cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, a.data,
              (int)a.stride, b.data, (int)b.stride, kept, c, (int)n);
  return PX_OK;
#else
  const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n,
                                          k, 1, a.data, a.stride, b.data, b.stride, kept, c, n);
  return status == dnnl_success ? PX_OK : status == dnnl_out_of_memory ? PX_NO_MEMORY : PX_INTERNAL;
#endif
}

px_status px_gemm_onto(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                       float *c) {
  if (k == 0 && !adds) memset(c, 0, (size_t)(m * n) * sizeof *c);
  if (k == 0 || m == 0 || n == 0) return PX_OK;
#ifndef PX_USE_CBLAS
  if (px_gemm_avx512(m, n, k, a, b, adds, c)) return PX_OK;
#endif
  return px_gemm_by_library(m, n, k, a, b, adds, c);
}
