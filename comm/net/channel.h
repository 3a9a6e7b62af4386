/* Packets under TLS, to and from one peer of a ZeroMQ socket.
 *
 * The records travel in ZeroMQ messages of one frame, here called pieces. A large packet takes
 * several, so that encrypting, sending and decrypting overlap. Only a few pieces are inside ZeroMQ
 * at a time: the other packets wait unencrypted, and so a slow peer costs no copy of them.
 *
 * Not thread-safe, and it uses the socket. After a failure it sends and receives nothing more. */
#pragma once

#include "comm/net/keys.h"
#include "comm/wire/packet.h"

typedef struct px_channel px_channel;

/* What the channels of an I/O thread share. All of it must outlive ZeroMQ's context. */
typedef struct {
  px_recycler *packets, *buffers;
  msgpack_zone *scratch;
  int wake_descriptor; /* an eventfd, written when px_channel_pump has work */
} px_channel_pools;

/* `route` names the peer, and is given to every packet that comes. A route with no peer makes this
 * the client, which begins the handshake at once. */
PX_MUST_CHECK px_status px_channel_new(const px_channel_pools *pools, void *handle,
                                       const px_route *route, const px_key *secret,
                                       px_channel **out, px_error *err);

/* Drops the packets that wait. */
void px_channel_free(px_channel **channel);

/* Whether the handshake is through. Nothing may be sent before. */
bool px_channel_is_ready(const px_channel *channel);

/* Takes the packet, and pumps. */
bool px_channel_send(px_channel *channel, px_packet **packet);

/* Encrypts and sends a bounded share of what waits. Returns whether any is left. */
bool px_channel_pump(px_channel *channel);

/* Sends an empty piece. Returns false if the connection has closed or the channel has failed. */
bool px_channel_probe(px_channel *channel);

/* Lends a piece, until px_channel_receive has returned PX_PENDING or PX_PEER. */
void px_channel_feed(px_channel *channel, zmq_msg_t *piece);

/* The next packet. PX_PENDING: there is none yet. PX_PROTOCOL: its header is malformed. PX_PEER:
 * there is none, and the channel has failed. */
PX_MUST_CHECK px_status px_channel_receive(px_channel *channel, px_packet **out, px_error *err);
