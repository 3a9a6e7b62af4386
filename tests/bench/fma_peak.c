/* The most floating-point operations a second that the cores of this process can do in f32: each
 * runs multiply-adds on registers alone, at the widest vectors that it has. Prints it as JSON.
 * Usage: paramux-bench-fma-peak [avx512|avx2|portable] */
#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Twelve independent sums keep two units with a latency of up to six cycles busy, and fit in 16
 * registers beside the two operands. */
enum { CHAINS = 12, ROUNDS = 100000, TRIALS = 5 };
static const int64_t trial_ns = 100000000;

/* Defines a function of ROUNDS * CHAINS multiply-adds, which returns how many operations those
 * were. Its volatile variables keep the compiler from working out the sums, or dropping them. */
#define DEFINE_BURST(name, bytes, multiply_add)                                                    \
  static double name(void) {                                                                       \
    typedef float vector __attribute__((vector_size(bytes)));                                      \
    volatile vector kept = (vector){0} + 0.5F;                                                     \
    const vector half = kept;                                                                      \
    vector sums[CHAINS];                                                                           \
    for (int i = 0; i < CHAINS; i++) sums[i] = kept;                                               \
    for (int round = 0; round < ROUNDS; round++) {                                                 \
      _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] =                          \
          multiply_add(sums[i], half, half);                                                       \
    }                                                                                              \
    for (int i = 0; i < CHAINS; i++) kept = sums[i];                                               \
    return 2.0 * ROUNDS * CHAINS * (bytes) / sizeof(float);                                        \
  }

#ifdef __x86_64__
__attribute__((target("avx512f"))) DEFINE_BURST(burst_avx512, 64, _mm512_fmadd_ps)
    __attribute__((target("avx2,fma"))) DEFINE_BURST(burst_avx2, 32, _mm256_fmadd_ps)
#endif
#define MULTIPLY_THEN_ADD(a, b, c) ((a) * (b) + (c))
        DEFINE_BURST(burst_portable, 16, MULTIPLY_THEN_ADD)

            typedef double burst_function(void);

typedef struct {
  burst_function *burst;
  px_thread thread;
  double flops;
} core;

/* The one of that name, or for NULL the widest. Returns NULL if this CPU cannot run it. */
static burst_function *find_burst(const char *name) {
  const struct {
    const char *name;
    burst_function *burst;
    bool runs;
  } kinds[] = {
#ifdef __x86_64__
      {"avx512", burst_avx512, __builtin_cpu_supports("avx512f")},
      {"avx2", burst_avx2, px_cpu_has_avx2()},
#endif
      {"portable", burst_portable, true}};
  for (size_t i = 0; i < PX_COUNT(kinds); i++)
    if (kinds[i].runs && (!name || !strcmp(name, kinds[i].name))) return kinds[i].burst;
  return NULL;
}

static void *keep_bursting(void *argument) {
  core *self = argument;
  const int64_t start_ns = px_now_ns();
  double n_operations = 0;
  while (px_now_ns() - start_ns < trial_ns) n_operations += self->burst();
  self->flops = 1e9 * n_operations / (double)(px_now_ns() - start_ns);
  return NULL;
}

/* All cores run at once, since they may share units and a budget of power. */
static double run_trial(burst_function *burst, int n_cores) {
  static core cores[CPU_SETSIZE];
  px_error err;
  for (int i = 0; i < n_cores; i++) {
    cores[i].burst = burst;
    if (px_thread_start(&cores[i].thread, "burst", keep_bursting, &cores[i], &err) != PX_OK) {
      fprintf(stderr, "paramux-bench-fma-peak: %s\n", err.text);
      exit(1);
    }
  }
  double flops = 0;
  for (int i = 0; i < n_cores; i++) {
    px_thread_join(&cores[i].thread);
    flops += cores[i].flops;
  }
  return flops;
}

int main(int argc, char **argv) {
  burst_function *burst = argc <= 2 ? find_burst(argv[1]) : NULL;
  if (!burst)
    return fputs("usage: paramux-bench-fma-peak [avx512|avx2|portable], if the CPU has it\n",
                 stderr),
           2;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return perror("sched_getaffinity"), 1;
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    const double flops = run_trial(burst, CPU_COUNT(&allowed));
    best = PX_MAX(best, flops);
  }
  printf("{\"figure\": %.0f}\n", best);
  return 0;
}
