/* Addresses as users write them: tcp://HOST:PORT, HOST:PORT or ipc://PATH. */
#pragma once

#include "actors/base/status.h"
#include "actors/base/text.h"

enum { PX_ENDPOINT_BYTES = 320 };

typedef struct {
  char text[PX_ENDPOINT_BYTES]; /* for ZeroMQ, with the host as a number */
  bool local;                   /* its traffic never leaves this machine */
} px_endpoint;

/* Looks the host up, and may block for that. A listening endpoint may have the host `*` (every
 * interface) and port 0 (any free one). It fails with PX_INVALID only if a retry would too. */
PX_MUST_CHECK px_status px_endpoint_parse(px_span text, bool listening, px_endpoint *out,
                                          px_error *err);

/* 0 for an endpoint that is not TCP. */
uint16_t px_endpoint_port(const px_endpoint *endpoint);

/* Another port on the host of a TCP endpoint. */
px_endpoint px_endpoint_with_port(const px_endpoint *endpoint, uint16_t port);
