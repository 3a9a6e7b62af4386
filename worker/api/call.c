/* Pulls, pushes and sets in flight. Replies wait in their requests, and are copied out on the
 * caller's thread: when it waits, or when a later call needs the credit. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/base/tensor.h"
#include "comm/wire/partition.h"
#include "worker/api/connection.h"

#include <math.h>
#include <unistd.h>

enum { MIN_LENT_FLOATS = 1 << 16 }; /* fewer are copied sooner than a thread wakes */

struct px_call {
  px_connection *connection;
  px_call *next, **link; /* in the connection's list */
  size_t slot;           /* while it has a request */
  px_request *request;
  bool abandoned; /* it is freed when it lands */
  bool overflowed, overflow_told;
  px_transfer pull;
  float *rows;    /* the caller's */
  size_t *places; /* with several servers: where each pulled row belongs among those */
  px_status status;
};

/* A transfer's rows in the order of their servers. All NULL if there is only one. */
typedef struct {
  size_t *places;
  uint64_t *keys;
  float *values;
} sorted_rows;

/* A stable counting sort, so that a repeated key's gradients add up in the caller's order. */
static px_status sort_by_server(px_transfer *transfer, uint32_t n_servers, sorted_rows *out,
                                px_error *err) {
  if (n_servers == 1) return PX_OK;
  const size_t n_rows = transfer->n_rows, width = transfer->width;
  PX_ALLOC(out->places, n_rows, err);
  PX_ALLOC(out->keys, n_rows, err);
  PX_ALLOC(out->values, n_rows * width, err);
  size_t starts[PX_PARTITIONS + 1] = {0};
  for (size_t i = 0; i < n_rows; i++)
    starts[px_server_of_hash(px_mix(transfer->keys[i]), n_servers) + 1]++;
  for (uint32_t server = 0; server < n_servers; server++) starts[server + 1] += starts[server];
  for (size_t i = 0; i < n_rows; i++) {
    const size_t at = starts[px_server_of_hash(px_mix(transfer->keys[i]), n_servers)]++;
    out->places[at] = i;
    out->keys[at] = transfer->keys[i];
    if (transfer->values)
      memcpy(out->values + at * width, transfer->values + i * width, width * sizeof(float));
  }
  transfer->keys = out->keys;
  transfer->values = transfer->pulled = out->values;
  return PX_OK;
}

static void destroy(px_call *call) {
  if ((*call->link = call->next)) call->next->link = call->link;
  if (call->places) free(call->pull.pulled);
  free(call->places);
  free(call);
}

/* Waits for the answer and returns the credit. The call is gone if it was abandoned. */
static px_status land(px_call *call, int64_t until_ms, px_error *err) {
  px_client *client = call->connection->process.client;
  if (!call->request) return call->status == PX_OK ? PX_OK : px_client_check(client, err);
  const px_transfer *pull = &call->pull;
  const bool streams = until_ms == INT64_MAX && !call->abandoned; /* it cannot be left half done */
  if (!streams) PX_TRY(px_request_wait_until(call->request, until_ms, err));
  px_status status = streams
                         ? px_request_await(client, &call->request, pull, err)
                         : px_request_finish(client, &call->request, pull, !call->abandoned, err);
  /* An overflow is this call's failure alone, and not that of whichever makes it land. */
  call->overflowed = status == PX_NUMERIC && !call->request;
  call->connection->n_untold_overflows += call->overflowed;
  call->status = status = call->overflowed ? PX_OK : status;
  if (status != PX_OK) px_client_abort(client, err);
  if (call->request) return status;
  call->connection->flying[call->slot] = NULL;
  for (size_t i = 0; call->places && !call->abandoned && i < pull->n_rows; i++)
    memcpy(call->rows + call->places[i] * pull->width, pull->pulled + i * pull->width,
           pull->width * sizeof(float));
  if (call->abandoned) destroy(call);
  return status;
}

/* Lands a call for the caller who made it. */
static px_status await(px_call *call, int64_t until_ms, px_error *err) {
  PX_TRY(land(call, until_ms, err));
  if (!call->overflowed) return PX_OK;
  call->connection->n_untold_overflows -= !call->overflow_told;
  call->overflow_told = true;
  return px_error_overflow(err);
}

static px_status clear_slot(px_connection *connection, size_t slot, px_error *err) {
  return connection->flying[slot] ? land(connection->flying[slot], INT64_MAX, err) : PX_OK;
}

px_status px_calls_settle(px_connection *connection, px_error *err) {
  PX_TRY(px_check_owner(connection->owner, err));
  for (size_t slot = 0; slot < PX_CREDITS; slot++) PX_TRY(clear_slot(connection, slot, err));
  return PX_OK;
}

void px_calls_abandon(px_connection *connection) {
  for (px_call *call = connection->calls; call; call = call->next) call->abandoned = true;
}

void px_calls_free(px_connection *connection) {
  for (px_call *call = connection->calls, *next; call; call = next) {
    next = call->next;
    destroy(call);
  }
}

/* What a public function asks for. Either half may have no kind of operation. */
typedef struct {
  px_transfer write, pull;
  double weight;
  bool blocks;
} wish;

