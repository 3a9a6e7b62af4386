/* The state of links and tickets, all under one lock. The I/O thread files replies and keeps the
 * leases alive; it calls a waiter only when the whole answer is there. */
#include "comm/client.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/partition.h"

#include <inttypes.h>

enum { MAX_PING_GAP_MS = 1000, LEAVE_WAIT_MS = 1000 };

typedef enum { LINK_CONNECTING, LINK_REJECTED, LINK_UP, LINK_CLOSED } link_state;

typedef struct {
  px_client *client;
  px_server_address address;
  px_socket *socket;
  link_state state;
  uint64_t server_id, client_id;
  uint32_t silent_ms, since_ping_ms;
  bool leaving;
} server_link;

typedef struct {
  px_packet *first, *last;
  uint32_t n_sent, n_received;
} reply_list;

struct px_ticket {
  px_client *client;
  uint64_t seq; /* 0 while the slot is free */
  uint32_t n_lent, n_unanswered, serving_us;
  reply_list *replies; /* by server */
  unsigned wanted;
  void (*wake)(void *);
  void *wake_context;
};

struct px_client {
  px_io *io;
  px_client_config config;
  px_monitor monitor;
  px_error failure;
  server_link *links;
  uint64_t next_seq;
  uint32_t credits;
  px_ticket tickets[PX_CREDITS];
};

static bool is_in(const px_ticket *ticket, unsigned states) {
  return !((states & PX_TICKET_RELEASED) && ticket->n_lent) &&
         !((states & PX_TICKET_ANSWERED) && ticket->n_unanswered);
}

static void wake_if_due(px_ticket *ticket) {
  if (!ticket->wake || (ticket->client->failure.status == PX_OK && !is_in(ticket, ticket->wanted)))
    return;
  ticket->wake(ticket->wake_context);
  ticket->wake = NULL;
}

static void fail(px_client *client, const px_error *why) {
  if (client->failure.status == PX_OK) client->failure = *why;
  for (size_t i = 0; i < PX_CREDITS; i++) wake_if_due(&client->tickets[i]);
  px_notify(&client->monitor);
}

static px_status report(const px_client *client, px_error *err) {
  if (client->failure.status != PX_OK) *err = client->failure;
  return client->failure.status;
}

static void close_link(server_link *link, px_status status, const char *what, const char *advice) {
  px_error why;
  px_error_set(&why, status, "the server at %s %s\n  %s", link->address.endpoint.text, what,
               advice);
  link->state = LINK_CLOSED;
  px_io_close(link->socket);
  fail(link->client, &why);
}

static px_packet *new_packet(server_link *link, px_message_type type) {
  const px_client *client = link->client;
  px_packet *packet = px_packet_new(px_io_packets(client->io), &(px_route){.socket = link->socket});
  if (!packet) return NULL;
  packet->header = (px_header){
      .type = type, .server = link->server_id, .client = link->client_id, .ack = client->next_seq};
  for (const px_ticket *ticket = client->tickets; ticket < client->tickets + PX_CREDITS; ticket++)
    if (ticket->seq) packet->header.ack = PX_MIN(packet->header.ack, ticket->seq);
  return packet;
}

static px_status file_reply(server_link *link, px_packet **packet, px_error *err) {
  const px_header *header = &(*packet)->header;
  px_client *client = link->client;
  px_ticket *ticket = &client->tickets[header->seq % PX_CREDITS];
  reply_list *list = &ticket->replies[link - client->links];
  if (header->type != PX_MSG_REPLY || !header->seq || ticket->seq != header->seq ||
      header->chunk != list->n_received || list->n_received == list->n_sent)
    return PX_FAIL(err, PX_PROTOCOL, "it answered a request that was not made");
  (*packet)->message.next = NULL;
  if (list->last)
    list->last->message.next = &(*packet)->message;
  else
    list->first = *packet;
  list->last = *packet;
  *packet = NULL;
  list->n_received++;
  ticket->serving_us = PX_MAX(ticket->serving_us, header->busy_us);
  ticket->n_unanswered--;
  wake_if_due(ticket);
  return PX_OK;
}

