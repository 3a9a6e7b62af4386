/* A server's two network actors. Mux recv takes packets from any number of sockets and hands them
 * to a service; mux send returns each reply to the socket and peer that its request came from. */
#pragma once

#include "actors/set/set.h"
#include "comm/net/io.h"

/* All three run inside the mux recv actor, so a service needs no locks. */
typedef struct {
  /* Owns the packet from here on. Pings come too, though they have been answered already. */
  void (*on_request)(void *context, px_packet *packet);
  /* As in px_sink, but ticks are skipped while the actor is behind. */
  void (*on_tick)(void *context);
  /* A message of type PX_MUX_NOTICE that another actor posted. */
  void (*on_notice)(void *context, px_message *notice);
  void *context;
} px_service;

enum { PX_MUX_PACKET, PX_MUX_TICK, PX_MUX_NOTICE };

typedef struct {
  px_node *recv, *send;
} px_mux;

PX_MUST_CHECK px_status px_mux_add(px_set *set, px_io *io, px_service service, px_mux *out,
                                   px_error *err);

/* As px_io_listen. Only once the set is compiled. */
PX_MUST_CHECK px_status px_mux_listen(px_mux mux, px_endpoint *endpoint,
                                      const px_credentials *credentials, px_error *err);

/* As px_node_post, for a service's handlers. The last idle actor that one posts to runs next on the
 * same thread. */
void px_mux_post(px_mux mux, px_node *node, px_message *message);

/* Posts a packet to the mux send actor in that way. Accepts a NULL packet. */
void px_mux_reply(px_mux mux, px_packet **packet);

/* Sends an error about one chunk, or with a `seq` of 0 about a whole session. */
void px_mux_send_error(px_mux mux, const px_route *route, uint64_t seq, uint32_t chunk,
                       const px_error *why);

/* Turns a request into the error that answers it, and sends that. */
void px_mux_refuse(px_mux mux, px_packet **request, const px_error *why);

/* How many messages were refused. */
uint64_t px_mux_refusals(px_mux mux);
