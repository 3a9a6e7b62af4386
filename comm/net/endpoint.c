/* Checks and resolves endpoints. ZeroMQ itself would retry a mistyped host in silence. */
#include "comm/net/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static bool skip_prefix(px_span *text, const char *prefix) {
  const size_t size = strlen(prefix);
  if (text->size < size || memcmp(text->at, prefix, size) != 0) return false;
  *text = (px_span){text->at + size, text->size - size};
  return true;
}

/* Only an answer that the name has no address is the user's to mend. A resolver that is down, or a
 * look-up with no memory or descriptor to spare, is worth a retry. */
static px_status look_up_failure(const char *host, int code, px_error *err) {
  const bool local = code == EAI_SYSTEM || errno == EMFILE || errno == ENFILE;
  const px_status status = local || code == EAI_MEMORY ? PX_IO
                           : code == EAI_AGAIN         ? PX_TIMEOUT
                                                       : PX_INVALID;
  return PX_FAIL(err, status, "cannot find an IPv4 address for the host \"%s\": %s", host,
                 local ? strerror(errno) : gai_strerror(code));
}

static px_status resolve(const char *host, uint64_t port, px_endpoint *out, px_error *err) {
  struct addrinfo *found = NULL;
  const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  errno = 0;
  const int code = getaddrinfo(host, NULL, &wanted, &found);
  if (code) return look_up_failure(host, code, err);
  struct sockaddr_in address;
  memcpy(&address, found->ai_addr, sizeof address);
  freeaddrinfo(found);
  char number[INET_ADDRSTRLEN];
  inet_ntop(AF_INET, &address.sin_addr, number, sizeof number);
  snprintf(out->text, sizeof out->text, "tcp://%s:%u", number, (unsigned)port);
  out->local = ntohl(address.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return PX_OK;
}

/* ZeroMQ deletes whatever is at an ipc path before it binds, be it a live server's socket or a
 * user's file. Only a socket that nobody listens on may go. */
static px_status check_path_is_free(const char *path, px_error *err) {
  struct stat info;
  if (lstat(path, &info) != 0) return PX_OK;
  if (!S_ISSOCK(info.st_mode))
    return PX_FAIL(err, PX_INVALID, "cannot listen on ipc://%s: a file of that name exists", path);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  px_text_copy(address.sun_path, sizeof address.sun_path, px_span_of(path));
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (probe < 0) return PX_FAIL(err, PX_IO, "cannot listen on ipc://%s: %s", path, strerror(errno));
  const bool dead =
      connect(probe, (const void *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
  close(probe);
  return dead ? PX_OK
              : PX_FAIL(err, PX_IO, "cannot listen on ipc://%s: %s", path, strerror(EADDRINUSE));
}

px_status px_endpoint_parse(px_span text, bool listening, px_endpoint *out, px_error *err) {
  px_span rest = text;
  if (skip_prefix(&rest, "ipc://") && rest.size &&
      px_text_copy(out->text, sizeof out->text, text)) {
    out->local = true;
    return listening ? check_path_is_free(out->text + strlen("ipc://"), err) : PX_OK;
  }
  skip_prefix(&rest, "tcp://");
  const char *colon = memchr(rest.at, ':', rest.size);
  char host[256];
  uint64_t port = 0;
  if (!colon || colon == rest.at ||
      !px_text_copy(host, sizeof host, (px_span){rest.at, (size_t)(colon - rest.at)}) ||
      !px_parse_u64((px_span){colon + 1, rest.size - strlen(host) - 1}, &port) || port > 65535 ||
      (!port && !listening))
    return PX_FAIL(err, PX_INVALID,
                   "\"%.*s\" is not an endpoint\n  Write tcp://HOST:PORT or ipc://PATH.",
                   PX_SPAN_ARGS(text));
  return resolve(listening && strcmp(host, "*") == 0 ? "0.0.0.0" : host, port, out, err);
}

uint16_t px_endpoint_port(const px_endpoint *endpoint) {
  px_span text = px_span_of(endpoint->text);
  uint64_t port = 0;
  return skip_prefix(&text, "tcp://") &&
                 px_parse_u64(px_span_of(strrchr(endpoint->text, ':') + 1), &port)
             ? (uint16_t)port
             : 0;
}

px_endpoint px_endpoint_with_port(const px_endpoint *endpoint, uint16_t port) {
  px_endpoint other = {.local = endpoint->local};
  snprintf(other.text, sizeof other.text, "%.*s:%u",
           (int)(strrchr(endpoint->text, ':') - endpoint->text), endpoint->text, port);
  return other;
}
