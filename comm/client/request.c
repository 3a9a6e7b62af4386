/* Requests in flight. Every chunk goes to each copy of its range. One copy is read; the others
 * keep their replies and send receipts, so none falls behind and any can take over. */
#include "actors/base/memory.h"
#include "comm/client/client_state.h"

enum { HAS_NEXT_REPLY = 4 }; /* a state: the watched range has a reply, or will get none */
enum { RECLAIM_WAIT_MS = 1000 };

static bool is_in(const px_ticket *ticket, unsigned states) {
  if (states == HAS_NEXT_REPLY) return ticket->watched->first || !ticket->watched->n_owed;
  return !((states & PX_TICKET_RELEASED) && ticket->n_lent) &&
         !((states & PX_TICKET_ANSWERED) && ticket->n_unanswered);
}

static void wake_if_due(px_ticket *ticket) {
  if (!ticket->wake || (ticket->client->failure.status == PX_OK && !is_in(ticket, ticket->wanted)))
    return;
  ticket->wake(ticket->wake_context);
  ticket->wake = NULL;
}

void px_tickets_wake(px_client *client) {
  for (size_t i = 0; i < PX_CREDITS; i++) wake_if_due(&client->tickets[i]);
}

bool px_tickets_take_refusal(const px_client *client, const px_header *error) {
  return error->code == PX_INVALID && error->seq && client->config.n_replicas == 1 &&
         client->tickets[error->seq % PX_CREDITS].opens;
}

px_status px_tickets_file(const px_link *link, px_packet **packet, px_error *err) {
  const px_header *header = &(*packet)->header;
  px_ticket *ticket = &link->client->tickets[header->seq % PX_CREDITS];
  px_range_replies *list = &ticket->ranges[link->range];
  uint32_t *n_owed = header->quiet ? &list->n_receipts_owed[link->copy] : &list->n_owed;
  if ((header->type != PX_MSG_REPLY && header->type != PX_MSG_ERROR) || !header->seq ||
      ticket->seq != header->seq || !*n_owed || header->chunk != list->n_chunks - *n_owed)
    return PX_FAIL(err, PX_PROTOCOL, "it answered a request that was not made");
  ticket->serving_us = PX_MAX(ticket->serving_us, header->busy_us);
  ticket->overflowed |= header->overflowed;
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
  ticket->n_unanswered--;
  wake_if_due(ticket);
  return PX_OK;
}

void px_tickets_write_off(const px_link *link, const px_link *heir) {
  px_client *client = link->client;
  for (px_ticket *ticket = client->tickets; ticket < client->tickets + PX_CREDITS; ticket++) {
    if (!ticket->seq) continue;
    px_range_replies *list = &ticket->ranges[link->range];
    ticket->n_unanswered -= list->n_receipts_owed[link->copy];
    list->n_receipts_owed[link->copy] = 0;
    for (uint32_t chunk = list->n_chunks - list->n_owed; heir && chunk < list->n_chunks; chunk++)
      px_link_send_bare(heir,
                        &(px_header){.type = PX_MSG_REQUEST, .seq = ticket->seq, .chunk = chunk});
    wake_if_due(ticket);
  }
}

px_status px_ticket_take(px_client *client, px_audience audience, px_ticket **out, px_error *err) {
  px_lock(&client->monitor);
  px_status status = px_client_report(client, err);
  for (const px_ticket *ticket = client->tickets;
       status == PX_OK && ticket < client->tickets + PX_CREDITS; ticket++)
    if (ticket->seq && client->next_seq - ticket->seq >= client->credits)
      status =
          PX_FAIL(err, PX_FULL, "%u requests are in flight, which is all that the servers allow",
                  client->credits);
  if (status == PX_OK) {
    *out = &client->tickets[client->next_seq % PX_CREDITS];
    (*out)->seq = client->next_seq++;
    (*out)->audience = audience;
  }
  px_unlock(&client->monitor);
  return status;
}

