/* A socket that is late is only shut down here. Its own thread then wakes, and ends it. */
#include "comm/net/http_listener.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/net/http_options.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

enum {
  TICK_MS = 50,
  SPARE_TIMEOUT_MS = 1000, /* for a connection past the limit to ask, and be refused */
  /* While draining, a client that was active this recently may have a request on its way. */
  DRAINING_IDLE_MS = 200,
};

struct px_http_listener {
  px_http_listener_spec spec;
  px_thread thread;
  atomic_bool draining;
  px_monitor monitor; /* guards the rest */
  px_http_socket *sockets;
  uint64_t n_open, n_admitted, n_ever_added;
};

void px_http_socket_enter(px_http_socket *socket, px_http_phase phase) {
  atomic_store_explicit(&socket->since_ms, px_now_ms(), memory_order_relaxed);
  atomic_store_explicit(&socket->phase, phase, memory_order_release);
}

bool px_http_listener_admit(px_http_listener *listener, px_http_socket *socket) {
  if (socket->admitted) return true;
  px_lock(&listener->monitor);
  socket->admitted = listener->n_admitted < listener->spec.max_connections;
  listener->n_admitted += socket->admitted;
  px_unlock(&listener->monitor);
  return socket->admitted;
}

void px_http_listener_add(px_http_listener *listener, px_http_socket *socket, int descriptor) {
  *socket = (px_http_socket){.descriptor = descriptor};
  px_http_socket_enter(socket, PX_HTTP_IDLE);
  px_http_listener_admit(listener, socket);
  px_lock(&listener->monitor);
  socket->next = listener->sockets;
  if (socket->next) socket->next->previous = socket;
  listener->sockets = socket;
  listener->n_open++;
  listener->n_ever_added++;
  px_notify(&listener->monitor);
  px_unlock(&listener->monitor);
}

void px_http_listener_remove(px_http_listener *listener, px_http_socket *socket) {
  px_lock(&listener->monitor);
  *(socket->previous ? &socket->previous->next : &listener->sockets) = socket->next;
  if (socket->next) socket->next->previous = socket->previous;
  listener->n_open--;
  listener->n_admitted -= socket->admitted;
  px_notify(&listener->monitor);
  px_unlock(&listener->monitor);
}

/* Only the reading side is shut down where that will do. A request that has just arrived is then
 * still answered, and one that is late can be told so. */
static void end_late_sockets(px_http_listener *listener) {
  const int64_t now_ms = px_now_ms();
  px_lock(&listener->monitor);
  for (px_http_socket *socket = listener->sockets; socket; socket = socket->next) {
    const px_http_phase phase = socket->phase;
    int64_t limit_ms = listener->spec.timeout_ms;
    if (!socket->admitted) limit_ms = PX_MIN(limit_ms, SPARE_TIMEOUT_MS);
    if (listener->draining && phase == PX_HTTP_IDLE) limit_ms = PX_MIN(limit_ms, DRAINING_IDLE_MS);
    if (phase == PX_HTTP_HANDLING || now_ms - socket->since_ms <= limit_ms) continue;
    socket->timed_out = true;
    shutdown(socket->descriptor, phase == PX_HTTP_SENDING ? SHUT_RDWR : SHUT_RD);
  }
  px_unlock(&listener->monitor);
}

/* Returns false if none is waiting. Otherwise it returns once the socket is counted. */
static bool accept_one(px_http_listener *listener) {
  struct sockaddr_storage peer;
  socklen_t size = sizeof peer;
  const int descriptor = accept4(listener->spec.descriptor, (struct sockaddr *)&peer, &size,
                                 SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (descriptor < 0 && errno == EAGAIN) return false;
  px_lock(&listener->monitor);
  const uint64_t n_before = listener->n_ever_added;
  px_unlock(&listener->monitor);
  if (descriptor >= 0) {
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!listener->spec.accepted(listener->spec.context, descriptor, (struct sockaddr *)&peer,
                                 size))
      return true;
  }
  /* With no descriptor to spare, this is a pause before the next try. */
  const int64_t deadline_ms = px_now_ms() + TICK_MS;
  px_lock(&listener->monitor);
  while (listener->n_ever_added == n_before && px_wait_until(&listener->monitor, deadline_ms)) {
  }
  px_unlock(&listener->monitor);
  return true;
}

/* Waits for at most a tick. */
static bool wait_for_fewer_than(px_http_listener *listener, uint64_t count) {
  px_lock(&listener->monitor);
  if (listener->n_open >= count) px_wait_until(&listener->monitor, px_now_ms() + TICK_MS);
  const bool fewer = listener->n_open < count;
  px_unlock(&listener->monitor);
  return fewer;
}

static void *run(void *argument) {
  px_http_listener *listener = argument;
  const uint64_t max_open = (uint64_t)listener->spec.max_connections + PX_HTTP_SPARE_CONNECTIONS;
  struct pollfd waiting = {.fd = listener->spec.descriptor, .events = POLLIN};
  for (int64_t check_at_ms = 0; !listener->draining;) {
    if (wait_for_fewer_than(listener, max_open) && poll(&waiting, 1, TICK_MS) > 0)
      accept_one(listener);
    if (px_now_ms() < check_at_ms) continue;
    end_late_sockets(listener);
    check_at_ms = px_now_ms() + TICK_MS;
  }
  /* Clients in the kernel's queue count themselves connected, and may have sent a request. */
  const int64_t start_ms = px_now_ms();
  while (px_now_ms() < start_ms + DRAINING_IDLE_MS && wait_for_fewer_than(listener, max_open) &&
         accept_one(listener)) {
  }
  shutdown(listener->spec.descriptor, SHUT_RDWR);
  do end_late_sockets(listener);
  while (!wait_for_fewer_than(listener, 1) && px_now_ms() < start_ms + PX_HTTP_DRAIN_MS);
  return NULL;
}

px_status px_http_listener_start(px_http_listener_spec spec, px_http_listener **out,
                                 px_error *err) {
  px_http_listener *listener = *out = calloc(1, sizeof *listener);
  if (!listener) {
    close(spec.descriptor);
    return PX_OUT_OF_MEMORY(err);
  }
  listener->spec = spec;
  px_monitor_init(&listener->monitor);
  return px_thread_start(&listener->thread, "px-http", run, listener, err);
}

void px_http_listener_drain(px_http_listener *listener) {
  listener->draining = true;
  px_thread_join(&listener->thread);
}

bool px_http_listener_is_draining(const px_http_listener *listener) { return listener->draining; }

void px_http_listener_free(px_http_listener **listener) {
  if (!*listener) return;
  close((*listener)->spec.descriptor);
  px_monitor_destroy(&(*listener)->monitor);
  free(*listener);
  *listener = NULL;
}
