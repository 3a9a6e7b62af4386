/* Requests in flight. Every chunk goes to each copy of its range. One copy is read; the others
 * keep their replies and send receipts, so none falls behind and any can take over. */
#include "comm/client/request.h"

#include "actors/base/memory.h"
#include "comm/client/state.h"

enum { HAS_NEXT_REPLY = 4 }; /* a state: the watched range has a reply, or will get none */
enum { RECLAIM_WAIT_MS = 1000 };

static bool is_in(const px_request *request, unsigned states) {
  if (states == HAS_NEXT_REPLY) return request->watched->first || !request->watched->n_owed;
  return !((states & PX_REQUEST_RELEASED) && request->n_lent) &&
         !((states & PX_REQUEST_ANSWERED) && request->n_unanswered);
}

static void wake_if_due(px_request *request) {
  if (request->wake && is_in(request, request->wanted)) px_request_wake(request);
}

px_status px_requests_receive(const px_link *link, px_packet **packet, px_error *err) {
  const px_header *header = &(*packet)->header;
  px_request *request = &link->client->requests[header->seq % PX_CREDITS];
  px_range_replies *list = &request->ranges[link->range];
  uint32_t *n_owed = header->quiet ? &list->n_receipts_owed[link->copy] : &list->n_owed;
  if ((header->type != PX_MSG_REPLY && header->type != PX_MSG_ERROR) || !header->seq ||
      request->seq != header->seq || !*n_owed || header->chunk != list->n_chunks - *n_owed)
    return PX_FAIL(err, PX_PROTOCOL, "it answered a request that was not made");
  request->serving_us = PX_MAX(request->serving_us, header->busy_us);
  request->overflowed |= header->overflowed;
  if (!header->quiet) {
    (*packet)->message.next = NULL;
    if (list->last)
      list->last->message.next = &(*packet)->message;
    else
      list->first = *packet;
    list->last = *packet;
    *packet = NULL;
  }
  --*n_owed;
  request->n_unanswered--;
  wake_if_due(request);
  return PX_OK;
}

void px_requests_drop_link(const px_link *link, const px_link *successor) {
  px_client *client = link->client;
  for (px_request *request = client->requests; request < client->requests + PX_CREDITS; request++) {
    if (!request->seq) continue;
    px_range_replies *list = &request->ranges[link->range];
    request->n_unanswered -= list->n_receipts_owed[link->copy];
    list->n_receipts_owed[link->copy] = 0;
    for (uint32_t chunk = list->n_chunks - list->n_owed; successor && chunk < list->n_chunks;
         chunk++)
      px_link_send_bare(successor,
                        &(px_header){.type = PX_MSG_REQUEST, .seq = request->seq, .chunk = chunk});
    wake_if_due(request);
  }
}

static bool has_credit(const px_client *client) {
  for (const px_request *it = client->requests; it < client->requests + PX_CREDITS; it++)
    if (it->seq && client->next_seq - it->seq >= client->credits) return false;
  return true;
}

static px_status take_credit(px_client *client, px_replica_target target, px_request **out,
                             px_error *err) {
  PX_TRY(px_client_failure(client, err));
  if (!has_credit(client))
    return PX_FAIL(err, PX_FULL, "%u requests are in flight, which is all that the servers allow",
                   client->credits);
  *out = &client->requests[client->next_seq % PX_CREDITS];
  (*out)->seq = client->next_seq++;
  (*out)->addressed = target == PX_TO_EMPTY_COPIES ? PX_LINK_EMPTY : PX_LINK_WHOLE;
  return PX_OK;
}

px_status px_request_new(px_client *client, px_replica_target target, px_request **out,
                         px_error *err) {
  px_lock(&client->monitor);
  const px_status status = take_credit(client, target, out, err);
  px_unlock(&client->monitor);
  return status;
}

px_status px_request_new_waiting(px_client *client, px_replica_target target, px_request **out,
                                 px_error *err) {
  const int64_t deadline_ms = px_now_ms() + client->config.timeout_ms;
  px_lock(&client->monitor);
  client->n_blocked++;
  while (client->failure.status == PX_OK && !has_credit(client) &&
         px_wait_until(&client->monitor, deadline_ms))
    continue;
  client->n_blocked--;
  const px_status status = take_credit(client, target, out, err);
  px_unlock(&client->monitor);
  return status;
}

