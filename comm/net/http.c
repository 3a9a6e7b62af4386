/* Takes each request from libmicrohttpd's callbacks through the guards to the handler, and back. */
#include "comm/net/http.h"

#include "actors/base/json.h"
#include "actors/base/memory.h"
#include "actors/base/module.h"
#include "actors/base/system.h"
#include "comm/net/http_access.h"
#include "comm/net/http_listener.h"
#include "comm/net/http_module.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

enum {
  STACK_BYTES = 8 << 20,
  HEADER_BYTES = 64 << 10,   /* libmicrohttpd's memory for a connection: headers, and one read */
  KEPT_BODY_BYTES = 1 << 20, /* a larger buffer is not kept for the next request */
  LINGER_MS = 2000,
};

struct px_http {
  const px_http_functions *mhd;
  struct MHD_Daemon *daemon;
  px_http_listener *listener;
  px_http_access access;
  px_http_handler handler;
  uint64_t max_body_bytes;
  uint32_t max_connections;
  double timeout_s;
  char url[PX_HTTP_URL_BYTES];
  char complaint[256]; /* the first that libmicrohttpd made while it started */
};

typedef struct {
  px_http_socket socket;
  px_http *http;
  struct MHD_Connection *mhd;
  void *state;
  bool headers_checked;
  char *body;
  size_t body_size, body_capacity, max_body_bytes;
} http_connection;

static const char *header(const http_connection *connection, const char *name) {
  return connection->http->mhd->lookup_connection_value(connection->mhd, MHD_HEADER_KIND, name);
}

const char *px_http_header(const px_http_request *request, const char *name) {
  return header(request->connection, name);
}

void px_http_refuse(px_http_reply *reply, unsigned status, const char *message) {
  free(reply->body);
  *reply = (px_http_reply){.status = status, .content_type = "application/json"};
  FILE *stream = open_memstream(&reply->body, &reply->size);
  if (!stream) return;
  px_json json;
  px_json_start(&json, stream, PX_JSON_COMPACT);
  px_json_object(&json, NULL);
  px_json_string(&json, "error", message);
  px_json_end(&json);
  const bool whole = px_json_finish(&json, &(px_error){0}) == PX_OK;
  if (fclose(stream) != 0 || !whole) reply->size = 0;
}

/* Closing a socket with unread bytes resets it, and a client that is still sending would then never
 * read the refusal. So they are read and dropped until the client closes, or for a short time. */
static void linger(int descriptor) {
  shutdown(descriptor, SHUT_WR);
  struct pollfd readable = {.fd = descriptor, .events = POLLIN};
  char dropped[1 << 16];
  const int64_t deadline_ms = px_now_ms() + LINGER_MS;
  for (int64_t left_ms = LINGER_MS; left_ms > 0; left_ms = deadline_ms - px_now_ms())
    if (poll(&readable, 1, (int)left_ms) <= 0 || recv(descriptor, dropped, sizeof dropped, 0) <= 0)
      break;
}

/* Answers a request that has not all arrived, and has libmicrohttpd close the connection. That
 * cannot reply in the middle of a body, so the reply is written here. */
PX_PRINTF(3)
static enum MHD_Result turn_away(http_connection *connection, unsigned status, const char *format,
                                 ...) {
  const px_http *http = connection->http;
  px_http_socket_enter(&connection->socket, PX_HTTP_HANDLING);
  if (http->handler.refused) http->handler.refused(http->handler.context, status);
  char message[256], text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  px_http_reply reply = {0};
  px_http_refuse(&reply, status, message);
  snprintf(text, sizeof text,
           "HTTP/1.1 %u %s\r\nConnection: close\r\n%sContent-Type: %s\r\nContent-Length: %zu\r\n"
           "\r\n%s",
           status, http->mhd->get_reason_phrase_for(status),
           status == 401   ? "WWW-Authenticate: Bearer\r\n"
           : status == 503 ? "Retry-After: 1\r\n"
                           : "",
           reply.content_type, reply.size, reply.size ? reply.body : "");
  free(reply.body);
  http->mhd->send(connection->mhd, text, strlen(text));
  linger(connection->socket.descriptor);
  return MHD_NO;
}

static enum MHD_Result refuse_size(http_connection *connection) {
  return turn_away(connection, 413, "the body is larger than the limit of %zu bytes",
                   connection->max_body_bytes);
}

static bool is_probe(const char *method, const char *path) {
  return strcmp(method, "GET") == 0 &&
         (strcmp(path, "/v2/health/live") == 0 || strcmp(path, "/v2/health/ready") == 0);
}