static px_status check(const px_embedding *table, const wish *asked, px_error *err) {
  const px_transfer *write = &asked->write, *pull = &asked->pull;
  if ((write->n_rows && !(write->keys && write->values)) ||
      (pull->n_rows && !(pull->keys && pull->pulled)))
    return PX_FAIL(err, PX_INVALID, "an array of keys, rows or gradients is NULL");
  if (!(write->op.rate >= 0 && asked->weight >= 0 && isfinite(write->op.rate + asked->weight)))
    return PX_FAIL(
        err, PX_INVALID,
        "the learning rate is %g and the weight %g; both must be finite and not negative",
        (double)write->op.rate, asked->weight);
  const size_t width = table->spec.width;
  if (px_floats_finite(write->values, write->n_rows * width)) return PX_OK;
  size_t row = 0;
  while (px_floats_finite(write->values + row * width, width)) row++;
  return PX_FAIL(err, PX_NUMERIC, "the %s of key %lld is NaN or infinite, so nothing was sent",
                 write->op.op == PX_OP_PUSH ? "gradient" : "row", (long long)write->keys[row]);
}

static px_status send_request(const px_embedding *table, wish *asked, sorted_rows sorted[2],
                              px_call *call, px_error *err) {
  px_connection *connection = table->connection;
  px_client *client = connection->process.client;
  px_transfer transfers[2] = {asked->write, asked->pull};
  for (size_t i = 0; i < 2; i++) {
    transfers[i].op.table = table->handle;
    transfers[i].width = table->spec.width;
    transfers[i].row_type = table->spec.row_type;
    PX_TRY(sort_by_server(&transfers[i], px_client_servers(client), &sorted[i], err));
  }
  call->slot = connection->n_calls++ % PX_CREDITS;
  PX_TRY(clear_slot(connection, call->slot, err));
  /* A call that blocks anyway need not copy what it sends. */
  const px_request_spec spec = {
      transfers, 2, .is_step = asked->write.op.op == PX_OP_PUSH, .weight = asked->weight,
      .lend = asked->blocks && transfers[0].n_rows * table->spec.width >= MIN_LENT_FLOATS};
  px_request *request = NULL;
  const px_status status = px_request_start(client, &spec, &request, err);
  if (status != PX_OK) px_client_abort(client, err); /* some of it may have left */
  if (request && spec.lend) px_request_reclaim(request);
  PX_TRY(status);
  connection->flying[call->slot] = call;
  call->request = request;
  call->pull = transfers[1];
  call->rows = asked->pull.pulled;
  call->places = sorted[1].places;
  sorted[1] = (sorted_rows){.keys = sorted[1].keys};
  return PX_OK;
}

static px_status start(px_embedding *table, wish *asked, px_call **out, px_error *err) {
  if (!table) return px_embedding_settle(table, err);
  px_connection *connection = table->connection;
  PX_TRY(px_check_owner(connection->owner, err));
  PX_TRY(check(table, asked, err));
  PX_TRY(px_embedding_check_whole(table, err));
  PX_ALLOC(*out, 1, err);
  px_call *call = *out;
  *call = (px_call){connection, connection->calls, .link = &connection->calls};
  if (call->next) call->next->link = &call->next;
  connection->calls = call;
  sorted_rows sorted[2] = {0};
  const px_status status = send_request(table, asked, sorted, call, err);
  for (size_t i = 0; i < 2; i++)
    free(sorted[i].places), free(sorted[i].keys), free(sorted[i].values);
  return status;
}

static px_code perform(px_embedding *table, wish asked, px_call **out) {
  px_call *call = NULL;
  px_error err;
  asked.blocks = !out;
  px_status status = start(table, &asked, &call, &err);
  if (status == PX_OK && !out && call) status = await(call, INT64_MAX, &err);
  if (status != PX_OK || !out) px_call_free(&call);
  if (out) *out = call;
  return px_publish(status, &err);
}

static px_transfer pull_of(size_t n, const uint64_t *keys, float *rows, unsigned flags) {
  return (px_transfer){{PX_OP_PULL, .zeros = flags & PX_UNKNOWN_AS_ZEROS},
                       .n_rows = n,
                       .keys = keys,
                       .pulled = rows};
}

px_code px_embedding_pull(px_embedding *table, size_t n, const uint64_t *keys, float *rows,
                          unsigned flags, px_call **call) {
  return perform(table, (wish){.pull = pull_of(n, keys, rows, flags)}, call);
}

px_code px_embedding_push(px_embedding *table, size_t n, const uint64_t *keys,
                          const float *gradients, float rate, double weight, px_call **call) {
  return px_embedding_push_pull(table, n, keys, gradients, rate, weight, 0, NULL, NULL, 0, call);
}

px_code px_embedding_push_pull(px_embedding *table, size_t n, const uint64_t *keys,
                               const float *gradients, float rate, double weight, size_t n_next,
                               const uint64_t *next_keys, float *rows, unsigned flags,
                               px_call **call) {
  const px_transfer push = {
      {PX_OP_PUSH, .rate = rate}, .n_rows = n, .keys = keys, .values = gradients};
  return perform(table, (wish){push, pull_of(n_next, next_keys, rows, flags), .weight = weight},
                 call);
}

px_code px_embedding_set(px_embedding *table, size_t n, const uint64_t *keys, const float *rows,
                         px_call **call) {
  const px_transfer set = {{.op = PX_OP_SET}, .n_rows = n, .keys = keys, .values = rows};
  return perform(table, (wish){.write = set}, call);
}

px_code px_call_wait(px_call *call, int timeout_ms) {
  px_error err;
  px_status status = call ? px_check_owner(call->connection->owner, &err)
                          : PX_FAIL(&err, PX_INVALID, "the call is NULL");
  if (status == PX_OK)
    status = await(call, timeout_ms < 0 ? INT64_MAX : px_now_ms() + timeout_ms, &err);
  return px_publish(status, &err);
}

void px_call_free(px_call **call) {
  px_call *self = *call;
  *call = NULL;
  if (!self || self->connection->owner != getpid()) return;
  self->abandoned = true;
  if (!self->request) destroy(self);
}
