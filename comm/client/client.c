/* The lives of a client's links: dialling, the hello, leases, loss and leaving. The I/O thread
 * drives them, so a slow step never looks like a dead worker. */
#include "actors/base/memory.h"
#include "comm/client/state.h"
#include "comm/wire/partition.h"

enum { MAX_PING_GAP_MS = 1000, LEAVE_WAIT_MS = 1000 };

static bool has_session(const px_link *link) { return link->state >= PX_LINK_EMPTY; }

px_link *px_range_reader(const px_client *client, uint32_t range) {
  px_link *links = px_range_links(client, range);
  for (px_link *link = links; link < links + client->config.n_replicas; link++)
    if (link->state == PX_LINK_WHOLE) return link;
  return NULL;
}

void px_client_fail(px_client *client, const px_error *why) {
  if (client->failure.status == PX_OK) client->failure = *why;
  px_requests_wake(client);
  px_notify(&client->monitor);
}

px_status px_client_report(const px_client *client, px_error *err) {
  if (client->failure.status != PX_OK) *err = client->failure;
  return client->failure.status;
}

/* While the job starts, any link that is still open may yet hold the range. */
static bool is_held(const px_client *client, uint32_t range) {
  const px_link *links = px_range_links(client, range);
  for (const px_link *link = links; link < links + client->config.n_replicas; link++)
    if (link->state != PX_LINK_CLOSED && !link->standing_by) return true;
  return false;
}

static void close_link(px_link *link, const px_error *why) {
  px_client *client = link->client;
  const bool was_read = link == px_range_reader(client, link->range);
  link->state = PX_LINK_CLOSED;
  px_io_close(link->socket);
  /* Only a lost peer is made up for: any other error would come from every copy, or is the user's
   * to mend. A copy that is being refilled may fail in any way. */
  const bool lost_peer = why->status == PX_PEER || why->status == PX_TIMEOUT;
  if (!link->standing_by && !(lost_peer && is_held(client, link->range))) {
    px_error last = *why;
    if (lost_peer && client->config.n_replicas > 1)
      px_error_append(&last, "\n  No other server has a whole copy of its rows.");
    px_client_fail(client, &last);
  }
  px_requests_write_off(link, was_read ? px_range_reader(client, link->range) : NULL);
  px_notify(&client->monitor);
}

void px_link_lose(px_link *link, px_status status, const char *what, const char *advice) {
  px_error why;
  px_error_set(&why, status, "the server at %s %s\n  %s", link->address.endpoint.text, what,
               advice);
  px_text_copy(link->loss, sizeof link->loss, px_span_of(what));
  close_link(link, &why);
}

void px_link_address(const px_link *link, px_packet *packet) {
  const px_client *client = link->client;
  packet->route = (px_route){.socket = link->socket};
  packet->header.server = link->server_id;
  packet->header.client = link->client_id;
  packet->header.ack = client->next_seq;
  for (const px_request *request = client->requests; request < client->requests + PX_CREDITS;
       request++)
    if (request->seq) packet->header.ack = PX_MIN(packet->header.ack, request->seq);
}

void px_link_send_bare(const px_link *link, const px_header *header) {
  px_packet *packet = px_packet_new(px_io_packets(link->client->io), &(px_route){0});
  if (!packet) {
    px_client_fail(link->client, &(px_error){PX_NO_MEMORY, "out of memory"});
    return;
  }
  packet->header = *header;
  px_link_address(link, packet);
  px_io_send(&packet);
}

void px_link_greet(px_link *link) {
  const px_client_config *config = &link->client->config;
  link->state = PX_LINK_GREETING;
  link->next_step = link->silent_ms = 0;
  px_link_send_bare(
      link,
      &(px_header){.type = PX_MSG_HELLO,
                   .version = PX_WIRE_VERSION,
                   .oldest_version = config->oldest_version,
                   .job = config->job + link->client->n_refills * PX_MAX_REPLICAS + link->copy,
                   .rank = config->rank,
                   .workers = config->n_workers,
                   .timeout_ms = config->timeout_ms,
                   .first_partition = px_first_partition(link->range, config->n_servers),
                   .end_partition = px_first_partition(link->range + 1, config->n_servers),
                   .async = config->async});
}

static px_status accept_hello(px_link *link, const px_header *hello, px_error *err) {
  if (hello->version > PX_WIRE_VERSION || hello->version < link->client->config.oldest_version ||
      !hello->credits)
    return PX_FAIL(err, PX_PROTOCOL, "it chose protocol version %u, but this program speaks %d",
                   hello->version, PX_WIRE_VERSION);
  link->version = hello->version;
  link->server_id = hello->server;
  link->client_id = hello->client;
  link->client->credits = PX_MIN(link->client->credits, hello->credits);
  link->state = link->standing_by ? PX_LINK_EMPTY : PX_LINK_WHOLE;
  px_notify(&link->client->monitor);
  return PX_OK;
}

