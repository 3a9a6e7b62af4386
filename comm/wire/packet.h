/* One wire message in memory: its route, its decoded header and its frames. */
#pragma once

#include "actors/base/recycler.h"
#include "actors/runtime/mailbox.h"
#include "comm/wire/messages.h"

#include <zmq.h>

/* A socket and a ZeroMQ routing id: where a message came from, and so where its reply goes. It
 * travels with every request, which is what lets a server answer many peers in any order. */
typedef struct {
  struct px_socket *socket;
  uint64_t tls_peer; /* on a server's TLS socket: see comm/net/tls_peers.h */
  uint8_t peer_size; /* 0 on a client's socket */
  uint8_t peer[255];
} px_route;

typedef struct {
  px_message message;
  px_route route;
  px_header header;
  uint32_t n_frames;
  zmq_msg_t frames[PX_MAX_FRAMES];
} px_packet;

/* A recycler for packets. Freeing it frees every packet, wherever it is. */
PX_MUST_CHECK px_status px_packets_new(px_recycler **out, px_error *err);

/* A packet with no frames and a zeroed header. NULL when memory runs out. */
px_packet *px_packet_new(px_recycler *packets, const px_route *route);

/* A second packet that shares the first one's frames. NULL when memory runs out. */
px_packet *px_packet_share(px_recycler *packets, px_packet *packet);

void px_packet_free(px_packet **packet);

/* Adds a frame that holds a copy of the bytes. */
PX_MUST_CHECK px_status px_packet_add_copy(px_packet *packet, const void *bytes, size_t size,
                                           px_error *err);

/* Adds a frame that shares the bytes of another packet's. */
void px_packet_add_shared(px_packet *packet, px_packet *from, uint32_t frame);

/* Adds a frame without a copy. `release` is called once, on any thread, when nothing reads the
 * bytes any more; on failure too. */
PX_MUST_CHECK px_status px_packet_add_loan(px_packet *packet, const void *bytes, size_t size,
                                           zmq_free_fn *release, void *context, px_error *err);

/* Received frames may be unaligned: read them with memcpy. */
static inline const char *px_frame_bytes(px_packet *packet, uint32_t frame) {
  return zmq_msg_data(&packet->frames[frame]);
}

/* SIZE_MAX for a frame that is not there. */
static inline size_t px_frame_size(const px_packet *packet, uint32_t frame) {
  return frame < packet->n_frames ? zmq_msg_size(&packet->frames[frame]) : SIZE_MAX;
}

typedef struct {
  size_t size;
  char bytes[PX_MAX_HEADER_BYTES];
} px_header_bytes;

/* Returns false if it is too long. */
bool px_header_encode(const px_header *header, px_header_bytes *out);

/* Begins a message on a ROUTER by naming its peer, and does nothing on a DEALER. Returns false if
 * the peer is gone or reads nothing; the rest of the message cannot be refused. */
bool px_route_address(const px_route *route, void *socket);

/* Reads the peer with which a message on a ROUTER begins. Returns false if there is none. */
bool px_route_receive(px_route *route, void *socket);

/* Reads one message without blocking. PX_PENDING: there is none. PX_PROTOCOL: it is malformed, and
 * the packet holds its route and whatever was decoded. */
PX_MUST_CHECK px_status px_packet_receive(px_packet *packet, void *socket, bool routed,
                                          msgpack_zone *scratch, px_error *err);

/* Sends without blocking. Returns false if the peer is gone or reads nothing. */
bool px_packet_send(px_packet *packet, void *socket);