static enum MHD_Result check_headers(http_connection *connection, const char *method,
                                     const char *path) {
  px_http *http = connection->http;
  connection->headers_checked = true;
  connection->max_body_bytes = http->max_body_bytes;
  if (!px_http_listener_admit(http->listener, &connection->socket))
    return turn_away(connection, 503, "the limit of %" PRIu32 " connections is reached",
                     http->max_connections);
  if (!http->access.token) {
    const char *host = header(connection, "Host");
    if (host && !px_http_access_is_local_host(&http->access, host))
      return turn_away(connection, 403,
                       "the Host header must name loopback, as this server has no --token-file");
  } else if (!px_http_access_has_token(&http->access, header(connection, "Authorization"))) {
    if (!is_probe(method, path))
      return turn_away(connection, 401, "the bearer token is missing or wrong");
    connection->max_body_bytes = 0;
  }
  const char *encoding = header(connection, "Content-Encoding");
  if (encoding && strcasecmp(encoding, "identity") != 0)
    return turn_away(connection, 415,
                     "Content-Encoding %.40s is not supported; send the body uncompressed",
                     encoding);
  const char *length = header(connection, "Content-Length");
  uint64_t size = 0;
  if (length && px_parse_u64(px_span_of(length), &size) && size > connection->max_body_bytes)
    return refuse_size(connection);
  return MHD_YES;
}

/* The buffer grows with what arrives, and not with what a header announces. */
static enum MHD_Result take_body(http_connection *connection, const char *bytes, size_t size) {
  if (size > connection->max_body_bytes - connection->body_size) return refuse_size(connection);
  const size_t needed = connection->body_size + size + PX_HTTP_BODY_PADDING;
  if (needed > connection->body_capacity) {
    char *grown = px_grow(connection->body, &connection->body_capacity, needed, 1);
    if (!grown) return turn_away(connection, 503, "out of memory");
    connection->body = grown;
  }
  memcpy(connection->body + connection->body_size, bytes, size);
  connection->body_size += size;
  memset(connection->body + connection->body_size, 0, PX_HTTP_BODY_PADDING);
  return MHD_YES;
}

static enum MHD_Result send_reply(http_connection *connection, px_http_reply *reply) {
  const px_http_functions *mhd = connection->http->mhd;
  struct MHD_Response *response = mhd->create_response(reply->size, reply->body, free);
  if (!response) {
    free(reply->body);
    return MHD_NO;
  }
  const bool last =
      connection->socket.timed_out || px_http_listener_is_draining(connection->http->listener);
  const bool queued = (!reply->content_type ||
                       mhd->add_response_header(response, "Content-Type", reply->content_type)) &&
                      (!reply->header_name || mhd->add_response_header(response, reply->header_name,
                                                                       reply->header_value)) &&
                      (!last || mhd->add_response_header(response, "Connection", "close")) &&
                      mhd->queue_response(connection->mhd, reply->status, response);
  mhd->destroy_response(response);
  return queued ? MHD_YES : MHD_NO;
}

static enum MHD_Result answer(http_connection *connection, const char *method, const char *path) {
  static const char no_body[PX_HTTP_BODY_PADDING];
  const px_http_handler *handler = &connection->http->handler;
  const px_http_request request = {
      .method = method,
      .path = path,
      .body = {connection->body_size ? connection->body : no_body, connection->body_size},
      .state = &connection->state,
      .connection = connection};
  px_http_reply reply = {0};
  px_http_socket_enter(&connection->socket, PX_HTTP_HANDLING);
  handler->handle(handler->context, &request, &reply);
  if (!reply.status) px_http_refuse(&reply, 500, "the request got no answer");
  px_http_socket_enter(&connection->socket, PX_HTTP_SENDING);
  return send_reply(connection, &reply);
}

/* What it returns is the request's context in the two callbacks below. */
static void *on_request_line(void *context, const char *uri, struct MHD_Connection *mhd) {
  (void)uri;
  const px_http *http = context;
  http_connection *connection =
      http->mhd->get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  if (connection) px_http_socket_enter(&connection->socket, PX_HTTP_RECEIVING);
  return connection;
}

/* Called with the headers, then with each piece of the body, and then with none. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *mhd, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_size, void **request_context) {
  (void)context, (void)mhd, (void)version;
  http_connection *connection = *request_context;
  if (!connection) return MHD_NO;
  if (!connection->headers_checked) return check_headers(connection, method, path);
  const size_t size = *piece_size;
  *piece_size = 0;
  return size ? take_body(connection, piece, size) : answer(connection, method, path);
}

static void on_request_end(void *context, struct MHD_Connection *mhd, void **request_context,
                           enum MHD_RequestTerminationCode why) {
  (void)mhd, (void)why;
  const px_http *http = context;
  http_connection *connection = *request_context;
  if (!connection) return;
  if (connection->socket.timed_out && connection->socket.phase == PX_HTTP_RECEIVING)
    turn_away(connection, 408, "the request did not arrive within %g s", http->timeout_s);
  connection->headers_checked = false;
  connection->body_size = 0;
  if (connection->body_capacity > KEPT_BODY_BYTES) {
    free(connection->body);
    connection->body = NULL;
    connection->body_capacity = 0;
  }
  px_http_socket_enter(&connection->socket, PX_HTTP_IDLE);
}

/* Called before the connection's thread starts; and after it has ended, with the socket open. */
static void on_connection(void *context, struct MHD_Connection *mhd, void **socket_context,
                          enum MHD_ConnectionNotificationCode event) {
  px_http *http = context;
  http_connection *connection = *socket_context;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    const int descriptor =
        http->mhd->get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *socket_context = connection = malloc(sizeof *connection);
    if (!connection) {
      shutdown(descriptor, SHUT_RDWR);
      return;
    }
    *connection = (http_connection){.http = http, .mhd = mhd};
    px_http_listener_add(http->listener, &connection->socket, descriptor);
  } else if (connection) {
    px_http_listener_remove(http->listener, &connection->socket);
    if (connection->state && http->handler.free_state) http->handler.free_state(connection->state);
    free(connection->body);
    free(connection);
  }
}