px_status px_ticket_packet(px_ticket *ticket, uint32_t range, px_message_type type, px_packet **out,
                           px_error *err) {
  const uint32_t chunk = ticket->ranges[range].n_chunks; /* only this thread changes it */
  if (chunk == PX_MAX_CHUNKS)
    return PX_FAIL(err, PX_INVALID,
                   "one request would send a server more than %d messages\n  Use more servers.",
                   PX_MAX_CHUNKS);
  *out = px_packet_new(px_io_packets(ticket->client->io), &(px_route){0});
  if (!*out) return PX_OUT_OF_MEMORY(err);
  (*out)->header = (px_header){.type = type, .seq = ticket->seq, .chunk = chunk, .last = true};
  return PX_OK;
}

static void on_release(void *bytes, void *context) {
  (void)bytes;
  px_ticket *ticket = context;
  px_lock(&ticket->client->monitor);
  if (!--ticket->n_lent && ticket->client->failure.status != PX_OK)
    px_notify(&ticket->client->monitor); /* for px_ticket_reclaim */
  wake_if_due(ticket);
  px_unlock(&ticket->client->monitor);
}

px_status px_ticket_lend(px_ticket *ticket, px_packet *packet, const void *bytes, size_t size,
                         px_error *err) {
  px_lock(&ticket->client->monitor);
  ticket->n_lent++;
  px_unlock(&ticket->client->monitor);
  return px_packet_add_loan(packet, bytes, size, on_release, ticket, err);
}

/* As px_io_queue. */
static bool queue_copy(px_ticket *ticket, px_link *link, px_packet **packet) {
  px_header *header = &(*packet)->header;
  px_range_replies *list = &ticket->ranges[link->range];
  px_link_address(link, *packet);
  /* The reply to an open is not kept, so among several copies none is read for it. */
  ticket->opens = header->type == PX_MSG_OPEN;
  header->quiet = (ticket->opens && link->client->config.n_replicas > 1) ||
                  link != px_range_reader(link->client, link->range);
  if (header->type == PX_MSG_STEP) {
    header->step = link->next_step;
    link->next_step += header->last;
  }
  ++*(header->quiet ? &list->n_receipts_owed[link->copy] : &list->n_owed);
  ticket->n_unanswered++;
  return px_io_queue(packet);
}

/* It queues under the lock, so that no repeat overtakes the chunk that it repeats. */
void px_ticket_send(px_ticket *ticket, uint32_t range, px_packet **packet) {
  px_client *client = ticket->client;
  const px_link_state addressed =
      ticket->audience == PX_TO_EMPTY_COPIES ? PX_LINK_EMPTY : PX_LINK_WHOLE;
  px_link *links = px_range_links(client, range), *previous = NULL;
  bool must_flush = false;
  px_lock(&client->monitor);
  ticket->ranges[range].n_chunks++;
  for (px_link *link = links; link < links + client->config.n_replicas; link++) {
    if (link->state != addressed) continue;
    px_packet *twin = previous ? px_packet_share(px_io_packets(client->io), *packet) : NULL;
    if (twin)
      must_flush |= queue_copy(ticket, previous, &twin);
    else if (previous)
      px_client_fail(client, &(px_error){PX_NO_MEMORY, "out of memory"});
    previous = link;
  }
  if (previous) must_flush |= queue_copy(ticket, previous, packet);
  px_unlock(&client->monitor);
  px_packet_free(packet); /* not under the lock, which releasing a loan takes */
  if (must_flush) px_io_flush(client->io);
}

px_status px_ticket_poll(px_ticket *ticket, unsigned states, void (*wake)(void *), void *context,
                         px_error *err) {
  px_lock(&ticket->client->monitor);
  px_status status = px_client_report(ticket->client, err);
  if (status == PX_OK && !is_in(ticket, states)) {
    status = PX_PENDING;
    ticket->wanted = states;
    ticket->wake = wake;
    ticket->wake_context = context;
  }
  px_unlock(&ticket->client->monitor);
  return status;
}

static void notify_waiters(void *client) { px_notify(&((px_client *)client)->monitor); }

static const px_link *find_late(const px_ticket *ticket) {
  const px_client *client = ticket->client;
  PX_EACH_LINK (link, client) {
    const px_range_replies *list = &ticket->ranges[link->range];
    if (list->n_receipts_owed[link->copy] ||
        (list->n_owed && link == px_range_reader(client, link->range)))
      return link;
  }
  return client->links;
}

