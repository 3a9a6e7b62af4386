#include "actors/kinds/host_source.h"
#include "actors/schedule/compile.h"
#include "actors/set/run.h"
#include "comm/client/exchange.h"
#include "comm/client/state.h"
#include "comm/wire/partition.h"
#include "server/service/server.h"
#include "tests/support/check.h"

#include <math.h>
#include <pthread.h>

SUITE(client);

enum { SERVERS = 3 };

static px_error err;
static px_pool *pool;
static px_io *io;
static px_set *set;
static px_server *servers[SERVERS];
static px_server_address addresses[SERVERS];
static px_client *clients[2];

/* Three servers on loopback: one plain, one encrypted, one that makes the client switch to
 * encryption. */
static void begin(uint32_t n_workers, const px_table_spec *spec) {
  px_key_pair keys;
  OK(px_key_pair_make(&keys, &err));
  OK(px_pool_new(3, 0, &pool, &err));
  OK(px_io_new(&io, &err));
  OK(px_io_allow(io, &keys.public_key, &err));
  for (size_t i = 0; i < SERVERS; i++) {
    addresses[i] =
        (px_server_address){{"tcp://127.0.0.1:0", true}, keys.public_key, .encrypt = i == 1};
    OK(px_server_new(pool, io, NULL, 0, &servers[i], &err));
    OK(px_server_listen(servers[i], &addresses[i].endpoint,
                        &(px_credentials){.encrypt = i > 0, .own = keys}, &err));
  }
  for (uint32_t rank = 0; rank < n_workers; rank++) {
    OK(px_client_connect(
        io, &(px_client_config){addresses, SERVERS, keys, 1, rank, n_workers, .timeout_ms = 60000},
        &clients[rank], &err));
    OK(px_open_tables(clients[rank], &(px_opening){.spec = *spec}, 1, &err));
  }
}

static void end(void) {
  px_pool_stop(pool);
  px_io_free(&io);
  for (size_t i = 0; i < PX_COUNT(clients); i++) px_client_free(&clients[i]);
  for (size_t i = 0; i < SERVERS; i++) px_server_free(&servers[i]);
  px_set_free(&set);
  px_pool_free(&pool);
}

static px_status run_one(px_transfer transfer) {
  return px_request_run(clients[0], &(px_request_spec){.transfers = &transfer, .n_transfers = 1},
                        &err);
}

enum { WIDTH = 1000, BLOCKS = 4000, FLOATS = WIDTH * BLOCKS }; /* two chunks for each server */

static px_status compare_page(void *context, size_t n_rows, const void *keys, const void *rows,
                              px_error *failure) {
  (void)keys;
  const float **expected = context;
  if (!same_bits(*expected, rows, n_rows * sizeof(float[WIDTH])))
    return PX_FAIL(failure, PX_INTERNAL, "other rows");
  *expected += n_rows * WIDTH;
  return PX_OK;
}

Test(client, a_step_larger_than_a_message_is_applied_whole_and_seen_by_its_pull_and_a_scan) {
  const px_table_spec spec = {.width = WIDTH};
  begin(2, &spec);
  uint64_t *keys = must_alloc(BLOCKS, sizeof *keys);
  float *values = must_alloc(FLOATS, sizeof *values), *pulled = must_alloc(FLOATS, sizeof *pulled);
  for (uint64_t i = 0; i < BLOCKS; i++) keys[i] = px_block_key(i, BLOCKS);
  for (size_t i = 0; i < FLOATS; i++) values[i] = (float)i;
  OK(run_one((px_transfer){{.op = PX_OP_SET}, WIDTH, BLOCKS, keys, .values = values}));

  /* The pull comes first in the request, and must still see the push. */
  const px_transfer transfers[] = {
      {{.op = PX_OP_PULL}, WIDTH, BLOCKS, keys, .pulled = pulled},
      {{.op = PX_OP_PUSH, .rate = 3}, WIDTH, BLOCKS, keys, .values = values}};
  px_request *requests[2];
  for (size_t rank = 0; rank < 2; rank++)
    OK(px_request_start(clients[rank],
                        &(px_request_spec){transfers, 2, true, rank ? 3 : 1, .lend = true},
                        &requests[rank], &err));
  for (size_t rank = 0; rank < 2; rank++) {
    memset(pulled, 0, FLOATS * sizeof *pulled);
    OK(px_request_wait(requests[rank], &err));
    OK(px_request_finish(&requests[rank], transfers, 2, &err));
    size_t n_wrong = 0;
    for (size_t i = 0; i < FLOATS; i++)
      n_wrong += pulled[i] != -values[i] / 2; /* v - 3 (v + v) / 4 */
    cr_assert_eq(n_wrong, 0);
  }
  const float *next = pulled;
  OK(px_scan_table(clients[1], (px_scan){&spec, 0, PX_PARTITIONS, 0, NULL}, compare_page, &next,
                   &err));
  cr_assert_eq(next, pulled + FLOATS);
  end();
  free(keys);
  free(values);
  free(pulled);
}