static void on_packet(void *context, px_packet *packet, const px_error *malformed) {
  server_link *link = context;
  const px_header *header = &packet->header;
  px_error why;
  px_status status = PX_OK;
  px_lock(&link->client->monitor);
  link->silent_ms = 0;
  if (malformed) {
    status = PX_FAIL(&why, PX_PROTOCOL, "malformed reply: %s", malformed->text);
  } else if (link->leaving && header->type != PX_MSG_PONG && !header->seq) {
    link->state = LINK_CLOSED;
    px_notify(&link->client->monitor);
  } else if (header->type == PX_MSG_ERROR) {
    status =
        header->code > PX_PENDING && header->code < PX_STATUS_COUNT ? header->code : PX_PROTOCOL;
    px_error_set(&why, status, "%s", header->text);
  } else if (header->type != PX_MSG_PONG) {
    status = file_reply(link, &packet, &why);
  }
  if (status != PX_OK) {
    if (!link->address.embedded) px_error_prefix(&why, "server %s: ", link->address.endpoint.text);
    fail(link->client, &why);
  }
  px_unlock(&link->client->monitor);
  px_packet_free(&packet);
}

static void keep_alive(server_link *link) {
  const uint32_t timeout_ms = link->client->config.timeout_ms;
  if ((link->silent_ms += PX_TICK_MS) > timeout_ms) {
    char what[64];
    snprintf(what, sizeof what, "has not answered for %g s", timeout_ms / 1000.0);
    close_link(link, PX_TIMEOUT, what,
               link->client_id ? "It is frozen or cut off; --timeout sets how long to wait."
                               : "Check that paramux-server is running and listens there.");
  } else if (link->client_id &&
             (link->since_ping_ms += PX_TICK_MS) >= PX_MIN(timeout_ms / 5, MAX_PING_GAP_MS)) {
    link->since_ping_ms = 0;
    px_packet *ping = new_packet(link, PX_MSG_PING);
    if (ping) px_io_send(&ping);
  }
}

static void on_tick(void *context) {
  server_link *link = context;
  px_lock(&link->client->monitor);
  if (link->state != LINK_CLOSED && !link->leaving) keep_alive(link);
  px_unlock(&link->client->monitor);
}

static void on_event(void *context, px_socket *socket, px_link_event event) {
  server_link *link = context;
  px_lock(&link->client->monitor);
  const link_state state = socket == link->socket ? link->state : LINK_CLOSED;
  if (state == LINK_UP && event == PX_LINK_DOWN)
    close_link(link, PX_PEER, "closed the connection",
               "It was stopped or has crashed; its log may say why.");
  else if (state == LINK_CONNECTING && event == PX_LINK_UP)
    link->state = LINK_UP;
  else if (state == LINK_CONNECTING && event == PX_LINK_REFUSED)
    close_link(link, PX_DENIED, "refused the key",
               "Use a copy of the server's key file, with --key-file.");
  else if (state == LINK_CONNECTING && !link->address.encrypt)
    link->state = LINK_REJECTED;
  else if (state == LINK_CONNECTING)
    close_link(link, PX_DENIED, "broke off the handshake: it has another key, or does not encrypt",
               "Use a copy of the server's key file, with --key-file. If it runs with "
               "--no-encrypt, give that here too.");
  px_notify(&link->client->monitor);
  px_unlock(&link->client->monitor);
}

static px_status dial(server_link *link, px_error *err) {
  px_client *client = link->client;
  const px_credentials credentials = {link->address.encrypt, client->config.keys,
                                      link->address.key};
  link->state = link->address.embedded ? LINK_UP : LINK_CONNECTING;
  return px_io_connect(client->io, &link->address.endpoint,
                       link->address.embedded ? NULL : &credentials,
                       (px_sink){on_packet, on_tick, on_event, link}, &link->socket, err);
}

/* A plain link that the server rejects is tried again encrypted. Never the other way round. */
static px_status open_links(px_client *client, px_error *err) {
  for (uint32_t i = 0; i < client->config.n_servers; i++) PX_TRY(dial(&client->links[i], err));
  for (uint32_t i = 0; i < client->config.n_servers;) {
    server_link *link = &client->links[i];
    PX_TRY(report(client, err));
    if (link->state == LINK_REJECTED) {
      px_io_close(link->socket);
      link->address.encrypt = true;
      PX_TRY(dial(link, err));
    }
    /* The I/O thread ends this wait at the time-out. */
    if (link->state == LINK_CONNECTING)
      px_wait(&client->monitor);
    else
      i++;
  }
  return PX_OK;
}

