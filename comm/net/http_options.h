/* An HTTP server's address, guards and limits. */
#pragma once

#include <stdint.h>

typedef struct {
  const char *listen;             /* HOST:PORT or [IPv6]:PORT; port 0 is any free one */
  const char *token_file;         /* may be NULL on loopback */
  const char *tls_cert, *tls_key; /* PEM files; both or neither */
  uint64_t max_body_bytes;
  uint32_t max_connections;
  /* The time that a connection may be idle; and then, each, the time for a request to arrive and
   * for its reply to be taken. The handler's time does not count. */
  double idle_timeout_s;
} px_http_options;

/* How long a server that is stopping waits for its clients. */
enum { PX_HTTP_DRAIN_MS = 20000 };
