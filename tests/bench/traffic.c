/* Clients that do nothing but push and pull through libparamux, on the server at $PARAMUX_SERVER.
 * $PARAMUX_CONNECTION may hold options for px_connect. Prints its figures as JSON.
 *
 * Usage: paramux-bench-traffic rows TABLE_ROWS ROWS CLIENTS   rows a second, each pushed and pulled
 *        paramux-bench-traffic dense MEGABYTES                bytes a second, in both directions
 *        paramux-bench-traffic latency MEGABYTES              small pulls beside that much of those
 */
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/api/paramux.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
  ROW_WIDTH = 16,
  DENSE_WIDTH = 4096,
  FILL_ROWS = 10000,
  SMALL_ROWS = 100,
  SMALL_TABLE_ROWS = 1000000,
  MAX_SAMPLES = 1 << 16
};
static const int64_t trial_ns = 1500000000;

typedef struct {
  px_connection *connection;
  px_embedding *table;
  uint64_t table_rows; /* to draw keys from; 0 if they are always the first n_rows */
  uint64_t seed, n_drawn;
  size_t n_rows;
  uint64_t *keys, *next_keys;
  float *gradients, *rows;
  px_thread thread;
  atomic_bool stopping;
  double rounds_per_second;
} client;

static void must(bool worked) {
  if (worked) return;
  fprintf(stderr, "paramux-bench-traffic: %s\n", px_last_error());
  exit(1);
}

static void *allocate(size_t size) {
  void *block = px_pages_map(size, true);
  must(block);
  return block;
}

static void open_client(client *self, uint64_t table_rows, size_t n_rows, uint64_t seed) {
  const uint32_t width = table_rows ? ROW_WIDTH : DENSE_WIDTH;
  *self = (client){.table_rows = table_rows,
                   .seed = seed,
                   .n_rows = n_rows,
                   .keys = allocate(n_rows * sizeof(uint64_t)),
                   .next_keys = allocate(n_rows * sizeof(uint64_t)),
                   .gradients = allocate(n_rows * width * sizeof(float)),
                   .rows = allocate(n_rows * width * sizeof(float))};
  for (size_t i = 0; i < n_rows; i++) self->next_keys[i] = i;
  for (size_t i = 0; i < n_rows * width; i++) self->gradients[i] = px_random_signed(px_mix(i));
  must(px_connect(getenv("PARAMUX_SERVER"), getenv("PARAMUX_CONNECTION"), &self->connection) ==
           PX_DONE &&
       px_embedding_open(self->connection, table_rows ? "rows" : "dense", width,
                         table_rows ? "optimizer=adagrad" : "optimizer=sgd",
                         &self->table) == PX_DONE);
}

static void close_client(client *self) { must(px_disconnect(&self->connection) == PX_DONE); }

static void fill(uint64_t table_rows) {
  client self;
  open_client(&self, table_rows, FILL_ROWS, 0);
  for (uint64_t first = 0; first < table_rows; first += FILL_ROWS) {
    for (size_t i = 0; i < FILL_ROWS; i++) self.keys[i] = first + i;
    must(px_embedding_set(self.table, FILL_ROWS, self.keys, self.gradients, NULL) == PX_DONE);
  }
  close_client(&self);
}

static void draw_keys(client *self) {
  memcpy(self->keys, self->next_keys, self->n_rows * sizeof(uint64_t));
  for (size_t i = 0; self->table_rows && i < self->n_rows; i++)
    self->next_keys[i] = px_random_below(px_random(self->seed, self->n_drawn++), self->table_rows);
}

/* Pushes to the rows that it pulled last, and pulls others. */
static void exchange(client *self) {
  draw_keys(self);
  must(px_embedding_push_pull(self->table, self->n_rows, self->keys, self->gradients, 0.01F, 1,
                              self->n_rows, self->next_keys, self->rows, 0, NULL) == PX_DONE);
}