static px_status accept_hellos(px_client *client, const px_ticket *ticket, px_error *err) {
  for (uint32_t i = 0; i < client->config.n_servers; i++) {
    const px_header *hello = &ticket->replies[i].first->header;
    if (hello->version != PX_WIRE_VERSION || !hello->credits)
      return PX_FAIL(err, PX_PROTOCOL,
                     "the server at %s chose protocol version %u, but this program speaks %d",
                     client->links[i].address.endpoint.text, hello->version, PX_WIRE_VERSION);
    client->links[i].server_id = hello->server;
    client->links[i].client_id = hello->client;
    client->credits = PX_MIN(client->credits, hello->credits);
  }
  return PX_OK;
}

static px_status say_hello(px_client *client, px_error *err) {
  const px_client_config *config = &client->config;
  px_ticket *ticket = NULL;
  PX_TRY(px_ticket_take(client, &ticket, err));
  for (uint32_t i = 0; i < config->n_servers; i++) {
    px_packet *packet = NULL;
    PX_TRY(px_ticket_packet(ticket, i, PX_MSG_HELLO, &packet, err));
    px_header *hello = &packet->header;
    hello->version = hello->oldest_version = PX_WIRE_VERSION;
    hello->job = config->job;
    hello->rank = config->rank;
    hello->workers = config->n_workers;
    hello->timeout_ms = config->timeout_ms;
    hello->first_partition = px_first_partition(i, config->n_servers);
    hello->end_partition = px_first_partition(i + 1, config->n_servers);
    px_ticket_send(ticket, &packet);
  }
  const px_status answered = px_ticket_wait(ticket, err);
  if (answered != PX_OK) return answered;
  px_lock(&client->monitor);
  const px_status status = accept_hellos(client, ticket, err);
  px_unlock(&client->monitor);
  px_ticket_return(&ticket);
  return status;
}

px_status px_client_connect(px_io *io, const px_client_config *config, px_client **out,
                            px_error *err) {
  if (config->n_servers < 1 || config->n_servers > PX_PARTITIONS)
    return PX_FAIL(err, PX_INVALID, "a job needs from 1 to %d servers, not %u", PX_PARTITIONS,
                   config->n_servers);
  PX_ALLOC(*out, 1, err);
  px_client *client = *out;
  *client = (px_client){.io = io, .config = *config, .next_seq = 1, .credits = PX_CREDITS};
  client->config.servers = NULL;
  px_monitor_init(&client->monitor);
  PX_ALLOC(client->links, config->n_servers, err);
  for (uint32_t i = 0; i < config->n_servers; i++)
    client->links[i] = (server_link){.client = client, .address = config->servers[i]};
  for (size_t i = 0; i < PX_CREDITS; i++) {
    client->tickets[i].client = client;
    PX_ALLOC(client->tickets[i].replies, config->n_servers, err);
  }
  px_lock(&client->monitor);
  const px_status status = open_links(client, err);
  px_unlock(&client->monitor);
  return status == PX_OK ? say_hello(client, err) : status;
}

void px_client_leave(px_client *client, const px_error *failure) {
  if (!client || !client->links) return;
  px_lock(&client->monitor);
  for (server_link *link = client->links; link < client->links + client->config.n_servers; link++) {
    px_packet *bye =
        link->state == LINK_UP && link->client_id ? new_packet(link, PX_MSG_BYE) : NULL;
    link->leaving = true;
    if (!bye) {
      link->state = LINK_CLOSED;
      continue;
    }
    if (failure) bye->header.code = failure->status;
    if (failure) px_text_copy(bye->header.text, sizeof bye->header.text, px_span_of(failure->text));
    px_io_send(&bye);
  }
  const int64_t deadline_ms = px_now_ms() + LEAVE_WAIT_MS;
  for (uint32_t i = 0; i < client->config.n_servers; i++)
    while (client->links[i].state != LINK_CLOSED && px_wait_until(&client->monitor, deadline_ms))
      continue;
  px_unlock(&client->monitor);
}

void px_client_free(px_client **client) {
  if (!*client) return;
  for (size_t i = 0; i < PX_CREDITS; i++) free((*client)->tickets[i].replies);
  px_monitor_destroy(&(*client)->monitor);
  free((*client)->links);
  free(*client);
  *client = NULL;
}

uint32_t px_client_servers(const px_client *client) { return client->config.n_servers; }

px_status px_client_check(px_client *client, px_error *err) {
  px_lock(&client->monitor);
  const px_status status = report(client, err);
  px_unlock(&client->monitor);
  return status;
}

