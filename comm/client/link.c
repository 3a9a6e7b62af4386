/* The I/O thread sends the pings and counts the time-outs, so a slow step never looks like a dead
 * worker. */
#include "comm/client/link.h"

#include "actors/base/memory.h"
#include "comm/client/request.h"
#include "comm/wire/partition.h"

enum { MAX_PING_GAP_MS = 1000, MAX_TLS_WAIT_MS = 2000 };

static px_sink sink_of(px_link *link);

/* While the job starts, any link that is still open may yet hold the range. */
static bool is_held(const px_client *client, uint32_t range) {
  const px_link *links = px_range_links(client, range);
  for (const px_link *link = links; link < links + client->config.n_replicas; link++)
    if (link->state != PX_LINK_CLOSED && !link->standing_by) return true;
  return false;
}

static void close_trial(px_link *link) {
  if (link->trial) px_io_close(link->trial);
  link->trial = NULL;
}

static void close_link(px_link *link, const px_error *why) {
  px_client *client = link->client;
  const bool was_read = link == px_range_reader(client, link->range);
  link->state = PX_LINK_CLOSED;
  px_io_close(link->socket);
  close_trial(link);
  /* Only a lost peer is made up for: any other error would come from every copy, or is the user's
   * to mend. A copy that is being refilled may fail in any way. */
  const bool lost_peer = why->status == PX_PEER || why->status == PX_TIMEOUT;
  if (!link->standing_by && !(lost_peer && is_held(client, link->range))) {
    px_error last = *why;
    if (lost_peer && client->config.n_replicas > 1)
      px_error_append(&last, "\n  No other server has a whole copy of its rows.");
    px_client_fail(client, &last);
  }
  px_requests_drop_link(link, was_read ? px_range_reader(client, link->range) : NULL);
  px_notify(&client->monitor);
}

void px_link_lose(px_link *link, px_status status, const char *what, const char *advice) {
  px_error why;
  px_error_set(&why, status, "the server at %s %s\n  %s", link->address.endpoint.text, what,
               advice);
  px_text_copy(link->loss, sizeof link->loss, px_span_of(what));
  close_link(link, &why);
}

/* A client outside any job sends too little to gain from it. */
static bool wants_tls(const px_link *link) {
  return link->address.encrypt && link->client->config.n_workers && !link->tls_port &&
         px_endpoint_port(&link->address.endpoint);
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
                   .async = config->async,
                   .wants_tls = wants_tls(link),
                   .tls_failed = link->tls_failure[0]});
}

static void stay_on_curve(px_link *link, const char *why) {
  close_trial(link);
  px_text_copy(link->tls_failure, sizeof link->tls_failure, (px_span){why, strcspn(why, "\n")});
  px_link_greet(link);
}

static void try_tls(px_link *link, const px_tls_offer *offer) {
  px_error why;
  link->tls_port = offer->port;
  if (px_io_connect_tls(link->client->io, &link->address.endpoint, offer, sink_of(link),
                        &link->trial, &why) != PX_OK)
    stay_on_curve(link, why.text);
}

static bool is_trial(const px_link *link, const px_socket *socket) {
  return link->state == PX_LINK_GREETING && socket == link->trial;
}

static void end_trial(px_link *link, px_link_event event) {
  if (event != PX_LINK_UP) {
    stay_on_curve(link, "the connection was refused");
    return;
  }
  px_io_close(link->socket);
  link->socket = link->trial;
  link->trial = NULL;
  px_link_greet(link);
}

void px_link_report(const px_link *link, px_log *log) {
  if (px_link_has_session(link) && link->tls_failure[0])
    px_log_warn(log,
                "the server at %s cannot be reached with TLS on its port %u (%s), so its traffic "
                "is encrypted with CURVE, which is slower. Choose that port with paramux-server "
                "--tls-port, and open it.",
                link->address.endpoint.text, link->tls_port, link->tls_failure);
}