static void *keep_exchanging(void *argument) {
  client *self = argument;
  const int64_t start_ns = px_now_ns();
  double n_rounds = 0;
  do exchange(self), n_rounds++;
  while (!atomic_load(&self->stopping));
  self->rounds_per_second = 1e9 * n_rounds / (double)(px_now_ns() - start_ns);
  return NULL;
}

static void start_all(client *clients, size_t count) {
  px_error err;
  for (size_t i = 0; i < 2 * count; i++) exchange(&clients[i / 2]); /* to warm up */
  for (size_t i = 0; i < count; i++)
    must(px_thread_start(&clients[i].thread, "client", keep_exchanging, &clients[i], &err) ==
         PX_OK);
}

/* Returns their rows a second. */
static double stop_all(client *clients, size_t count) {
  double rate = 0;
  for (size_t i = 0; i < count; i++) atomic_store(&clients[i].stopping, true);
  for (size_t i = 0; i < count; i++) px_thread_join(&clients[i].thread);
  for (size_t i = 0; i < count; i++) {
    rate += clients[i].rounds_per_second * (double)clients[i].n_rows;
    close_client(&clients[i]);
  }
  return rate;
}

static void pause_ns(int64_t ns) {
  nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
}

static double measure_rate(uint64_t table_rows, size_t n_rows, size_t n_clients) {
  client *clients = allocate(n_clients * sizeof *clients);
  if (table_rows) fill(table_rows);
  for (size_t i = 0; i < n_clients; i++) open_client(&clients[i], table_rows, n_rows, i);
  start_all(clients, n_clients);
  pause_ns(trial_ns);
  return stop_all(clients, n_clients);
}

static int rising(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints the 99th percentile in ms, of pulls that come a millisecond apart. */
static void measure_latency(size_t bulk_rows) {
  enum { GAP_NS = 1000000 };
  static double samples_ms[MAX_SAMPLES];
  client small, bulk;
  fill(SMALL_TABLE_ROWS);
  open_client(&small, SMALL_TABLE_ROWS, SMALL_ROWS, 0);
  if (bulk_rows) open_client(&bulk, 0, bulk_rows, 0);
  start_all(&bulk, bulk_rows > 0);
  size_t count = 0;
  for (const int64_t end_ns = px_now_ns() + trial_ns; px_now_ns() < end_ns; count++) {
    draw_keys(&small);
    const int64_t start_ns = px_now_ns();
    must(px_embedding_pull(small.table, SMALL_ROWS, small.keys, small.rows, 0, NULL) == PX_DONE);
    samples_ms[count] = (double)(px_now_ns() - start_ns) / 1e6;
    pause_ns(GAP_NS);
  }
  stop_all(&bulk, bulk_rows > 0);
  close_client(&small);
  qsort(samples_ms, count, sizeof *samples_ms, rising);
  printf("{\"figure\": %.3f}\n", samples_ms[count * 99 / 100]);
}

int main(int argc, char **argv) {
  enum { ROW_BYTES = DENSE_WIDTH * sizeof(float) };
  uint64_t numbers[3] = {0};
  for (int i = 2; i < argc && i < 5; i++) numbers[i - 2] = strtoull(argv[i], NULL, 10);
  const size_t dense_rows = (numbers[0] << 20) / ROW_BYTES;
  if (argc == 5 && !strcmp(argv[1], "rows") && numbers[0] && numbers[1] && numbers[2])
    printf("{\"figure\": %.0f}\n", measure_rate(numbers[0], numbers[1], numbers[2]));
  else if (argc == 3 && !strcmp(argv[1], "dense") && dense_rows)
    printf("{\"figure\": %.0f}\n", 2.0 * ROW_BYTES * measure_rate(0, dense_rows, 1));
  else if (argc == 3 && !strcmp(argv[1], "latency"))
    measure_latency(dense_rows);
  else
    return fputs("usage: see the top of tests/bench/traffic.c\n", stderr), 2;
  return 0;
}
