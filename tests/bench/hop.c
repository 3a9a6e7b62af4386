/* The cost of passing control from one actor to the next, beside a czmq zactor's pipe. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/schedule/compile.h"
#include "actors/set/run.h"

#include <czmq.h>

enum { CHAIN = 200, STEPS = 20000, ROUND_TRIPS = 20000, TURNS = 5 };

static px_status count_firing(px_node *node, px_error *err) {
  (void)err;
  ++*(uint64_t *)node->state;
  return PX_OK;
}

static px_status run_chain(px_set *set, unsigned skipped, double *hop_ns, px_error *err) {
  static const px_kind kind = {.name = "link", .fire = count_firing};
  px_node *last = NULL;
  for (int i = 0; i < CHAIN; i++) {
    const px_node *before = last;
    PX_TRY(px_set_add(set, (px_node_spec){&kind, "link", 0, 0, sizeof(uint64_t)}, &last, err));
    if (before) PX_TRY(px_set_order(before, last, err));
  }
  PX_TRY(px_set_compile(set, &(px_compile_options){.skipped = skipped}, err));
  px_results results = {0};
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_set_run(set, (px_loop){0, STEPS, 60000}, &results, err));
  *hop_ns = (double)(px_now_ns() - start_ns) / (double)(*(uint64_t *)last->state * set->n_nodes);
  px_results_free(&results);
  return PX_OK;
}

static double time_chain(unsigned skipped) {
  px_error err;
  px_pool *pool = NULL;
  px_set *set = NULL;
  double hop_ns = 0;
  if (px_pool_new(1, 0, &pool, &err) != PX_OK || px_set_new(pool, NULL, &set, &err) != PX_OK ||
      run_chain(set, skipped, &hop_ns, &err) != PX_OK) {
    fprintf(stderr, "%s\n", err.text);
    exit(1);
  }
  px_pool_stop(pool);
  px_set_free(&set);
  px_pool_free(&pool);
  return hop_ns;
}

static void echo(zsock_t *pipe, void *unused) {
  (void)unused;
  zsock_signal(pipe, 0);
  for (int i = 0; i < ROUND_TRIPS && zsock_wait(pipe) == 0; i++) zsock_signal(pipe, 0);
}

static double time_zactor(void) {
  zactor_t *actor = zactor_new(echo, NULL);
  const int64_t start_ns = px_now_ns();
  for (int i = 0; i < ROUND_TRIPS; i++) {
    zsock_signal(actor, 0);
    zsock_wait(actor);
  }
  const double hop_ns = (double)(px_now_ns() - start_ns) / (2 * ROUND_TRIPS);
  zactor_destroy(&actor);
  return hop_ns;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
  static const char *const names[] = {"czmq zactor pipe (two threads)", "mailbox hop (one thread)",
                                      "fused hop"};
  double times[PX_COUNT(names)][TURNS];
  zsys_handler_set(NULL);
  for (size_t turn = 0; turn < TURNS; turn++) {
    times[0][turn] = time_zactor();
    times[1][turn] = time_chain(PX_PASS_FUSE);
    times[2][turn] = time_chain(0);
  }
  for (size_t i = 0; i < PX_COUNT(names); i++) {
    qsort(times[i], TURNS, sizeof(double), by_value);
    printf("%-32s%9.1f ns (%.1f to %.1f) %7.0fx\n", names[i], times[i][TURNS / 2], times[i][0],
           times[i][TURNS - 1], times[0][TURNS / 2] / times[i][TURNS / 2]);
  }
  return 0;
}
