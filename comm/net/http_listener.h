/* Accepts an HTTP server's connections, counts them, and ends those that outstay their time.
 *
 * libmicrohttpd would drop a connection past its limit without a word, and its timeout starts anew
 * with every byte. So one thread here does both jobs. It accepts PX_HTTP_SPARE_CONNECTIONS beyond
 * the limit, to be told so; still more wait in the kernel's queue for their turn. */
#pragma once

#include "actors/base/status.h"

#include <stdatomic.h>
#include <sys/socket.h>

enum { PX_HTTP_SPARE_CONNECTIONS = 128 };

typedef enum {
  PX_HTTP_IDLE,      /* until a request's first line is whole */
  PX_HTTP_RECEIVING, /* until its body is */
  PX_HTTP_HANDLING,  /* the only phase with no time limit */
  PX_HTTP_SENDING,
} px_http_phase;

typedef struct px_http_socket {
  int descriptor;
  /* Written by the connection's thread and read by the listener's. A phase is stored after its
   * start and loaded before it, so a phase is never seen with an earlier one's start. */
  _Atomic px_http_phase phase;
  _Atomic int64_t since_ms;
  atomic_bool timed_out; /* set by the listener before it shuts the socket down */
  atomic_bool admitted;  /* it counts toward the limit; changes under the listener's lock */
  struct px_http_socket *previous, *next;
} px_http_socket;

void px_http_socket_enter(px_http_socket *socket, px_http_phase phase);

typedef struct {
  int descriptor; /* listening, and not blocking; the listener takes it over */
  uint32_t max_connections;
  int64_t timeout_ms;
  /* Takes a new socket over. Unless it returns false, px_http_listener_add follows on any thread.
   */
  bool (*accepted)(void *context, int descriptor, const struct sockaddr *peer, socklen_t size);
  void *context;
} px_http_listener_spec;

typedef struct px_http_listener px_http_listener;

/* *out is set before `accepted` is first called. */
PX_MUST_CHECK px_status px_http_listener_start(px_http_listener_spec spec, px_http_listener **out,
                                               px_error *err);

/* Stops accepting, and returns once all sockets are removed or after PX_HTTP_DRAIN_MS. */
void px_http_listener_drain(px_http_listener *listener);
bool px_http_listener_is_draining(const px_http_listener *listener);

/* After the drain, and once all sockets are removed. */
void px_http_listener_free(px_http_listener **listener);

/* A socket must stay open from the one call to the other. */
void px_http_listener_add(px_http_listener *listener, px_http_socket *socket, int descriptor);
void px_http_listener_remove(px_http_listener *listener, px_http_socket *socket);

/* Whether the socket is within the limit, or can be now. */
bool px_http_listener_admit(px_http_listener *listener, px_http_socket *socket);