px_status px_request_poll_credit(px_client *client, px_credit_waiter *waiter, px_error *err) {
  px_lock(&client->monitor);
  px_status status = px_client_failure(client, err);
  if (status == PX_OK && !has_credit(client)) {
    status = PX_PENDING;
    waiter->next = client->credit_waiters;
    client->credit_waiters = waiter;
  }
  px_unlock(&client->monitor);
  return status;
}

px_status px_request_packet(px_request *request, uint32_t range, px_message_type type,
                            px_packet **out, px_error *err) {
  const uint32_t chunk = request->ranges[range].n_chunks; /* only this thread changes it */
  if (chunk == PX_MAX_CHUNKS)
    return PX_FAIL(err, PX_INVALID,
                   "one request would send a server more than %d messages\n  Use more servers.",
                   PX_MAX_CHUNKS);
  *out = px_packet_new(px_io_packets(request->client->io), &(px_route){0});
  if (!*out) return PX_OUT_OF_MEMORY(err);
  (*out)->header = (px_header){.type = type, .seq = request->seq, .chunk = chunk, .last = true};
  return PX_OK;
}

static void on_release(void *bytes, void *context) {
  (void)bytes;
  px_request *request = context;
  px_lock(&request->client->monitor);
  if (!--request->n_lent && request->client->failure.status != PX_OK)
    px_notify(&request->client->monitor); /* for px_request_reclaim */
  wake_if_due(request);
  px_unlock(&request->client->monitor);
}

px_status px_request_lend(px_request *request, px_packet *packet, const void *bytes, size_t size,
                          px_error *err) {
  px_lock(&request->client->monitor);
  request->n_lent++;
  px_unlock(&request->client->monitor);
  return px_packet_add_loan(packet, bytes, size, on_release, request, err);
}

/* As px_io_queue. */
static bool queue_copy(px_request *request, px_link *link, px_packet **packet) {
  px_header *header = &(*packet)->header;
  px_range_replies *list = &request->ranges[link->range];
  px_link_address(link, *packet);
  /* The reply to an open is not kept, so among several copies none is read for it. */
  request->opens = header->type == PX_MSG_OPEN;
  header->quiet = (request->opens && link->client->config.n_replicas > 1) ||
                  link != px_range_reader(link->client, link->range);
  if (header->type == PX_MSG_STEP) {
    header->step = link->next_step;
    link->next_step += header->last;
  }
  ++*(header->quiet ? &list->n_receipts_owed[link->copy] : &list->n_owed);
  request->n_unanswered++;
  return px_io_queue(packet);
}

/* It queues under the lock, so that no repeat overtakes the chunk that it repeats. */
void px_request_send(px_request *request, uint32_t range, px_packet **packet) {
  px_client *client = request->client;
  px_link *links = px_range_links(client, range), *previous = NULL;
  bool must_flush = false;
  px_lock(&client->monitor);
  request->ranges[range].n_chunks++;
  for (px_link *link = links; link < links + client->config.n_replicas; link++) {
    if (link->state != request->addressed) continue;
    px_packet *shared = previous ? px_packet_share(px_io_packets(client->io), *packet) : NULL;
    if (shared)
      must_flush |= queue_copy(request, previous, &shared);
    else if (previous)
      px_client_fail(client, &(px_error){PX_NO_MEMORY, "out of memory"});
    previous = link;
  }
  if (previous) must_flush |= queue_copy(request, previous, packet);
  px_unlock(&client->monitor);
  px_packet_free(packet); /* not under the lock, which releasing a loan takes */
  if (must_flush) px_io_flush(client->io);
}

px_status px_request_poll(px_request *request, unsigned states, void (*wake)(void *), void *context,
                          px_error *err) {
  px_lock(&request->client->monitor);
  px_status status = px_client_failure(request->client, err);
  if (status == PX_OK && !is_in(request, states)) {
    status = PX_PENDING;
    request->wanted = states;
    request->wake = wake;
    request->wake_context = context;
  }
  px_unlock(&request->client->monitor);
  return status;
}

static void notify_waiters(void *client) { px_notify(&((px_client *)client)->monitor); }