px_status px_ticket_take(px_client *client, px_ticket **out, px_error *err) {
  px_lock(&client->monitor);
  px_status status = report(client, err);
  for (const px_ticket *ticket = client->tickets;
       status == PX_OK && ticket < client->tickets + PX_CREDITS; ticket++)
    if (ticket->seq && client->next_seq - ticket->seq >= client->credits)
      status =
          PX_FAIL(err, PX_FULL, "%u requests are in flight, which is all that the servers allow",
                  client->credits);
  if (status == PX_OK) {
    *out = &client->tickets[client->next_seq % PX_CREDITS];
    (*out)->seq = client->next_seq++;
  }
  px_unlock(&client->monitor);
  return status;
}

px_status px_ticket_packet(px_ticket *ticket, uint32_t server, px_message_type type,
                           px_packet **out, px_error *err) {
  px_client *client = ticket->client;
  px_lock(&client->monitor);
  const uint32_t chunk = ticket->replies[server].n_sent;
  *out = chunk < PX_MAX_CHUNKS ? new_packet(&client->links[server], type) : NULL;
  if (*out) {
    (*out)->header.seq = ticket->seq;
    (*out)->header.chunk = chunk;
    (*out)->header.last = true;
    ticket->replies[server].n_sent++;
  }
  px_unlock(&client->monitor);
  if (chunk < PX_MAX_CHUNKS) return *out ? PX_OK : PX_OUT_OF_MEMORY(err);
  return PX_FAIL(err, PX_INVALID,
                 "one request would send a server more than %d messages\n  Use more servers.",
                 PX_MAX_CHUNKS);
}

static void on_release(void *bytes, void *context) {
  (void)bytes;
  px_ticket *ticket = context;
  px_lock(&ticket->client->monitor);
  ticket->n_lent--;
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

void px_ticket_send(px_ticket *ticket, px_packet **packet) {
  px_lock(&ticket->client->monitor);
  ticket->n_unanswered++;
  px_unlock(&ticket->client->monitor);
  px_io_send(packet);
}

px_status px_ticket_poll(px_ticket *ticket, unsigned states, void (*wake)(void *), void *context,
                         px_error *err) {
  px_lock(&ticket->client->monitor);
  px_status status = report(ticket->client, err);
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

px_status px_ticket_wait(px_ticket *ticket, px_error *err) {
  px_client *client = ticket->client;
  const int64_t wait_ms = (int64_t)PX_STALL_TIMEOUTS * client->config.timeout_ms,
                deadline_ms = px_now_ms() + wait_ms;
  const px_status polled =
      px_ticket_poll(ticket, PX_TICKET_RELEASED | PX_TICKET_ANSWERED, notify_waiters, client, err);
  if (polled != PX_PENDING) return polled;
  px_lock(&client->monitor);
  while (ticket->wake && px_wait_until(&client->monitor, deadline_ms)) continue;
  if (ticket->wake) {
    uint32_t late = 0;
    while (late + 1 < client->config.n_servers &&
           ticket->replies[late].n_received == ticket->replies[late].n_sent)
      late++;
    px_error_set(err, PX_TIMEOUT,
                 "the server at %s is alive but left a request unanswered for %g s",
                 client->links[late].address.endpoint.text, (double)wait_ms / 1000);
    fail(client, err);
  }
  const px_status status = report(client, err);
  px_unlock(&client->monitor);
  return status;
}

px_packet *px_ticket_reply(px_ticket *ticket, uint32_t server, const px_packet *after) {
  if (!after) return ticket->replies[server].first;
  return after->message.next ? PX_CONTAINER(after->message.next, px_packet, message) : NULL;
}

int64_t px_ticket_serving_ns(const px_ticket *ticket) { return (int64_t)ticket->serving_us * 1000; }

void px_ticket_return(px_ticket **ticket) {
  px_ticket *self = *ticket;
  px_lock(&self->client->monitor);
  for (uint32_t i = 0; i < self->client->config.n_servers; i++) {
    for (px_packet *packet = self->replies[i].first, *next; packet; packet = next) {
      next = px_ticket_reply(self, i, packet);
      px_packet_free(&packet);
    }
    self->replies[i] = (reply_list){0};
  }
  self->seq = self->serving_us = 0;
  px_unlock(&self->client->monitor);
  *ticket = NULL;
}
