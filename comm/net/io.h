/* All sockets of a process, and the I/O thread that reads them.
 *
 * It never waits for compute, so pings are sent and answered however slow a step is. */
#pragma once

#include "comm/net/endpoint.h"
#include "comm/net/handshake.h"
#include "comm/wire/packet.h"

typedef struct px_io px_io;
typedef struct px_socket px_socket;

enum { PX_TICK_MS = 50 };

typedef enum {
  PX_LINK_UP,      /* the handshake is through */
  PX_LINK_REFUSED, /* the server does not know the key */
  PX_LINK_FAILED,  /* the handshake broke off */
  PX_LINK_DOWN     /* the connection closed */
} px_link_event;

/* Called one at a time, on the I/O thread or inside px_io_flush; none may block. */
typedef struct {
  /* Owns the packet from here on. `malformed` is NULL for a good one. If its status is PX_PEER, the
   * packet has only a route, on which TLS has failed for good. */
  void (*on_packet)(void *context, px_packet *packet, const px_error *malformed);
  /* About every PX_TICK_MS. Time-outs count ticks, so time spent suspended is not held against a
   * peer. */
  void (*on_tick)(void *context, px_socket *socket);
  /* For connecting sockets. */
  void (*on_event)(void *context, px_socket *socket, px_link_event event);
  void *context;
} px_sink;

PX_MUST_CHECK px_status px_io_new(px_io **out, px_error *err);

/* Closes every socket and frees every packet, wherever it is held. Stop the pool first. Sinks and
 * the owners of lent frames must outlive this call. */
void px_io_free(px_io **io);

px_recycler *px_io_packets(px_io *io);

/* Holds TLS records on their way out, and the frames that came under TLS. */
px_recycler *px_io_buffers(px_io *io);

/* Lets clients with this public key past the handshake. */
PX_MUST_CHECK px_status px_io_allow(px_io *io, const px_key *key, px_error *err);

/* Binds a ROUTER, and rewrites `endpoint` with the port it got. Without `credentials` there is
 * no socket: it serves the one client on this px_io that connects without them. One that
 * encrypts over TCP gets a second ROUTER on the same address, for TLS, with the same sink but for
 * its ticks. */
PX_MUST_CHECK px_status px_io_listen(px_io *io, px_endpoint *endpoint,
                                     const px_credentials *credentials, px_sink sink,
                                     px_error *err);

/* The port of the last such ROUTER, or 0. For the thread that asked to listen. */
uint16_t px_io_tls_port(const px_io *io);

/* For the sink of a listening socket: invites a client of it to its TLS socket. Returns false if
 * there is none, or no offer can be made. */
bool px_io_offer_tls(px_socket *socket, px_tls_offer *offer);

/* Takes up the offer of the server at `endpoint`. It tries once, and is up when the TLS handshake
 * is through; send nothing before. A sink may call it. */
PX_MUST_CHECK px_status px_io_connect_tls(px_io *io, const px_endpoint *endpoint,
                                          const px_tls_offer *offer, px_sink sink, px_socket **out,
                                          px_error *err);

/* Connects a DEALER, which keeps trying until the server is there. */
PX_MUST_CHECK px_status px_io_connect(px_io *io, const px_endpoint *endpoint,
                                      const px_credentials *credentials, px_sink sink,
                                      px_socket **out, px_error *err);

/* Closes the socket soon. Packets sent to it afterwards are dropped. */
void px_io_close(px_socket *socket);

/* Sends a packet along its route, from any thread, and frees it. One that its peer cannot take is
 * dropped: that peer is gone or has broken flow control, and a time-out will say so. */
void px_io_send(px_packet **packet);

/* The same, without the cost of waking the I/O thread. If it returns true, nothing more leaves
 * until the caller has called px_io_flush. */
PX_MUST_CHECK bool px_io_queue(px_packet **packet);

/* Not from a sink, nor under a lock that a sink or the release of a frame takes. */
void px_io_flush(px_io *io);