static px_status take_packet(px_link *link, px_packet **packet, px_error *err) {
  const px_header *header = &(*packet)->header;
  link->silent_ms = 0;
  if (header->type == PX_MSG_PONG) return PX_OK;
  if (link->leaving && !header->seq) {
    link->state = PX_LINK_CLOSED;
    px_notify(&link->client->monitor);
    return PX_OK;
  }
  if (header->type == PX_MSG_ERROR && !px_requests_take_refusal(link->client, header)) {
    const bool known = header->code > PX_PENDING && header->code < PX_STATUS_COUNT;
    px_error_set(err, known ? header->code : PX_PROTOCOL, "%s", header->text);
    return err->status;
  }
  return link->state == PX_LINK_GREETING ? accept_hello(link, header, err)
                                         : px_requests_file(link, packet, err);
}

static void on_packet(void *context, px_packet *packet, const px_error *malformed) {
  px_link *link = context;
  px_error why;
  px_lock(&link->client->monitor);
  if (link->state >= PX_LINK_GREETING && packet->route.socket == link->socket &&
      (malformed ? PX_FAIL(&why, PX_PROTOCOL, "malformed reply: %s", malformed->text)
                 : take_packet(link, &packet, &why)) != PX_OK) {
    snprintf(link->loss, sizeof link->loss, "said: %.*s", (int)strcspn(why.text, "\n"), why.text);
    if (!link->address.embedded) px_error_prefix(&why, "server %s: ", link->address.endpoint.text);
    /* The link stays after any other error, so that leaving tells the other workers why. */
    if (why.status == PX_PEER || link->standing_by)
      close_link(link, &why);
    else
      px_client_fail(link->client, &why);
  }
  px_unlock(&link->client->monitor);
  px_packet_free(&packet);
}

static void keep_alive(px_link *link) {
  const uint32_t timeout_ms = link->client->config.timeout_ms;
  if ((link->silent_ms += PX_TICK_MS) > timeout_ms) {
    char what[64];
    snprintf(what, sizeof what, "has not answered for %g s", timeout_ms / 1000.0);
    px_link_lose(link, PX_TIMEOUT, what,
                 has_session(link) ? "It is frozen or cut off; --timeout sets how long to wait."
                                   : "Check that paramux-server is running and listens there.");
  } else if (has_session(link) &&
             (link->since_ping_ms += PX_TICK_MS) >= PX_MIN(timeout_ms / 5, MAX_PING_GAP_MS)) {
    link->since_ping_ms = 0;
    px_link_send_bare(link, &(px_header){.type = PX_MSG_PING});
  }
}

static void on_tick(void *context) {
  px_link *link = context;
  px_lock(&link->client->monitor);
  const bool awaited =
      link->state >= PX_LINK_GREETING || (link->state == PX_LINK_DIALLING && !link->standing_by);
  if (awaited && !link->leaving) keep_alive(link);
  px_unlock(&link->client->monitor);
}

/* A plain link that the server rejects is tried again encrypted. Never the other way round. */
static void end_handshake(px_link *link, px_link_event event) {
  if (event == PX_LINK_UP) {
    link->state = PX_LINK_REACHED;
    link->was_reached = true;
  } else if (event != PX_LINK_REFUSED && !link->address.encrypt && !link->was_reached) {
    link->state = PX_LINK_REJECTED;
  } else if (link->standing_by) {
    return; /* ZeroMQ tries again */
  } else if (event == PX_LINK_REFUSED) {
    px_link_lose(link, PX_DENIED, "refused the key",
                 "Use a copy of the server's key file, with --key-file.");
  } else {
    px_link_lose(link, PX_DENIED,
                 "broke off the handshake: it has another key, or does not encrypt",
                 "Use a copy of the server's key file, with --key-file. If it runs with "
                 "--no-encrypt, give that here too.");
  }
}

static void on_event(void *context, px_socket *socket, px_link_event event) {
  px_link *link = context;
  px_lock(&link->client->monitor);
  const px_link_state state = socket == link->socket ? link->state : PX_LINK_CLOSED;
  if (state == PX_LINK_DIALLING)
    end_handshake(link, event);
  else if (state >= PX_LINK_REACHED && event == PX_LINK_DOWN)
    px_link_lose(link, PX_PEER, "closed the connection",
                 "It was stopped or has crashed; its log may say why.");
  px_notify(&link->client->monitor);
  px_unlock(&link->client->monitor);
}

