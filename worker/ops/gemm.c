/* Cuts products into tiles, and makes the one call into the BLAS. */
#include "worker/ops/gemm.h"

#include "actors/base/memory.h"
#include "actors/base/races.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#ifdef PX_USE_CBLAS
#include <cblas.h>
#else
#include <dnnl.h>
#endif

enum { MIN_TILE_ROWS = 32, TILE_ROWS = 128, MIN_TILE_PRODUCTS = 1 << 20 };

/* Every tile packs the whole right-hand matrix again, so tiles are large: at least two where the
 * work is worth sharing, then one for each TILE_ROWS. */
int64_t px_product_tile(const px_kernel_args *args, int64_t depth) {
  const int64_t rows = px_rows(args->out),
                worth = rows * px_width(args->out) * depth / MIN_TILE_PRODUCTS;
  const int64_t wanted = PX_MAX(PX_CEIL_DIV(rows, TILE_ROWS), 2),
                n_tiles = PX_MAX(PX_MIN(wanted, worth), 1);
  return args->out->shape.rank > 2
             ? PX_CEIL_DIV(rows, n_tiles)
             : PX_MAX(PX_ROUND_UP(PX_CEIL_DIV(rows, n_tiles), 4), MIN_TILE_ROWS);
}

/* The pool already has a thread for each core, and a library's own threads would change the bits.
 * But the program that has loaded us may use the same runtime, so its setting is put back after
 * each product. The functions are looked up by name, to reach whichever runtime the library
 * brought. */
typedef struct {
  int (*get)(void);
  void (*set)(int);
} thread_setting;

static thread_setting openmp;

static thread_setting find_setting(const char *getter, const char *setter) {
  return (thread_setting){(int (*)(void))dlsym(RTLD_DEFAULT, getter),
                          (void (*)(int))dlsym(RTLD_DEFAULT, setter)};
}

/* Returns the number of threads that was set before. */
static int set_threads(thread_setting setting, int count) {
  const int before = setting.get && setting.set ? setting.get() : count;
  if (before != count) setting.set(count);
  return before;
}

#ifdef PX_USE_CBLAS
/* OpenMP has a setting for each thread, but OpenBLAS one for the whole process. So the first of the
 * products that run at once lowers it, and the last puts it back. */
static thread_setting openblas;

static void count_products(int change) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static int n_running, threads_before;
  pthread_mutex_lock(&lock);
  if (!n_running) threads_before = set_threads(openblas, 1);
  if (!(n_running += change)) set_threads(openblas, threads_before);
  pthread_mutex_unlock(&lock);
}
#endif

static void find_settings(void) {
  openmp = find_setting("omp_get_max_threads", "omp_set_num_threads");
#ifdef PX_USE_CBLAS
  openblas = find_setting("openblas_get_num_threads", "openblas_set_num_threads");
#endif
}

static px_status multiply(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, float kept,
                          float *c) {
#ifdef PX_USE_CBLAS
  count_products(1);
  cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, a.data,
              (int)a.stride, b.data, (int)b.stride, kept, c, (int)n);
  count_products(-1);
  return PX_OK;
#else
  const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n,
                                          k, 1, a.data, a.stride, b.data, b.stride, kept, c, n);
  return status == dnnl_success ? PX_OK : status == dnnl_out_of_memory ? PX_NO_MEMORY : PX_INTERNAL;
#endif
}

px_status px_gemm_by_library(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                             float *c) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_settings);
  const int threads_before = set_threads(openmp, 1);
  const px_status status = multiply(m, n, k, a, b, adds, c);
  set_threads(openmp, threads_before);
  return status;
}

/* ThreadSanitizer instruments neither the kernels nor the libraries. */
static void note_operand(px_operand x, int64_t rows, int64_t columns) {
  for (int64_t line = 0; line < (x.transposed ? columns : rows); line++)
    PX_NOTE_READ(x.data + line * x.stride,
                 (size_t)(x.transposed ? rows : columns) * sizeof *x.data);
}

px_status px_gemm_onto(int64_t m, int64_t n, int64_t k, px_operand a, px_operand b, bool adds,
                       float *c) {
  if (k == 0 && !adds) memset(c, 0, (size_t)(m * n) * sizeof *c);
  if (k == 0 || m == 0 || n == 0) return PX_OK;
  note_operand(a, m, k);
  note_operand(b, k, n);
  PX_NOTE_WRITE(c, (size_t)(m * n) * sizeof *c);
#ifndef PX_USE_CBLAS
  if (!px_is_row_product(m, n, a, b) && px_gemm_avx512(m, n, k, a, b, adds, c)) return PX_OK;
  if (px_gemm_avx2(m, n, k, a, b, adds, c)) return PX_OK;
#endif
  return px_gemm_by_library(m, n, k, a, b, adds, c);
}
