/* Replies wait in their requests, and are copied out on the caller's thread: when it waits, or when
 * a later call needs the credit. */
#include "worker/api/call.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/wire/partition.h"

#include <unistd.h>

enum { MIN_LENT_FLOATS = 1 << 16 }; /* fewer are copied sooner than a thread wakes */

struct px_call {
  px_calls *calls;
  px_call *next, **link; /* in `calls->all` */
  size_t slot;           /* while it has a request */
  px_request *request;
  bool abandoned; /* it is freed when it completes */
  bool overflowed, overflow_reported;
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
      memcpy(out->values + at * width, (const float *)transfer->values + i * width,
             width * sizeof(float));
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
static px_status complete(px_call *call, int64_t until_ms, px_error *err) {
  px_client *client = call->calls->client;
  if (!call->request) return call->status == PX_OK ? PX_OK : px_client_check(client, err);
  const px_transfer *pull = &call->pull;
  const bool streams = until_ms == INT64_MAX && !call->abandoned; /* it cannot be left half done */
  if (!streams) PX_TRY(px_request_wait_until(call->request, until_ms, err));
  px_status status = streams ? px_request_await(&call->request, pull, err)
                             : px_request_finish(&call->request, pull, !call->abandoned, err);
  /* An overflow is this call's failure alone, and not that of whichever happens to complete it. */
  call->overflowed = status == PX_NUMERIC && !call->request;
  call->calls->n_unreported_overflows += call->overflowed;
  call->status = status = call->overflowed ? PX_OK : status;
  if (status != PX_OK) px_client_abort(client, err);
  if (call->request) return status;
  call->calls->in_flight[call->slot] = NULL;
  for (size_t i = 0; call->places && !call->abandoned && i < pull->n_rows; i++)
    memcpy(call->rows + call->places[i] * pull->width, pull->pulled + i * pull->width,
           pull->width * sizeof(float));
  if (call->abandoned) destroy(call);
  return status;
}

/* Completes a call for the caller who made it. */
static px_status await(px_call *call, int64_t until_ms, px_error *err) {
  PX_TRY(complete(call, until_ms, err));
  if (!call->overflowed) return PX_OK;
  call->calls->n_unreported_overflows -= !call->overflow_reported;
  call->overflow_reported = true;
  return px_error_overflow(err);
}

static px_status clear_slot(px_calls *calls, size_t slot, px_error *err) {
  return calls->in_flight[slot] ? complete(calls->in_flight[slot], INT64_MAX, err) : PX_OK;
}

px_status px_calls_settle(px_calls *calls, px_error *err) {
  PX_TRY(px_check_owner(calls->owner, err));
  for (size_t slot = 0; slot < PX_CREDITS; slot++) PX_TRY(clear_slot(calls, slot, err));
  return PX_OK;
}

px_status px_calls_close(px_calls *calls, px_error *err) {
  for (px_call *call = calls->all; call; call = call->next) call->abandoned = true;
  PX_TRY(px_calls_settle(calls, err));
  return calls->n_unreported_overflows ? px_error_overflow(err) : PX_OK;
}

void px_calls_free(px_calls *calls) {
  for (px_call *call = calls->all, *next; call; call = next) {
    next = call->next;
    destroy(call);
  }
}

static px_status send_request(px_call *call, const px_call_spec *asked, bool blocks,
                              sorted_rows sorted[2], px_error *err) {
  px_calls *calls = call->calls;
  px_transfer transfers[2] = {asked->write, asked->pull};
  for (size_t i = 0; i < 2; i++)
    PX_TRY(sort_by_server(&transfers[i], px_client_servers(calls->client), &sorted[i], err));
  call->slot = calls->n_started++ % PX_CREDITS;
  PX_TRY(clear_slot(calls, call->slot, err));
  /* A call that blocks anyway need not copy what it sends. */
  const px_request_spec spec = {
      transfers, 2, .is_step = asked->write.op.op == PX_OP_PUSH, .weight = asked->weight,
      .lend = blocks && transfers[0].n_rows * transfers[0].width >= MIN_LENT_FLOATS};
  px_request *request = NULL;
  const px_status status = px_request_start(calls->client, &spec, &request, err);
  if (status != PX_OK) px_client_abort(calls->client, err); /* some of it may have left */
  if (request && spec.lend) px_request_reclaim(request);
  PX_TRY(status);
  calls->in_flight[call->slot] = call;
  call->request = request;
  call->pull = transfers[1];
  call->rows = asked->pull.pulled;
  call->places = sorted[1].places;
  sorted[1] = (sorted_rows){.keys = sorted[1].keys};
  return PX_OK;
}

px_status px_call_run(px_calls *calls, const px_call_spec *spec, px_call **out, px_error *err) {
  px_call *call = NULL;
  PX_ALLOC(call, 1, err);
  *call = (px_call){calls, calls->all, .link = &calls->all};
  if (call->next) call->next->link = &call->next;
  calls->all = call;
  sorted_rows sorted[2] = {0};
  px_status status = send_request(call, spec, !out, sorted, err);
  for (size_t i = 0; i < 2; i++)
    free(sorted[i].places), free(sorted[i].keys), free(sorted[i].values);
  if (status == PX_OK && !out) status = await(call, INT64_MAX, err);
  if (status != PX_OK || !out) px_call_free(&call);
  if (out) *out = call;
  return status;
}

px_code px_call_wait(px_call *call, int timeout_ms) {
  px_error err;
  px_status status = call ? px_check_owner(call->calls->owner, &err)
                          : PX_FAIL(&err, PX_INVALID, "the call is NULL");
  if (status == PX_OK)
    status = await(call, timeout_ms < 0 ? INT64_MAX : px_now_ms() + timeout_ms, &err);
  return px_publish(status, &err);
}

void px_call_free(px_call **call) {
  px_call *self = *call;
  *call = NULL;
  if (!self || self->calls->owner != getpid()) return;
  self->abandoned = true;
  if (!self->request) destroy(self);
}
