/* Where an HTTP server listens, and whom it lets in. No message here ever shows a token. */
#pragma once

#include "actors/base/status.h"
#include "comm/net/http_options.h"

#include <netdb.h>
#include <sys/socket.h>

typedef struct {
  struct sockaddr_storage address;
  socklen_t address_size;
  char host[256];   /* as the user wrote it */
  char *token;      /* NULL if none is asked for */
  char *cert, *key; /* PEM; NULL without TLS */
} px_http_access;

/* Looks the address up and reads the files. Fails if there is no token and the address is not
 * loopback. Clear `access` even then. */
PX_MUST_CHECK px_status px_http_access_load(px_http_access *access, const px_http_options *options,
                                            px_error *err);
void px_http_access_clear(px_http_access *access);

enum { PX_HTTP_URL_BYTES = 96 };

/* Opens a listening socket that does not block. */
PX_MUST_CHECK px_status px_http_access_listen(const px_http_access *access, int *listener,
                                              char url[PX_HTTP_URL_BYTES], px_error *err);

/* Whether an Authorization header, which may be NULL, bears the token. Takes the same time wherever
 * the two differ. */
bool px_http_access_has_token(const px_http_access *access, const char *authorization);

/* Whether a Host header names loopback. A web page that points its own name at 127.0.0.1 (DNS
 * rebinding) reaches the port, but its browser sends that name. */
bool px_http_access_is_local_host(const px_http_access *access, const char *host);