static px_status await(px_ticket *ticket, unsigned states, int64_t until_ms, px_error *err) {
  px_client *client = ticket->client;
  const int64_t wait_ms = (int64_t)PX_STALL_TIMEOUTS * client->config.timeout_ms;
  if (!ticket->stall_at_ms) ticket->stall_at_ms = px_now_ms() + wait_ms;
  const int64_t deadline_ms = PX_MIN(ticket->stall_at_ms, until_ms);
  const px_status polled = px_ticket_poll(ticket, states, notify_waiters, client, err);
  if (polled != PX_PENDING) return polled;
  px_lock(&client->monitor);
  while (ticket->wake && px_wait_until(&client->monitor, deadline_ms)) continue;
  if (ticket->wake && deadline_ms == ticket->stall_at_ms) {
    px_error_set(err, PX_TIMEOUT,
                 "the server at %s is alive but left a request unanswered for %g s",
                 find_late(ticket)->address.endpoint.text, (double)wait_ms / 1000);
    px_client_fail(client, err);
  }
  const px_status status = ticket->wake ? PX_PENDING : px_client_report(client, err);
  px_unlock(&client->monitor);
  return status;
}

px_status px_ticket_wait(px_ticket *ticket, px_error *err) {
  return px_ticket_wait_until(ticket, INT64_MAX, err);
}

px_status px_ticket_wait_until(px_ticket *ticket, int64_t until_ms, px_error *err) {
  return await(ticket, PX_TICKET_RELEASED | PX_TICKET_ANSWERED, until_ms, err);
}

void px_ticket_reclaim(px_ticket *ticket) {
  px_client *client = ticket->client;
  if (await(ticket, PX_TICKET_RELEASED, INT64_MAX, &(px_error){0}) == PX_OK) return;
  /* Links that still work are spared, so that leaving can tell the other workers why. */
  const int64_t deadline_ms = px_now_ms() + RECLAIM_WAIT_MS;
  px_lock(&client->monitor);
  while (ticket->n_lent && px_wait_until(&client->monitor, deadline_ms)) continue;
  PX_EACH_LINK (link, client) {
    if (!ticket->n_lent || link->address.embedded) continue;
    link->state = PX_LINK_CLOSED;
    px_io_close(link->socket);
  }
  while (ticket->n_lent) px_wait(&client->monitor);
  px_unlock(&client->monitor);
}

px_status px_ticket_take_reply(px_ticket *ticket, uint32_t range, px_packet **out, px_error *err) {
  px_range_replies *list = &ticket->ranges[range];
  ticket->watched = list;
  PX_TRY(await(ticket, HAS_NEXT_REPLY, INT64_MAX, err));
  px_lock(&ticket->client->monitor);
  if ((*out = list->first)) list->first = px_ticket_reply(ticket, range, *out);
  if (!list->first) list->last = NULL;
  px_unlock(&ticket->client->monitor);
  return PX_OK;
}

px_packet *px_ticket_reply(px_ticket *ticket, uint32_t range, const px_packet *after) {
  if (!after) return ticket->ranges[range].first;
  return after->message.next ? PX_CONTAINER(after->message.next, px_packet, message) : NULL;
}

int64_t px_ticket_serving_ns(const px_ticket *ticket) { return (int64_t)ticket->serving_us * 1000; }

bool px_ticket_overflowed(const px_ticket *ticket) { return ticket->overflowed; }

void px_ticket_return(px_ticket **ticket) {
  px_ticket *self = *ticket;
  px_lock(&self->client->monitor);
  for (uint32_t i = 0; i < self->client->config.n_servers; i++) {
    for (px_packet *packet = self->ranges[i].first, *next; packet; packet = next) {
      next = px_ticket_reply(self, i, packet);
      px_packet_free(&packet);
    }
    self->ranges[i] = (px_range_replies){0};
  }
  self->seq = self->serving_us = 0;
  self->stall_at_ms = 0;
  self->opens = self->overflowed = false;
  px_unlock(&self->client->monitor);
  *ticket = NULL;
}
