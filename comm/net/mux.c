/* The mux recv and mux send actors, and their side of the I/O thread. */
#include "comm/net/mux.h"

#include "actors/base/memory.h"
#include "actors/set/run.h"

typedef struct {
  px_mux mux;
  px_io *io;
  px_service service;
  px_message tick;
  atomic_bool tick_posted; /* clearing it hands `tick` back to the I/O thread */
  bool has_clock;
  px_actor *successor;
  _Atomic uint64_t n_refused;
} receiver;

static px_actor *receive(px_node *node, px_message *message) {
  receiver *self = node->state;
  if (message->type == PX_MUX_PACKET) {
    self->service.on_request(self->service.context, PX_CONTAINER(message, px_packet, message));
  } else if (message->type == PX_MUX_NOTICE) {
    self->service.on_notice(self->service.context, message);
  } else {
    atomic_store(&self->tick_posted, false);
    self->service.on_tick(self->service.context);
  }
  px_actor *successor = self->successor;
  self->successor = NULL;
  return successor;
}

static px_actor *send_reply(px_node *node, px_message *message) {
  px_packet *packet = PX_CONTAINER(message, px_packet, message);
  if (px_io_queue(&packet)) px_io_flush(*(px_io **)node->state);
  return NULL;
}

/* The offer is the whole answer: the client says hello again, on whichever link it ends up with. */
static bool offer_tls(receiver *self, const px_packet *hello) {
  px_packet *reply = px_packet_new(px_io_packets(self->io), &hello->route);
  if (!reply || !px_io_offer_tls(hello->route.socket, &reply->header.offer))
    return px_packet_free(&reply), false;
  reply->header.type = PX_MSG_REPLY;
  px_io_send(&reply);
  return true;
}

static void on_packet(void *context, px_packet *packet, const px_error *malformed) {
  receiver *self = context;
  if (malformed) {
    px_error why = *malformed;
    px_error_prefix(&why, "malformed message: ");
    px_mux_refuse(self->mux, &packet, &why);
    return;
  }
  if (packet->header.type == PX_MSG_HELLO && packet->header.wants_tls && offer_tls(self, packet)) {
    px_packet_free(&packet);
    return;
  }
  if (packet->header.type == PX_MSG_PING) {
    px_packet *pong = px_packet_new(px_io_packets(self->io), &packet->route);
    if (pong) {
      pong->header.type = PX_MSG_PONG;
      px_io_send(&pong);
    }
  }
  packet->message.type = PX_MUX_PACKET;
  px_node_post(self->mux.recv, &packet->message);
}

static void on_tick(void *context, px_socket *socket) {
  (void)socket;
  receiver *self = context;
  if (!atomic_exchange(&self->tick_posted, true)) px_node_post(self->mux.recv, &self->tick);
}

px_status px_mux_add(px_set *set, px_io *io, px_service service, px_mux *out, px_error *err) {
  static const px_kind recv_kind = {.name = "mux recv", .receive = receive, .link = PX_RECEIVES};
  static const px_kind send_kind = {.name = "mux send", .receive = send_reply, .link = PX_SENDS};
  PX_TRY(px_set_add(set, (px_node_spec){&recv_kind, "mux recv", 0, 0, sizeof(receiver)}, &out->recv,
                    err));
  PX_TRY(px_set_add(set, (px_node_spec){&send_kind, "mux send", 0, 0, sizeof io}, &out->send, err));
  *(receiver *)out->recv->state =
      (receiver){.mux = *out, .io = io, .service = service, .tick = {.type = PX_MUX_TICK}};
  *(px_io **)out->send->state = io;
  out->recv->channel = out->send->channel = out->recv;
  return px_set_post_arrow(out->recv, out->send, err);
}

px_status px_mux_listen(px_mux mux, px_endpoint *endpoint, const px_credentials *credentials,
                        px_error *err) {
  receiver *self = mux.recv->state;
  const px_sink sink = {
      .on_packet = on_packet, .on_tick = self->has_clock ? NULL : on_tick, .context = self};
  PX_TRY(px_io_listen(self->io, endpoint, credentials, sink, err));
  self->has_clock = true;
  return PX_OK;
}

void px_mux_post(px_mux mux, px_node *node, px_message *message) {
  receiver *self = mux.recv->state;
  px_actor *claimed = px_actor_deliver(&node->actor, message);
  if (!claimed) return;
  px_actor_schedule(self->successor);
  self->successor = claimed;
}

void px_mux_reply(px_mux mux, px_packet **packet) {
  if (*packet) px_mux_post(mux, mux.send, &(*packet)->message);
  *packet = NULL;
}

void px_mux_send_error(px_mux mux, const px_route *route, uint64_t seq, uint32_t chunk,
                       const px_error *why) {
  px_packet *reply = px_packet_new(px_io_packets(((receiver *)mux.recv->state)->io), route);
  if (!reply) return;
  reply->header =
      (px_header){.type = PX_MSG_ERROR, .seq = seq, .chunk = chunk, .code = why->status};
  px_text_copy(reply->header.text, sizeof reply->header.text, px_span_of(why->text));
  px_node_post(mux.send, &reply->message);
}

void px_mux_refuse(px_mux mux, px_packet **request, const px_error *why) {
  atomic_fetch_add(&((receiver *)mux.recv->state)->n_refused, 1);
  px_mux_send_error(mux, &(*request)->route, (*request)->header.seq, (*request)->header.chunk, why);
  px_packet_free(request);
}

uint64_t px_mux_refusals(px_mux mux) {
  return atomic_load(&((receiver *)mux.recv->state)->n_refused);
}
