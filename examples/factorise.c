/* Matrix factorisation on paramux tables: a rating is the dot product of a user's row and an
 * item's.
 *
 *   cc factorise.c $(pkg-config --cflags --libs paramux) -o factorise
 *   ./factorise [SERVERS]
 *
 * The ratings are drawn from a hidden matrix of rank 4. With no servers it embeds one. */
#include <paramux.h>

#include <stdio.h>
#include <stdlib.h>

enum { USERS = 2000, ITEMS = 500, RANK = 4, DIM = 8, BATCH = 512, STEPS = 1500, REPORT = 250 };

typedef struct {
  uint64_t ids[2][BATCH]; /* users, items */
  float ratings[BATCH];
} batch;

static void check(px_code code) {
  if (code == PX_DONE) return;
  fprintf(stderr, "factorise: %s\n", px_last_error());
  exit(1);
}

static uint64_t scramble(uint64_t x) {
  for (int round = 0; round < 3; round++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15U + 1;
  return x >> 16;
}

static float hidden(uint64_t id, uint64_t i) {
  return (float)(scramble(id * RANK + i) % 2001) / 1000 - 1;
}

static void draw(uint64_t step, batch *out) {
  for (uint64_t row = 0; row < BATCH; row++) {
    const uint64_t dice = scramble(~(step * BATCH + row));
    const uint64_t user = out->ids[0][row] = dice % USERS;
    const uint64_t item = out->ids[1][row] = dice / USERS % ITEMS;
    out->ratings[row] = 0;
    for (uint64_t i = 0; i < RANK; i++)
      out->ratings[row] += hidden(user, i) * hidden(USERS + item, i);
  }
}

int main(int argc, char **argv) {
  static batch now, next;
  static float rows[2][BATCH][DIM], gradients[2][BATCH][DIM];
  px_connection *servers = NULL;
  px_embedding *tables[2];
  check(px_connect(argc > 1 ? argv[1] : NULL, NULL, &servers));
  draw(0, &next);
  for (int t = 0; t < 2; t++) {
    check(px_embedding_open(servers, NULL, DIM, "optimizer=adagrad init=0.1", &tables[t]));
    check(px_embedding_pull(tables[t], BATCH, next.ids[t], rows[t][0], 0, NULL));
  }

  double squares = 0;
  for (uint64_t step = 1; step <= STEPS; step++) {
    now = next;
    draw(step, &next);
    for (int row = 0; row < BATCH; row++) {
      float error = -now.ratings[row];
      for (int i = 0; i < DIM; i++) error += rows[0][row][i] * rows[1][row][i];
      squares += (double)(error * error);
      for (int t = 0; t < 2; t++)
        for (int i = 0; i < DIM; i++) gradients[t][row][i] = error * rows[1 - t][row][i];
    }
    /* Both tables at once. Each push brings back the next batch's rows. */
    px_call *calls[2];
    for (int t = 0; t < 2; t++)
      check(px_embedding_push_pull(tables[t], BATCH, now.ids[t], gradients[t][0], 0.2F, BATCH,
                                   BATCH, next.ids[t], rows[t][0], 0, &calls[t]));
    for (int t = 0; t < 2; t++) {
      check(px_call_wait(calls[t], -1));
      px_call_free(&calls[t]);
    }
    if (step % REPORT) continue;
    printf("step %d: mean squared error %.6f\n", (int)step, squares / (REPORT * BATCH));
    squares = 0;
  }
  check(px_disconnect(&servers));
  return 0;
}