px_status px_link_dial(px_link *link, px_error *err) {
  px_client *client = link->client;
  if (link->state == PX_LINK_REJECTED) {
    px_io_close(link->socket);
    link->address.encrypt = true;
  }
  const px_credentials credentials = {link->address.encrypt, client->config.keys,
                                      link->address.key};
  PX_TRY(px_io_connect(client->io, &link->address.endpoint,
                       link->address.embedded ? NULL : &credentials,
                       (px_sink){on_packet, on_tick, on_event, link}, &link->socket, err));
  link->state = link->address.embedded ? PX_LINK_REACHED : PX_LINK_DIALLING;
  return PX_OK;
}

/* The I/O thread ends each wait at the time-out. */
static px_status open_links(px_client *client, px_error *err) {
  PX_EACH_LINK (link, client) PX_TRY(px_link_dial(link, err));
  for (;; px_wait(&client->monitor)) {
    PX_TRY(px_client_report(client, err));
    bool settled = true;
    PX_EACH_LINK (link, client) {
      if (link->state == PX_LINK_REJECTED) PX_TRY(px_link_dial(link, err));
      if (link->state == PX_LINK_REACHED) px_link_greet(link);
      settled &= link->state == PX_LINK_CLOSED || link->state == PX_LINK_WHOLE;
    }
    if (settled) return PX_OK;
  }
}

px_status px_client_connect(px_io *io, const px_client_config *config, px_client **out,
                            px_error *err) {
  const uint32_t n_servers = config->n_servers, n_replicas = PX_MAX(config->n_replicas, 1);
  if (n_servers < 1 || n_servers > PX_PARTITIONS)
    return PX_FAIL(err, PX_INVALID, "a job needs from 1 to %d servers, not %u", PX_PARTITIONS,
                   n_servers);
  if (n_replicas > PX_MIN(n_servers, PX_MAX_REPLICAS))
    return PX_FAIL(err, PX_INVALID, "%u replicas need as many servers, and this job has %u",
                   n_replicas, n_servers);
  PX_ALLOC(*out, 1, err);
  px_client *client = *out;
  *client = (px_client){.io = io, .config = *config, .next_seq = 1, .credits = PX_CREDITS};
  client->config.servers = NULL;
  client->config.n_replicas = n_replicas;
  client->config.oldest_version = PX_MAX(config->oldest_version, PX_TRAINER_WIRE_VERSION);
  px_monitor_init(&client->monitor);
  PX_ALLOC(client->links, n_servers * n_replicas, err);
  for (uint32_t range = 0; range < n_servers; range++)
    for (uint32_t copy = 0; copy < n_replicas; copy++)
      client->links[client->n_links++] = (px_link){
          client, range, copy, config->servers[(range + copy) % n_servers], .counted_on = true};
  for (size_t i = 0; i < PX_CREDITS; i++) {
    client->requests[i].client = client;
    PX_ALLOC(client->requests[i].ranges, n_servers, err);
  }
  px_lock(&client->monitor);
  const px_status status = open_links(client, err);
  px_unlock(&client->monitor);
  return status;
}

void px_client_leave(px_client *client, const px_error *failure) {
  if (!client) return;
  px_header bye = {.type = PX_MSG_BYE, .code = failure ? failure->status : PX_OK};
  if (failure) px_text_copy(bye.text, sizeof bye.text, px_span_of(failure->text));
  px_lock(&client->monitor);
  PX_EACH_LINK (link, client) {
    link->leaving = true;
    if (has_session(link))
      px_link_send_bare(link, &bye);
    else
      link->state = PX_LINK_CLOSED;
  }
  const int64_t deadline_ms = px_now_ms() + LEAVE_WAIT_MS;
  PX_EACH_LINK (link, client)
    while (link->state != PX_LINK_CLOSED && px_wait_until(&client->monitor, deadline_ms)) continue;
  px_unlock(&client->monitor);
}

void px_client_free(px_client **client) {
  if (!*client) return;
  for (size_t i = 0; i < PX_CREDITS; i++) free((*client)->requests[i].ranges);
  px_monitor_destroy(&(*client)->monitor);
  free((*client)->links);
  free(*client);
  *client = NULL;
}

uint32_t px_client_servers(const px_client *client) { return client->config.n_servers; }

const char *px_client_endpoint(const px_client *client, uint32_t server) {
  return px_range_links(client, server)->address.endpoint.text;
}

uint32_t px_client_version(const px_client *client, uint32_t server) {
  return px_range_links(client, server)->version;
}

uint64_t px_client_mark(const px_client *client) {
  uint64_t mark = 0;
  PX_EACH_LINK (link, client) mark = px_random(mark, link->server_id);
  return PX_MAX(mark, PX_LOADING_MARK + 1);
}

void px_client_abort(px_client *client, const px_error *why) {
  px_lock(&client->monitor);
  px_client_fail(client, why);
  px_unlock(&client->monitor);
}

px_status px_client_check(px_client *client, px_error *err) {
  px_lock(&client->monitor);
  const px_status status = px_client_report(client, err);
  px_unlock(&client->monitor);
  return status;
}
