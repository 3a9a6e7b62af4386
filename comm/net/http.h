/* An HTTP/1.1 server on libmicrohttpd, which loads when the first one starts.
 *
 * Each connection has a thread, with all signals blocked and a stack of 8 MiB, on which the handler
 * runs and may block. The handler sees only whole requests that passed the guards and the limits.
 * The server refuses the others itself, without waiting for their bodies, and closes:
 *
 *   401  no bearer token, or a wrong one; GET /v2/health/live and /v2/health/ready need none
 *   403  there is no token file, and the Host header does not name loopback
 *   408  a request took longer than `idle_timeout_s` to arrive; over TLS it only closes
 *   413  a body is larger than `max_body_bytes`
 *   415  a body is compressed
 *   503  `max_connections` others are open */
#pragma once

#include "actors/base/status.h"
#include "actors/base/text.h"
#include "comm/net/http_options.h"

enum { PX_HTTP_BODY_PADDING = 64 };

/* Valid until the handler returns. */
typedef struct {
  const char *method, *path; /* the path is decoded, and has no query */
  px_span body;              /* followed by PX_HTTP_BODY_PADDING zero bytes */
  void **state;              /* the handler's own, for this connection; NULL at first */
  void *connection;          /* private */
} px_http_request;

/* NULL if there is none. The name's case does not matter. */
const char *px_http_header(const px_http_request *request, const char *name);

/* The handler gets it zeroed. A status left at 0 is sent as 500. */
typedef struct {
  unsigned status;
  const char *content_type; /* may be NULL */
  char *body;               /* from malloc, or NULL; the server frees it */
  size_t size;
  const char *header_name; /* one more header, unless NULL */
  char header_value[64];
} px_http_reply;

/* Replaces the reply with {"error": message}, which is valid JSON whatever the message's bytes. */
void px_http_refuse(px_http_reply *reply, unsigned status, const char *message);

/* The functions are called from many threads at once. All but `handle` may be NULL. */
typedef struct {
  void (*handle)(void *context, const px_http_request *request, px_http_reply *reply);
  void (*free_state)(void *state); /* for a state that is not NULL, once its connection is closed */
  void (*refused)(void *context, unsigned status); /* the server's own refusals, for counting */
  void *context;
} px_http_handler;

typedef struct px_http px_http;

/* The options' texts need not outlive the call. Stop *out even if this fails. */
PX_MUST_CHECK px_status px_http_start(const px_http_options *options, px_http_handler handler,
                                      px_http **out, px_error *err);

/* Such as http://127.0.0.1:8000, with the port that was picked. */
const char *px_http_url(const px_http *http);

/* Stops accepting and closes idle connections. Requests in flight, also those still arriving, get
 * PX_HTTP_DRAIN_MS to be answered. Returns once no handler runs. */
void px_http_stop(px_http **stopped);