static px_status accept_hello(px_link *link, const px_header *hello, px_error *err) {
  if (hello->offer.port && wants_tls(link)) return try_tls(link, &hello->offer), PX_OK;
  if (link->trial) return PX_FAIL(err, PX_PROTOCOL, "it answered a hello twice");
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
  /* An open that is refused for its arguments has that error as its reply; see px_request_reply. */
  const bool refuses_open = header->code == PX_INVALID && header->seq &&
                            link->client->config.n_replicas == 1 &&
                            link->client->requests[header->seq % PX_CREDITS].opens;
  if (header->type == PX_MSG_ERROR && !refuses_open) {
    const bool known = header->code > PX_PENDING && header->code < PX_STATUS_COUNT;
    px_error_set(err, known ? header->code : PX_PROTOCOL, "%s", header->text);
    return err->status;
  }
  return link->state == PX_LINK_GREETING ? accept_hello(link, header, err)
                                         : px_requests_receive(link, packet, err);
}

static void lose_tls(px_link *link, const px_error *why) {
  char what[sizeof link->loss];
  snprintf(what, sizeof what, "is cut off, as TLS failed: %.90s", why->text);
  px_link_lose(link, PX_PEER, what,
               "Something between the two hosts changes, repeats or cuts their traffic.");
}

static void on_packet(void *context, px_packet *packet, const px_error *malformed) {
  px_link *link = context;
  px_error why;
  px_lock(&link->client->monitor);
  const bool current = link->state >= PX_LINK_GREETING && packet->route.socket == link->socket;
  if (is_trial(link, packet->route.socket)) {
    stay_on_curve(link, malformed ? malformed->text : "it spoke out of turn");
  } else if (current && malformed && malformed->status == PX_PEER) {
    lose_tls(link, malformed);
  } else if (current &&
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
                 px_link_has_session(link)
                     ? "It is frozen or cut off; --timeout sets how long to wait."
                     : "Check that paramux-server is running and listens there.");
  } else if (link->trial && link->silent_ms >= PX_MIN(timeout_ms / 4, MAX_TLS_WAIT_MS)) {
    stay_on_curve(link, "no answer"); /* in time for the other workers, who wait for this one */
  } else if (px_link_has_session(link) &&
             (link->since_ping_ms += PX_TICK_MS) >= PX_MIN(timeout_ms / 5, MAX_PING_GAP_MS)) {
    link->since_ping_ms = 0;
    px_link_send_bare(link, &(px_header){.type = PX_MSG_PING});
  }
}

static void on_tick(void *context, px_socket *socket) {
  px_link *link = context;
  px_lock(&link->client->monitor);
  const bool awaited =
      link->state >= PX_LINK_GREETING || (link->state == PX_LINK_DIALLING && !link->standing_by);
  if (awaited && !link->leaving && socket == link->socket) keep_alive(link);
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
  if (is_trial(link, socket))
    end_trial(link, event);
  else if (state == PX_LINK_DIALLING)
    end_handshake(link, event);
  else if (state >= PX_LINK_REACHED && event == PX_LINK_DOWN)
    px_link_lose(link, PX_PEER, "closed the connection",
                 "It was stopped or has crashed; its log may say why.");
  px_notify(&link->client->monitor);
  px_unlock(&link->client->monitor);
}

static px_sink sink_of(px_link *link) { return (px_sink){on_packet, on_tick, on_event, link}; }

px_status px_link_dial(px_link *link, px_error *err) {
  px_client *client = link->client;
  if (link->state == PX_LINK_REJECTED) {
    px_io_close(link->socket);
    link->address.encrypt = true;
  }
  link->tls_port = 0;
  link->tls_failure[0] = 0;
  const px_credentials credentials = {link->address.encrypt, client->config.keys,
                                      .server_key = link->address.key};
  PX_TRY(px_io_connect(client->io, &link->address.endpoint,
                       link->address.embedded ? NULL : &credentials, sink_of(link), &link->socket,
                       err));
  link->state = link->address.embedded ? PX_LINK_REACHED : PX_LINK_DIALLING;
  return PX_OK;
}