Test(client, a_nan_gradient_fails_the_step_before_any_of_it_reaches_a_weight) {
  begin(1, &(px_table_spec){.width = 1});
  uint64_t keys[6];
  float weights[6], gradient[6] = {1, 1, 1, 1, 1, 1};
  for (uint64_t i = 0; i < 6; i++) keys[i] = px_block_key(i, 6);
  const px_tensor stored = {px_matrix(PX_F32, 6, 1), weights}, input = {stored.shape, gradient};
  const px_table_io binding = {"weights", 0, 1, 6, .stored = &stored, .stored_keys = keys};
  px_node *source = NULL;
  px_exchange exchange;
  px_results results = {0};
  OK(px_set_new(pool, NULL, &set, &err));
  OK(px_host_source_add(set, &input.shape, 1, &source, &err));
  OK(px_exchange_add(set, (px_exchange_spec){clients[0], &binding, 1, .training = true}, &exchange,
                     &err));
  OK(px_exchange_add_push(&exchange, &(px_port){source, 0}, (px_port){source, 0}, &err));
  OK(px_set_compile(set, NULL, &err));
  OK(px_host_source_push(source, &input, &err));
  OK(px_set_run(set, (px_loop){0, 1, 60000}, &results, &err));
  gradient[5] = NAN; /* in the last server's share */
  OK(px_host_source_push(source, &input, &err));
  FAILS(px_set_run(set, (px_loop){1, 1, 60000}, &results, &err), PX_NUMERIC,
        "step 2: the gradient of the weights");
  float after[6];
  OK(run_one((px_transfer){{.op = PX_OP_PULL}, 1, 6, keys, .pulled = after}));
  for (size_t i = 0; i < 6; i++) cr_assert_eq(after[i], -1);
  end();
  px_results_free(&results);
}

Test(client, a_worker_that_fails_ends_the_wait_of_the_others_with_its_reason) {
  begin(2, &(px_table_spec){.width = 1});
  px_request *request = NULL;
  OK(px_request_start(clients[0], &(px_request_spec){.is_step = true}, &request, &err));
  px_client_leave(clients[1], &(px_error){PX_INVALID, "row 7 is bad"});
  FAILS(px_request_wait(request, &err), PX_ABORTED, "worker 1 stopped: row 7 is bad");
  end();
}

static void *free_when_awaited(void *request) {
  for (bool awaited = false; !awaited; sched_yield()) {
    px_lock(&clients[0]->monitor);
    awaited = clients[0]->credit_waiters || clients[0]->n_blocked;
    px_unlock(&clients[0]->monitor);
  }
  px_request_free(request);
  return NULL;
}

/* Leaves no credit, as a thread does that is slow to finish its request while others go on. */
static pthread_t hold_window(px_request **held) {
  OK(px_request_start(clients[0], &(px_request_spec){0}, held, &err));
  OK(px_request_wait(*held, &err));
  for (size_t i = 1; i < PX_CREDITS; i++)
    OK(px_request_run(clients[0], &(px_request_spec){0}, &err));
  pthread_t thread;
  cr_assert_eq(pthread_create(&thread, NULL, free_when_awaited, held), 0);
  return thread;
}

