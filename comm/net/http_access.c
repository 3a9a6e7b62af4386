/* Parses addresses, reads the token and the certificate, and checks headers against them. */
#include "comm/net/http_access.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>
#include <strings.h>

enum { MAX_TOKEN_BYTES = 4096, MAX_PEM_BYTES = 1 << 20 };

/* Copies the host of HOST, HOST:PORT, [HOST] or [HOST]:PORT. Returns what follows it, or NULL. */
static const char *take_host(const char *text, char *host, size_t capacity) {
  const bool bracketed = *text == '[';
  const char *start = text + bracketed, *end = strchrnul(start, bracketed ? ']' : ':');
  if (end == start || (bracketed && !*end)) return NULL;
  return px_text_copy(host, capacity, (px_span){start, (size_t)(end - start)}) ? end + bracketed
                                                                               : NULL;
}

static bool is_loopback(int family, const void *address) {
  return family == AF_INET ? *(const uint8_t *)address == IN_LOOPBACKNET
                           : memcmp(address, &in6addr_loopback, sizeof in6addr_loopback) == 0;
}

static bool listens_on_loopback(const px_http_access *access) {
  const struct sockaddr_in *v4 = (const void *)&access->address;
  const struct sockaddr_in6 *v6 = (const void *)&access->address;
  return access->address.ss_family == AF_INET ? is_loopback(AF_INET, &v4->sin_addr)
                                              : is_loopback(AF_INET6, &v6->sin6_addr);
}

static px_status resolve(px_http_access *access, const char *text, px_error *err) {
  const char *rest = take_host(text, access->host, sizeof access->host);
  uint64_t port = 0;
  if (!rest || *rest != ':' || !px_parse_u64(px_span_of(rest + 1), &port) || port > 65535)
    return PX_FAIL(err, PX_INVALID,
                   "\"%s\" is not an address to listen on\n  Write HOST:PORT, as in 127.0.0.1:8000 "
                   "or [::1]:8000.",
                   text);
  const struct addrinfo wanted = {.ai_family = *text == '[' ? AF_INET6 : AF_INET,
                                  .ai_socktype = SOCK_STREAM};
  struct addrinfo *found = NULL;
  const char *host = strcmp(access->host, "*") == 0 ? "0.0.0.0" : access->host;
  const int code = getaddrinfo(host, rest + 1, &wanted, &found);
  if (code)
    return PX_FAIL(err, code == EAI_AGAIN ? PX_TIMEOUT : PX_INVALID, "cannot listen on %s: %s",
                   text, gai_strerror(code));
  memcpy(&access->address, found->ai_addr, found->ai_addrlen);
  access->address_size = found->ai_addrlen;
  freeaddrinfo(found);
  return PX_OK;
}

static px_status read_text(const char *what, const char *path, size_t max_bytes, char **out,
                           px_error *err) {
  PX_ALLOC(*out, max_bytes + 2, err);
  FILE *file = fopen(path, "re");
  const size_t size = file ? fread(*out, 1, max_bytes + 1, file) : 0;
  const int code = !file || ferror(file) ? errno : 0;
  if (file) fclose(file);
  if (code)
    return PX_FAIL(err, PX_INVALID, "cannot read the %s %s: %s", what, path, strerror(code));
  if (size > max_bytes || strlen(*out) != size)
    return PX_FAIL(err, PX_INVALID, "the %s %s is not text of at most %zu bytes", what, path,
                   max_bytes);
  return PX_OK;
}

static px_status read_token(const char *path, char **out, px_error *err) {
  PX_TRY(read_text("token file", path, MAX_TOKEN_BYTES, out, err));
  char *token = *out;
  size_t size = 0;
  while (token[size] > ' ' && token[size] <= '~') size++;
  const bool more = token[size + strspn(token + size, " \t\r\n")];
  if (more || !size)
    return PX_FAIL(err, PX_INVALID,
                   "the token file %s %s\n  Make a token with: openssl rand -hex 32", path,
                   more ? "must hold one word of printable ASCII" : "is empty");
  token[size] = '\0';
  return PX_OK;
}

px_status px_http_access_load(px_http_access *access, const px_http_options *options,
                              px_error *err) {
  *access = (px_http_access){0};
  PX_TRY(resolve(access, options->listen, err));
  if (options->token_file)
    PX_TRY(read_token(options->token_file, &access->token, err));
  else if (!listens_on_loopback(access))
    return PX_FAIL(err, PX_INVALID,
                   "%s is not a loopback address, so it needs a bearer token\n  Make one with "
                   "openssl rand -hex 32, and name its file with --token-file.",
                   options->listen);
  if (!options->tls_cert != !options->tls_key)
    return PX_FAIL(err, PX_INVALID, "TLS needs both --tls-cert and --tls-key");
  if (!options->tls_cert) return PX_OK;
  PX_TRY(read_text("certificate", options->tls_cert, MAX_PEM_BYTES, &access->cert, err));
  return read_text("private key", options->tls_key, MAX_PEM_BYTES, &access->key, err);
}

void px_http_access_clear(px_http_access *access) {
  free(access->token);
  free(access->cert);
  free(access->key);
  *access = (px_http_access){0};
}

static void format_address(const struct sockaddr_storage *address, socklen_t size,
                           const char *scheme, char text[PX_HTTP_URL_BYTES]) {
  char host[64] = "", port[8] = "";
  getnameinfo((const void *)address, size, host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  snprintf(text, PX_HTTP_URL_BYTES, address->ss_family == AF_INET6 ? "%s[%s]:%s" : "%s%s:%s",
           scheme, host, port);
}

px_status px_http_access_listen(const px_http_access *access, int *listener,
                                char url[PX_HTTP_URL_BYTES], px_error *err) {
  struct sockaddr_storage address = access->address;
  socklen_t size = access->address_size;
  *listener = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (*listener < 0 || setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
      bind(*listener, (const struct sockaddr *)&address, size) || listen(*listener, SOMAXCONN) ||
      getsockname(*listener, (struct sockaddr *)&address, &size)) {
    const int code = errno;
    format_address(&access->address, access->address_size, "", url);
    return PX_FAIL(err, PX_IO, "cannot listen on %s: %s%s", url, strerror(code),
                   code == EADDRINUSE ? "\n  Choose another port, or 0 for any free one." : "");
  }
  format_address(&address, size, access->cert ? "https://" : "http://", url);
  return PX_OK;
}

bool px_http_access_has_token(const px_http_access *access, const char *authorization) {
  static const char scheme[] = "Bearer ";
  if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0) return false;
  const px_span given = px_span_trim(px_span_of(authorization + strlen(scheme)));
  return given.size == strlen(access->token) &&
         CRYPTO_memcmp(given.at, access->token, given.size) == 0;
}

bool px_http_access_is_local_host(const px_http_access *access, const char *host) {
  char name[sizeof access->host];
  if (!take_host(host, name, sizeof name)) return false;
  if (strcasecmp(name, access->host) == 0 || strcasecmp(name, "localhost") == 0) return true;
  const int family = *host == '[' ? AF_INET6 : AF_INET;
  struct in6_addr address;
  return inet_pton(family, name, &address) == 1 && is_loopback(family, &address);
}
