/* The public library, as a C program uses it. */
#include "actors/base/file.h"
#include "actors/base/system.h"
#include "tests/support/check.h"
#include "worker/api/paramux.h"

SUITE(api);

#define DONE(call) cr_assert((call) == PX_DONE, "%s: %s", #call, px_last_error())
#define REFUSED(call, code, part)                                                                  \
  do {                                                                                             \
    cr_assert((call) == (code), "%s did not fail with %s", #call, #code);                          \
    cr_assert(strstr(px_last_error(), part), "\"%s\" lacks \"%s\"", px_last_error(), part);        \
  } while (0)

#define KEY "key=0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define PLAIN_SGD "optimizer=sgd init=0"

enum { N_KEYS = 50, N_CALLS = 100, N_RANKS = 3 };

typedef struct {
  px_host *hosts[2];
  char servers[128];
  uint64_t keys[N_KEYS];
  float numbers[N_KEYS]; /* 0, 1, 2, ... */
} cluster;

static void start_cluster(cluster *self) {
  for (size_t i = 0; i < 2; i++) DONE(px_host_start(KEY " threads=2", &self->hosts[i]));
  snprintf(self->servers, sizeof self->servers, "%s,%s", px_host_endpoint(self->hosts[0]),
           px_host_endpoint(self->hosts[1]));
  for (size_t i = 0; i < N_KEYS; i++) self->keys[i] = i * 1000, self->numbers[i] = (float)i;
}

static void stop_cluster(cluster *self) {
  for (size_t i = 0; i < 2; i++) px_host_stop(&self->hosts[i]);
}

Test(api, more_calls_than_credits_may_be_kept_freed_or_left) {
  cluster all;
  start_cluster(&all);
  px_connection *connection = NULL;
  px_embedding *table = NULL;
  DONE(px_connect(all.servers, KEY, &connection));
  DONE(px_embedding_open(connection, NULL, 1, PLAIN_SGD, &table));
  static float rows[N_CALLS][N_KEYS];
  px_call *calls[N_CALLS];
  for (size_t i = 0; i < N_CALLS; i++) {
    DONE(px_embedding_push_pull(table, N_KEYS, all.keys, all.numbers, 1, 1, N_KEYS, all.keys,
                                rows[i], 0, &calls[i]));
    if (i % 3 == 1) px_call_free(&calls[i]);
  }
  for (size_t i = 0; i < N_CALLS; i += 3) {
    DONE(px_call_wait(calls[i], -1));
    for (size_t k = 0; k < N_KEYS; k++) cr_assert(rows[i][k] == -(float)((i + 1) * k));
    px_call_free(&calls[i]);
  }
  DONE(px_disconnect(&connection));
  cr_assert(rows[1][1] == 0 && rows[N_CALLS - 3][1] == 0); /* freed while in flight */
  stop_cluster(&all);
}

Test(api, a_large_blocking_call_may_pull_into_the_gradients_that_it_pushes) {
  enum { ROWS = 3000, DIM = 1000, FLOATS = ROWS * DIM }; /* several chunks for each server */
  cluster all;
  start_cluster(&all);
  const char *choices[] = {NULL, px_host_endpoint(all.hosts[0]), all.servers};
  uint64_t *keys = must_alloc(ROWS, sizeof *keys);
  float *values = must_alloc(FLOATS, sizeof *values);
  for (size_t i = 0; i < ROWS; i++) keys[i] = i;
  for (size_t choice = 0; choice < 3; choice++) {
    px_connection *connection = NULL;
    px_embedding *table = NULL;
    DONE(px_connect(choices[choice], KEY, &connection));
    DONE(px_embedding_open(connection, NULL, DIM, PLAIN_SGD, &table));
    for (size_t i = 0; i < FLOATS; i++) values[i] = (float)i;
    DONE(px_embedding_push_pull(table, ROWS, keys, values, 2, 1, ROWS, keys, values, 0, NULL));
    size_t n_wrong = 0;
    for (size_t i = 0; i < FLOATS; i++) n_wrong += values[i] != -2 * (float)i;
    cr_assert_eq(n_wrong, 0);
    DONE(px_disconnect(&connection));
  }
  free(keys);
  free(values);
  stop_cluster(&all);
}

typedef struct {
  const cluster *all;
  unsigned rank;
  px_code code;
  float rows[N_KEYS];
} member;

static void *take_part(void *argument) {
  member *self = argument;
  const cluster *all = self->all;
  char options[160];
  snprintf(options, sizeof options, KEY " group=a\\ b clients=%d rank=%u", N_RANKS, self->rank);
  px_connection *connection = NULL;
  px_embedding *table = NULL;
  px_code code = px_connect(all->servers, options, &connection);
  if (!code) code = px_embedding_open(connection, "shared", 1, PLAIN_SGD, &table);
  for (int step = 0; step < 20 && !code; step++)
    code = px_embedding_push_pull(table, N_KEYS, all->keys, all->numbers, 1, self->rank * 2, N_KEYS,
                                  all->keys, self->rows, 0, NULL);
  self->code = code | px_disconnect(&connection);
  return NULL;
}

Test(api, a_group_steps_together_and_leaves_its_named_table) {
  cluster all;
  start_cluster(&all);
  member members[N_RANKS];
  px_thread threads[N_RANKS] = {0};
  px_error err;
  for (unsigned rank = 0; rank < N_RANKS; rank++) {
    members[rank] = (member){&all, .rank = rank};
    OK(px_thread_start(&threads[rank], "member", take_part, &members[rank], &err));
  }
  for (unsigned rank = 0; rank < N_RANKS; rank++) {
    px_thread_join(&threads[rank]);
    cr_assert(members[rank].code == PX_DONE && members[rank].rows[8] == -20 * 8 * 3 / 6.0F);
  }
  px_connection *connection = NULL;
  px_embedding *table = NULL;
  DONE(px_connect(all.servers, KEY, &connection));
  REFUSED(px_embedding_open(connection, "shared", 2, PLAIN_SGD, &table), PX_BAD_INPUT, "width");
  DONE(px_embedding_open(connection, "shared", 0, NULL, &table));
  uint64_t cursor = 0, keys[7], n_seen = 0;
  do {
    float rows[7];
    size_t n = 0;
    DONE(px_embedding_scan(table, &cursor, 7, keys, rows, &n));
    for (size_t i = 0; i < n; i++, n_seen++) cr_assert(rows[i] == members->rows[keys[i] / 1000]);
  } while (cursor);
  cr_assert(n_seen == N_KEYS);
  DONE(px_embedding_drop(&table));
  REFUSED(px_embedding_open(connection, "shared", 0, NULL, &table), PX_BAD_INPUT, "no table");
  DONE(px_disconnect(&connection));
  stop_cluster(&all);
}

static void *abort_connection(void *connection) { return px_connection_abort(connection), NULL; }

Test(api, a_wait_can_time_out_and_be_aborted) {
  cluster all;
  start_cluster(&all);
  px_connection *connection = NULL;
  px_embedding *table = NULL;
  px_call *call = NULL;
  DONE(px_connect(all.servers, KEY " group=g clients=2", &connection));
  DONE(px_embedding_open(connection, NULL, 1, NULL, &table));
  DONE(px_embedding_push(table, N_KEYS, all.keys, all.numbers, 1, 1, &call));
  cr_assert(px_call_wait(call, 0) == PX_NOT_YET && px_call_wait(call, 5) == PX_NOT_YET);
  px_thread thread = {0};
  px_error err;
  OK(px_thread_start(&thread, "abort", abort_connection, connection, &err));
  REFUSED(px_call_wait(call, -1), PX_UNREACHABLE, "aborted");
  px_thread_join(&thread);
  REFUSED(px_disconnect(&connection), PX_UNREACHABLE, "aborted");
  stop_cluster(&all);
}

Test(api, a_saved_table_replaces_the_rows_of_another) {
  char folder[] = "/tmp/paramux-test-XXXXXX";
  cr_assert(mkdtemp(folder));
  px_connection *connection = NULL;
  px_embedding *from = NULL, *to = NULL;
  DONE(px_connect(NULL, "threads=3", &connection));
  DONE(px_embedding_open(connection, NULL, 2, "optimizer=adam ttl=9", &from));
  DONE(px_embedding_open(connection, NULL, 2, PLAIN_SGD, &to));
  DONE(px_embedding_set(from, 1, (uint64_t[]){5}, (float[]){1, 2}, NULL));
  DONE(px_embedding_set(to, 1, (uint64_t[]){6}, (float[]){3, 4}, NULL));
  DONE(px_embedding_save(from, folder));
  DONE(px_embedding_load(to, folder));
  float rows[4];
  uint64_t count = 0;
  DONE(px_embedding_pull(to, 2, (uint64_t[]){6, 5}, rows, PX_UNKNOWN_AS_ZEROS, NULL));
  DONE(px_embedding_count(to, &count));
  cr_assert(count == 1 && same_bits(rows, (float[]){0, 0, 1, 2}, sizeof rows));
  REFUSED(px_embedding_pull(to, 1, NULL, rows, 0, NULL), PX_BAD_INPUT, "NULL");
  REFUSED(px_embedding_open(connection, NULL, 2, "adam", &to), PX_BAD_INPUT, "NAME=VALUE");
  DONE(px_disconnect(&connection));
  px_error err;
  OK(px_remove_tree(folder, &err));
}

Test(api, an_overflow_that_no_wait_has_returned_fails_the_disconnection) {
  const uint64_t keys[] = {1, 1};
  const float gradients[] = {3e38F, 3e38F};
  for (int waits = 0; waits < 2; waits++) {
    px_connection *connection = NULL;
    px_embedding *table = NULL;
    px_call *call = NULL;
    DONE(px_connect(NULL, NULL, &connection));
    DONE(px_embedding_open(connection, NULL, 1, PLAIN_SGD, &table));
    DONE(px_embedding_push(table, 2, keys, gradients, 1, 1, &call));
    for (int i = 0; i < 2 * waits; i++) REFUSED(px_call_wait(call, -1), PX_BAD_INPUT, "overflowed");
    px_call_free(&call);
    DONE(px_connection_check(connection));
    cr_assert_eq(px_disconnect(&connection), waits ? PX_DONE : PX_BAD_INPUT);
  }
}

Test(api, a_named_table_is_whole_again_once_its_backup_is_loaded) {
  char folder[] = "/tmp/paramux-test-XXXXXX";
  cr_assert(mkdtemp(folder));
  cluster all;
  start_cluster(&all);
  px_connection *connection = NULL;
  px_embedding *table = NULL;
  DONE(px_connect(all.servers, KEY, &connection));
  DONE(px_embedding_open(connection, "t", 1, NULL, &table));
  DONE(px_embedding_set(table, N_KEYS, all.keys, all.numbers, NULL));
  DONE(px_embedding_save(table, folder));
  DONE(px_disconnect(&connection));
  px_host_stop(&all.hosts[0]);
  DONE(px_host_start(KEY, &all.hosts[0]));
  snprintf(all.servers, sizeof all.servers, "%s,%s", px_host_endpoint(all.hosts[0]),
           px_host_endpoint(all.hosts[1]));
  DONE(px_connect(all.servers, KEY, &connection));
  REFUSED(px_embedding_open(connection, "t", 2, NULL, &table), PX_BAD_INPUT, "other settings");
  DONE(px_embedding_open(connection, "t", 1, NULL, &table));
  REFUSED(px_embedding_save(table, folder), PX_FAILED, px_host_endpoint(all.hosts[0]));
  DONE(px_embedding_load(table, folder));
  float rows[N_KEYS];
  DONE(px_embedding_pull(table, N_KEYS, all.keys, rows, 0, NULL));
  cr_assert(same_bits(rows, all.numbers, sizeof rows));
  DONE(px_disconnect(&connection));
  stop_cluster(&all);
  px_error err;
  OK(px_remove_tree(folder, &err));
}

Test(api, unique_keys_keep_their_places) {
  const uint64_t keys[] = {9, 0, 9, UINT64_MAX, 0};
  uint64_t distinct[5];
  int64_t places[5];
  size_t count = 0;
  DONE(px_unique(5, keys, distinct, places, &count));
  cr_assert(count == 3);
  for (size_t i = 0; i < 5; i++) cr_assert(places[i] < 3 && distinct[places[i]] == keys[i]);
  const float gradients[] = {1, 2, 4, 8, 16};
  float sums[] = {9, 9, 9};
  DONE(px_unique_sum(5, places, 1, gradients, 3, sums));
  cr_assert(sums[places[0]] == 5 && sums[places[1]] == 18 && sums[places[3]] == 8);
  REFUSED(px_unique_sum(5, places, 1, gradients, 2, sums), PX_BAD_INPUT, "not below 2");
}

Test(api, a_predictor_reads_rows_from_memory) {
  px_predictor *predictor = NULL;
  const char *run = PX_TESTS_FOLDER "/fixtures/v1-fm-libsvm", *rows = "1 1:1\n0 2:1 3:0.5\n";
  REFUSED(px_predictor_open(run, "data=x", &predictor), PX_BAD_INPUT, "unknown option");
  DONE(px_predictor_open(run, "threads=2", &predictor));
  const double *values = NULL;
  size_t n_rows = 0;
  const uint32_t width = px_predictor_outputs(predictor);
  DONE(px_predictor_run(predictor, rows, strlen(rows), &values, &n_rows));
  cr_assert(n_rows == 2);
  const double second = values[width];
  REFUSED(px_predictor_run(predictor, "1 1:x\n", 6, &values, &n_rows), PX_BAD_INPUT, "the input:1");
  DONE(px_predictor_run(predictor, rows + 6, strlen(rows + 6), &values, &n_rows));
  cr_assert(n_rows == 1 && *values == second && second > 0 && second < 1);
  px_predictor_close(&predictor);
}

Test(api, a_predictor_scores_a_named_row_like_its_text) {
  px_predictor *predictor = NULL;
  const char *text = "town,user_id,size\nsouth,7,12.5\nsouth,7,\n", *names = "size\0town\0user_id",
             *texts = "\0south\0"
                      "7";
  DONE(px_predictor_open(PX_TESTS_FOLDER "/fixtures/v1-deepfm-csv", NULL, &predictor));
  const double *values = NULL;
  size_t n_rows = 0;
  DONE(px_predictor_run(predictor, text, strlen(text), &values, &n_rows));
  const double with_size = values[0], without = values[1];
  cr_assert(n_rows == 2 && with_size != without);
  DONE(px_predictor_run_row(predictor, 3, names, texts, (const double[]){12.5, 1, 1}, &values));
  cr_assert(*values == with_size);
  REFUSED(px_predictor_run_row(predictor, 2, names, texts, NULL, &values), PX_BAD_INPUT, "user_id");
  REFUSED(px_predictor_run_row(predictor, 0, names, texts, NULL, &values), PX_BAD_INPUT,
          "no columns");
  REFUSED(px_predictor_run_row(predictor, 3, names, NULL, NULL, &values), PX_BAD_INPUT, "NULL");
  DONE(px_predictor_run_row(predictor, 3, names, texts, NULL, &values));
  cr_assert(*values == without);
  px_predictor_close(&predictor);
}