Test(client, those_that_share_a_client_wait_for_a_credit_that_another_holds) {
  begin(1, &(px_table_spec){.width = 1});
  const uint64_t key = px_block_key(0, 1);
  px_request *held = NULL;
  pthread_t holder = hold_window(&held);
  OK(run_one((px_transfer){{.op = PX_OP_SET}, 1, 1, &key, .values = &(float){7}}));
  pthread_join(holder, NULL);

  float weight = 0;
  const px_tensor stored = {px_matrix(PX_F32, 1, 1), &weight};
  const px_table_io binding = {"weights", 0, 1, 1, .stored = &stored, .stored_keys = &key};
  px_exchange exchange;
  px_results results = {0};
  OK(px_set_new(pool, NULL, &set, &err));
  OK(px_exchange_add(set, (px_exchange_spec){clients[0], &binding, .n_tables = 1}, &exchange,
                     &err));
  OK(px_set_compile(set, NULL, &err));
  holder = hold_window(&held);
  OK(px_set_run(set, (px_loop){0, 1, 60000}, &results, &err));
  pthread_join(holder, NULL);
  cr_assert_eq(weight, 7);
  end();
  px_results_free(&results);
}

Test(client, credits_bound_the_requests_in_flight) {
  begin(2, &(px_table_spec){.width = 1});
  px_request *requests[PX_CREDITS + 1];
  for (uint64_t step = 0; step < PX_CREDITS; step++)
    OK(px_request_start(clients[0], &(px_request_spec){.is_step = true}, &requests[step], &err));
  FAILS(px_request_new(clients[0], PX_TO_WHOLE_COPIES, &requests[PX_CREDITS], &err), PX_FULL,
        "in flight");
  for (uint64_t step = 0; step < PX_CREDITS; step++) {
    OK(px_request_run(clients[1], &(px_request_spec){.is_step = true}, &err));
    OK(px_request_wait(requests[step], &err));
    px_request_free(&requests[step]);
  }
  OK(px_request_new(clients[0], PX_TO_WHOLE_COPIES, &requests[0], &err));
  end();
}

Test(client, workers_share_only_the_pulls_that_are_alike) {
  begin(2, &(px_table_spec){.width = 1, .random_width = 1, .random_limit = 1});
  const uint64_t keys[] = {px_block_key(0, 64), px_block_key(1, 64), px_block_key(2, 64)};
  float alone[3], rows[2][3];
  OK(run_one((px_transfer){{.op = PX_OP_PULL}, 1, 3, keys, .pulled = alone}));
  const px_transfer pulls[2][3] = {
      {{{.op = PX_OP_PULL}, 1, 1, &keys[0], .pulled = &rows[0][0]},
       {{.op = PX_OP_PULL}, 1, 1, &keys[1], .pulled = &rows[0][1]},
       {{.op = PX_OP_PULL, .zeros = true}, 1, 1, &keys[2], .pulled = &rows[0][2]}},
      {{{.op = PX_OP_PULL}, 1, 1, &keys[1], .pulled = &rows[1][1]},
       {{.op = PX_OP_PULL}, 1, 1, &keys[2], .pulled = &rows[1][2]},
       {{.op = PX_OP_PULL}, 1, 1, &keys[0], .pulled = &rows[1][0]}}};
  px_request *request = NULL;
  OK(px_request_start(clients[0], &(px_request_spec){pulls[0], 3, .is_step = true}, &request,
                      &err));
  OK(px_request_run(clients[1], &(px_request_spec){pulls[1], 3, .is_step = true}, &err));
  OK(px_request_wait(request, &err));
  OK(px_request_finish(&request, pulls[0], 3, &err));
  cr_assert(same_bits(rows[1], alone, sizeof alone) && same_bits(rows[0], alone, sizeof(float[2])));
  cr_assert(rows[0][2] == 0 && alone[2] != 0);
  end();
}