static const px_link *find_late(const px_request *request) {
  const px_client *client = request->client;
  PX_EACH_LINK (link, client) {
    const px_range_replies *list = &request->ranges[link->range];
    if (list->n_receipts_owed[link->copy] ||
        (list->n_owed && link == px_range_reader(client, link->range)))
      return link;
  }
  return client->links;
}

static px_status await(px_request *request, unsigned states, int64_t until_ms, px_error *err) {
  px_client *client = request->client;
  const int64_t wait_ms = (int64_t)PX_STALL_TIMEOUTS * client->config.timeout_ms;
  if (!request->stall_at_ms) request->stall_at_ms = px_now_ms() + wait_ms;
  const int64_t deadline_ms = PX_MIN(request->stall_at_ms, until_ms);
  const px_status polled = px_request_poll(request, states, notify_waiters, client, err);
  if (polled != PX_PENDING) return polled;
  px_lock(&client->monitor);
  while (request->wake && px_wait_until(&client->monitor, deadline_ms)) continue;
  if (request->wake && deadline_ms == request->stall_at_ms) {
    px_error_set(err, PX_TIMEOUT,
                 "the server at %s is alive but left a request unanswered for %g s",
                 find_late(request)->address.endpoint.text, (double)wait_ms / 1000);
    px_client_fail(client, err);
  }
  const px_status status = request->wake ? PX_PENDING : px_client_failure(client, err);
  px_unlock(&client->monitor);
  return status;
}

px_status px_request_wait(px_request *request, px_error *err) {
  return px_request_wait_until(request, INT64_MAX, err);
}

px_status px_request_wait_until(px_request *request, int64_t until_ms, px_error *err) {
  return await(request, PX_REQUEST_RELEASED | PX_REQUEST_ANSWERED, until_ms, err);
}

void px_request_reclaim(px_request *request) {
  px_client *client = request->client;
  if (await(request, PX_REQUEST_RELEASED, INT64_MAX, &(px_error){0}) == PX_OK) return;
  /* Links that still work are spared, so that leaving can tell the other workers why. */
  const int64_t deadline_ms = px_now_ms() + RECLAIM_WAIT_MS;
  px_lock(&client->monitor);
  while (request->n_lent && px_wait_until(&client->monitor, deadline_ms)) continue;
  PX_EACH_LINK (link, client) {
    if (!request->n_lent || link->address.embedded) continue;
    link->state = PX_LINK_CLOSED;
    px_io_close(link->socket);
  }
  while (request->n_lent) px_wait(&client->monitor);
  px_unlock(&client->monitor);
}

px_status px_request_take_reply(px_request *request, uint32_t range, px_packet **out,
                                px_error *err) {
  px_range_replies *list = &request->ranges[range];
  request->watched = list;
  PX_TRY(await(request, HAS_NEXT_REPLY, INT64_MAX, err));
  px_lock(&request->client->monitor);
  if ((*out = list->first)) list->first = px_request_reply(request, range, *out);
  if (!list->first) list->last = NULL;
  px_unlock(&request->client->monitor);
  return PX_OK;
}

px_packet *px_request_reply(px_request *request, uint32_t range, const px_packet *after) {
  if (!after) return request->ranges[range].first;
  return after->message.next ? PX_CONTAINER(after->message.next, px_packet, message) : NULL;
}

int64_t px_request_serving_ns(const px_request *request) {
  return (int64_t)request->serving_us * 1000;
}

void px_request_free(px_request **request) {
  px_request *self = *request;
  px_lock(&self->client->monitor);
  for (uint32_t i = 0; i < self->client->config.n_servers; i++) {
    for (px_packet *packet = self->ranges[i].first, *next; packet; packet = next) {
      next = px_request_reply(self, i, packet);
      px_packet_free(&packet);
    }
    self->ranges[i] = (px_range_replies){0};
  }
  self->seq = self->serving_us = 0;
  self->stall_at_ms = 0;
  self->opens = self->overflowed = false;
  if ((self->client->credit_waiters || self->client->n_blocked) && has_credit(self->client))
    px_client_wake_credit_waiters(self->client);
  px_unlock(&self->client->monitor);
  *request = NULL;
}