static bool on_accepted(void *context, int descriptor, const struct sockaddr *peer,
                        socklen_t size) {
  const px_http *http = context;
  return http->mhd->add_connection(http->daemon, descriptor, peer, size) == MHD_YES;
}

/* Later complaints are about what one client sent, which gets its own answer. */
__attribute__((format(printf, 2, 0))) static void on_complaint(void *context, const char *format,
                                                               va_list arguments) {
  px_http *http = context;
  if (http->daemon || *http->complaint) return;
  vsnprintf(http->complaint, sizeof http->complaint, format, arguments);
  http->complaint[strcspn(http->complaint, "\n")] = '\0';
}

static px_status start_daemon(px_http *http, const px_http_options *options, px_error *err) {
  const bool tls = http->access.cert;
  struct MHD_OptionItem tls_options[] = {
      {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, http->access.cert},
      {MHD_OPTION_HTTPS_MEM_KEY, 0, http->access.key},
      {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
      {MHD_OPTION_END, 0, NULL}};
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                         MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | MHD_USE_ERROR_LOG |
                         (tls ? MHD_USE_TLS : 0);
  sigset_t all, before; /* its threads inherit the mask */
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  // clang-format off
  http->daemon = http->mhd->start_daemon(flags, 0, NULL, NULL, on_request, http,
      MHD_OPTION_EXTERNAL_LOGGER, on_complaint, http,
      MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
      MHD_OPTION_URI_LOG_CALLBACK, on_request_line, http,
      MHD_OPTION_NOTIFY_COMPLETED, on_request_end, http,
      MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT32_MAX, /* the listener keeps the real one */
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES,
      MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
      MHD_OPTION_ARRAY, tls_options,
      MHD_OPTION_END);
  // clang-format on
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (http->daemon) return PX_OK;
  if (!tls) return PX_FAIL(err, PX_IO, "cannot start the HTTP server: %s", http->complaint);
  return PX_FAIL(err, PX_INVALID,
                 "cannot use the certificate %s with the key %s: %s\n  Both must be PEM files, and "
                 "the key must have no passphrase.",
                 options->tls_cert, options->tls_key, http->complaint);
}

static px_status reserve_descriptors(uint32_t max_connections, px_error *err) {
  px_descriptors_allow_many();
  if (px_descriptors_check((size_t)max_connections + PX_HTTP_SPARE_CONNECTIONS, err) == PX_OK)
    return PX_OK;
  return px_error_prefix(err, "cannot allow %" PRIu32 " HTTP connections: ", max_connections);
}

px_status px_http_start(const px_http_options *options, px_http_handler handler, px_http **out,
                        px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_http *http = *out;
  if (!options->max_connections || !(options->idle_timeout_s > 0))
    return PX_FAIL(err, PX_INVALID, "the limits on connections and idle time must be above 0");
  *http = (px_http){.handler = handler,
                    .max_body_bytes = options->max_body_bytes,
                    .max_connections = options->max_connections,
                    .timeout_s = PX_MIN(options->idle_timeout_s, 1e9)};
  PX_TRY(px_http_access_load(&http->access, options, err));
  const void *module = NULL;
  if (px_module_load("http", &module, err) != PX_OK) {
    px_error_append(err, "\n  Install libmicrohttpd; on Debian, the package libmicrohttpd-dev.");
    return px_error_prefix(err, "the HTTP server cannot be loaded: ");
  }
  http->mhd = module;
  PX_TRY(reserve_descriptors(options->max_connections, err));
  PX_TRY(start_daemon(http, options, err));
  px_http_listener_spec spec = {.max_connections = options->max_connections,
                                .timeout_ms = (int64_t)(http->timeout_s * 1000),
                                .accepted = on_accepted,
                                .context = http};
  PX_TRY(px_http_access_listen(&http->access, &spec.descriptor, http->url, err));
  return px_http_listener_start(spec, &http->listener, err);
}

const char *px_http_url(const px_http *http) { return http->url; }

void px_http_stop(px_http **stopped) {
  px_http *http = *stopped;
  if (!http) return;
  if (http->listener) px_http_listener_drain(http->listener);
  if (http->daemon) http->mhd->stop_daemon(http->daemon);
  px_http_listener_free(&http->listener);
  px_http_access_clear(&http->access);
  free(http);
  *stopped = NULL;
}