Test(client, a_push_sees_the_rows_that_came_and_went_since_its_pull) {
  begin(1, &(px_table_spec){.width = 1});
  const uint64_t keys[] = {px_block_key(0, 64), px_block_key(1, 64), px_block_key(2, 64)};
  const float values[] = {10, 20, 30}, ones[] = {1, 1};
  float rows[3];
  const px_transfer pull = {{.op = PX_OP_PULL}, 1, 2, keys, .pulled = rows},
                    push = {{.op = PX_OP_PUSH, .rate = 1}, 1, 2, keys, .values = ones};
  OK(run_one((px_transfer){{.op = PX_OP_SET}, 1, 1, keys, .values = values}));
  OK(run_one(pull));
  OK(run_one((px_transfer){{.op = PX_OP_SET}, 1, 1, keys + 1, .values = values + 1}));
  OK(px_request_run(clients[0], &(px_request_spec){&push, 1, .is_step = true}, &err));
  OK(run_one(pull));
  cr_assert(rows[0] == 9 && rows[1] == 19);

  /* The third key takes over the memory of the first. */
  OK(run_one((px_transfer){{.op = PX_OP_SET, .removed = true}, 0, 1, keys, .values = values}));
  OK(run_one((px_transfer){{.op = PX_OP_SET}, 1, 1, keys + 2, .values = values + 2}));
  OK(px_request_run(clients[0], &(px_request_spec){&push, 1, .is_step = true}, &err));
  OK(run_one((px_transfer){{.op = PX_OP_PULL}, 1, 3, keys, .pulled = rows}));
  cr_assert(rows[0] == -1 && rows[1] == 18 && rows[2] == 30);
  end();
}

/* Answers the hello, and then holds up its I/O thread until the lock is free. */
static void greet_and_stall(void *lock, px_packet *packet, const px_error *malformed) {
  if (!malformed && packet->header.type == PX_MSG_HELLO) {
    packet->header = (px_header){PX_MSG_REPLY, .version = PX_WIRE_VERSION, .credits = PX_CREDITS};
    px_io_send(&packet);
    return;
  }
  pthread_mutex_lock(lock);
  pthread_mutex_unlock(lock);
  px_packet_free(&packet);
}

Test(client, lent_bytes_come_back_from_a_server_that_has_stopped_reading) {
  enum { CHUNK_BYTES = 32768 }; /* so that all the chunks are more than the queues take */
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  px_io *far = NULL;
  px_key_pair keys;
  OK(px_key_pair_make(&keys, &err));
  px_server_address address = {{"tcp://127.0.0.1:0", true}, .key = keys.public_key};
  OK(px_io_new(&io, &err));
  OK(px_io_new(&far, &err));
  OK(px_io_allow(far, &keys.public_key, &err));
  OK(px_io_listen(far, &address.endpoint, &(px_credentials){.own = keys},
                  (px_sink){greet_and_stall, .context = &lock}, &err));
  OK(px_client_connect(io, &(px_client_config){&address, 1, keys, 1, 0, 1, .timeout_ms = 60000},
                       &clients[0], &err));
  pthread_mutex_lock(&lock);
  char *bytes = must_alloc(CHUNK_BYTES, 1);
  px_request *request = NULL;
  OK(px_request_new(clients[0], PX_TO_WHOLE_COPIES, &request, &err));
  for (size_t i = 0; i < PX_MAX_CHUNKS; i++) {
    px_packet *packet = NULL;
    OK(px_request_packet(request, 0, PX_MSG_REQUEST, &packet, &err));
    OK(px_request_lend(request, packet, bytes, CHUNK_BYTES, &err));
    px_request_send(request, 0, &packet);
  }
  cr_assert_eq(px_request_poll(request, PX_REQUEST_RELEASED, NULL, NULL, &err), PX_PENDING);
  px_client_abort(clients[0], &(px_error){PX_ABORTED, "given up"});
  px_request_reclaim(request);
  free(bytes);
  pthread_mutex_unlock(&lock);
  px_io_free(&far);
  end();
}
