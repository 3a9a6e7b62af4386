/* The poll loop. A socket is set up by the thread that asks for it and then handed over for good;
 * its px_socket lives as long as the px_io, so a route never dangles. */
#include "comm/io.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_SOCKETS = 4096, READS_A_TURN = 16, SCRATCH_BYTES = 32768 };

/* Left to TCP, the tries to reach a host that was cut off would end up minutes apart. */
enum { CONNECT_AGAIN_MS = 3000 };

struct px_socket {
  px_io *io;
  void *handle, *monitor;
  bool routed;
  atomic_bool closing;
  px_sink sink;
};

struct px_io {
  void *context;
  px_recycler *packets;
  msgpack_zone *scratch;
  px_mailbox outbox;
  int wake_descriptor;
  px_thread thread;
  atomic_bool stopping;
  _Atomic(void *) gate;
  atomic_size_t n_sockets; /* storing it publishes sockets[n - 1] to the thread */
  px_socket *sockets[MAX_SOCKETS];
  zmq_pollitem_t items[2 * MAX_SOCKETS + 2];
  px_monitor monitor; /* guards adding sockets, and the keys */
  px_key *allowed;
  size_t n_allowed, allowed_capacity;
};

static void wake(px_io *io) { eventfd_write(io->wake_descriptor, 1); }

void px_io_send(px_packet **packet) {
  px_io *io = (*packet)->route.socket->io;
  if (px_mailbox_put(&io->outbox, &(*packet)->message)) wake(io);
  *packet = NULL;
}

static void empty_outbox(px_io *io) {
  do {
    for (px_message *message = px_mailbox_take(&io->outbox), *next; message; message = next) {
      next = message->next;
      px_packet *packet = PX_CONTAINER(message, px_packet, message);
      if (packet->route.socket->handle) px_packet_send(packet, packet->route.socket->handle);
      px_packet_free(&packet);
    }
  } while (!px_mailbox_rest(&io->outbox));
}

static void read_packets(px_io *io, px_socket *socket) {
  for (int i = 0; i < READS_A_TURN; i++) {
    px_packet *packet = px_packet_new(io->packets, &(px_route){.socket = socket});
    px_error err;
    const px_status status =
        packet ? px_packet_receive(packet, socket->handle, socket->routed, io->scratch, &err)
               : PX_PENDING;
    if (status == PX_PENDING) {
      px_packet_free(&packet);
      return;
    }
    socket->sink.on_packet(socket->sink.context, packet, status == PX_OK ? NULL : &err);
  }
}

static void read_event(px_socket *socket) {
  uint16_t event = 0; /* the first two bytes of the first frame; the second is an address */
  if (zmq_recv(socket->monitor, &event, sizeof event, ZMQ_DONTWAIT) < 0) return;
  zmq_recv(socket->monitor, NULL, 0, ZMQ_DONTWAIT);
  const px_link_event meaning = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED     ? PX_LINK_UP
                                : event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH ? PX_LINK_REFUSED
                                : event == ZMQ_EVENT_DISCONNECTED          ? PX_LINK_DOWN
                                                                           : PX_LINK_FAILED;
  socket->sink.on_event(socket->sink.context, socket, meaning);
}

static void close_handles(px_socket *socket) {
  if (socket->monitor) zmq_socket_monitor(socket->handle, NULL, 0);
  if (socket->monitor) zmq_close(socket->monitor);
  if (socket->handle) zmq_close(socket->handle);
  socket->handle = socket->monitor = NULL;
}

static void poll_once(px_io *io, size_t n_sockets, long timeout_ms) {
  void *gate = atomic_load(&io->gate);
  zmq_pollitem_t *item = io->items;
  *item++ = (zmq_pollitem_t){.fd = io->wake_descriptor, .events = ZMQ_POLLIN};
  if (gate) *item++ = (zmq_pollitem_t){.socket = gate, .events = ZMQ_POLLIN};
  for (size_t i = 0; i < n_sockets; i++) {
    px_socket *socket = io->sockets[i];
    if (atomic_load(&socket->closing)) close_handles(socket);
    if (socket->handle) *item++ = (zmq_pollitem_t){.socket = socket->handle, .events = ZMQ_POLLIN};
    if (socket->monitor)
      *item++ = (zmq_pollitem_t){.socket = socket->monitor, .events = ZMQ_POLLIN};
  }
  if (zmq_poll(io->items, (int)(item - io->items), timeout_ms) <= 0) return;

  item = io->items;
  eventfd_t n_wakes;
  if (item++->revents) eventfd_read(io->wake_descriptor, &n_wakes);
  if (gate && item++->revents) {
    px_lock(&io->monitor);
    px_handshake_answer(gate, io->allowed, io->n_allowed);
    px_unlock(&io->monitor);
  }
  for (size_t i = 0; i < n_sockets; i++) {
    px_socket *socket = io->sockets[i];
    if (socket->handle && item++->revents) read_packets(io, socket);
    if (socket->monitor && item++->revents) read_event(socket);
  }
}

static void *run(void *argument) {
  px_io *io = argument;
  int64_t tick_at_ms = px_now_ms() + PX_TICK_MS;
  while (!atomic_load(&io->stopping)) {
    empty_outbox(io);
    const size_t n_sockets = atomic_load(&io->n_sockets);
    const int64_t left_ms = tick_at_ms - px_now_ms();
    poll_once(io, n_sockets, PX_MAX(left_ms, 0));
    if (left_ms > 0) continue;
    tick_at_ms = px_now_ms() + PX_TICK_MS;
    for (size_t i = 0; i < n_sockets; i++) {
      const px_socket *socket = io->sockets[i];
      if (socket->handle && socket->sink.on_tick) socket->sink.on_tick(socket->sink.context);
    }
  }
  return NULL;
}

px_status px_io_new(px_io **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_io *io = *out;
  px_monitor_init(&io->monitor);
  io->wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  /* A context of its own, not czmq's: that one is global, and takes over signals and exit. */
  io->context = zmq_ctx_new();
  if (io->wake_descriptor < 0 || !io->context ||
      zmq_ctx_set(io->context, ZMQ_MAX_SOCKETS, 3 * MAX_SOCKETS) != 0)
    return PX_FAIL(err, PX_IO, "cannot start ZeroMQ: %s", strerror(errno));
  if (!(io->scratch = msgpack_zone_new(SCRATCH_BYTES))) return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_packets_new(&io->packets, err));
  return px_thread_start(&io->thread, "px-io", run, io, err);
}

void px_io_free(px_io **io) {
  px_io *self = *io;
  if (!self) return;
  atomic_store(&self->stopping, true);
  wake(self);
  px_thread_join(&self->thread);
  for (size_t i = 0; i < self->n_sockets; i++) close_handles(self->sockets[i]);
  if (self->gate) zmq_close(self->gate);
  while (self->context && zmq_ctx_term(self->context) != 0 && errno == EINTR) continue;
  px_recycler_free(&self->packets);
  for (size_t i = 0; i < self->n_sockets; i++) free(self->sockets[i]);
  if (self->scratch) msgpack_zone_free(self->scratch);
  if (self->wake_descriptor >= 0) close(self->wake_descriptor);
  px_monitor_destroy(&self->monitor);
  free(self->allowed);
  free(self);
  *io = NULL;
}

px_recycler *px_io_packets(px_io *io) { return io->packets; }

static px_status add_key(px_io *io, const px_key *key, px_error *err) {
  PX_RESERVE(io->allowed, io->allowed_capacity, io->n_allowed + 1, err);
  io->allowed[io->n_allowed++] = *key;
  return PX_OK;
}

px_status px_io_allow(px_io *io, const px_key *key, px_error *err) {
  px_lock(&io->monitor);
  const px_status status = add_key(io, key, err);
  px_unlock(&io->monitor);
  return status;
}

static bool set_int(void *handle, int option, int value) {
  return zmq_setsockopt(handle, option, &value, sizeof value) == 0;
}

static bool configure(px_socket *socket, const px_credentials *credentials) {
  void *handle = socket->handle =
      zmq_socket(socket->io->context, socket->routed ? ZMQ_ROUTER : ZMQ_DEALER);
  const int64_t max_frame_bytes = PX_MAX_PAYLOAD_BYTES + PX_MAX_HEADER_BYTES;
  /* No lingering, or closing would hang on a dead peer: whatever must arrive is acknowledged. The
   * send queue has room for all that a client's credits allow, so an honest peer never fills it. */
  return handle && set_int(handle, ZMQ_LINGER, 0) &&
         set_int(handle, ZMQ_SNDHWM, 2 * PX_CREDITS * PX_MAX_CHUNKS) &&
         set_int(handle, ZMQ_TCP_KEEPALIVE, 1) && set_int(handle, ZMQ_BACKLOG, 1024) &&
         set_int(handle, ZMQ_CONNECT_TIMEOUT, CONNECT_AGAIN_MS) &&
         zmq_setsockopt(handle, ZMQ_MAXMSGSIZE, &max_frame_bytes, sizeof max_frame_bytes) == 0 &&
         (!socket->routed ||
          (set_int(handle, ZMQ_ROUTER_MANDATORY, 1) && set_int(handle, ZMQ_ROUTER_HANDOVER, 1))) &&
         (!credentials || px_handshake_secure(handle, socket->routed, credentials));
}

static bool bind_router(px_socket *socket, px_endpoint *endpoint, bool guarded) {
  px_io *io = socket->io;
  if (guarded && !io->gate) io->gate = px_handshake_open_gate(io->context);
  size_t size = sizeof endpoint->text;
  return (!guarded || io->gate) && zmq_bind(socket->handle, endpoint->text) == 0 &&
         zmq_getsockopt(socket->handle, ZMQ_LAST_ENDPOINT, endpoint->text, &size) == 0;
}

/* ZMTP heartbeats drop busy peers, so a monitor watches for a closed connection instead. */
static bool connect_dealer(px_socket *socket, const px_endpoint *endpoint, bool watched) {
  const int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                     ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                     ZMQ_EVENT_DISCONNECTED;
  char name[64];
  snprintf(name, sizeof name, "inproc://events-%p", (void *)socket);
  if (watched) {
    if (zmq_socket_monitor(socket->handle, name, events) != 0) return false;
    socket->monitor = zmq_socket(socket->io->context, ZMQ_PAIR);
    if (!socket->monitor || zmq_connect(socket->monitor, name) != 0) return false;
  }
  return zmq_connect(socket->handle, endpoint->text) == 0;
}

static px_status add_socket(px_io *io, bool routed, px_endpoint *endpoint,
                            const px_credentials *credentials, px_sink sink, px_socket **out,
                            px_error *err) {
  px_socket *socket = NULL;
  PX_ALLOC(socket, 1, err);
  *socket = (px_socket){.io = io, .routed = routed, .sink = sink};
  px_lock(&io->monitor);
  errno = EMFILE;
  const bool ready = io->n_sockets < MAX_SOCKETS && configure(socket, credentials) &&
                     (routed ? bind_router(socket, endpoint, credentials)
                             : connect_dealer(socket, endpoint, credentials));
  const int code = errno;
  if (ready) {
    *out = io->sockets[io->n_sockets] = socket;
    atomic_fetch_add(&io->n_sockets, 1);
  }
  px_unlock(&io->monitor);
  wake(io);
  if (ready) return PX_OK;
  close_handles(socket);
  free(socket);
  return PX_FAIL(
      err, PX_IO, "cannot %s %s: %s%s", routed ? "listen on" : "connect to", endpoint->text,
      zmq_strerror(code),
      code == EADDRINUSE
          ? "\n  Stop the program that has this port, or use another; port 0 picks a free one."
          : "");
}

px_status px_io_listen(px_io *io, px_endpoint *endpoint, const px_credentials *credentials,
                       px_sink sink, px_error *err) {
  px_socket *socket = NULL;
  return add_socket(io, true, endpoint, credentials, sink, &socket, err);
}

px_status px_io_connect(px_io *io, const px_endpoint *endpoint, const px_credentials *credentials,
                        px_sink sink, px_socket **out, px_error *err) {
  px_endpoint copy = *endpoint;
  return add_socket(io, false, &copy, credentials, sink, out, err);
}

void px_io_close(px_socket *socket) {
  atomic_store(&socket->closing, true);
  wake(socket->io);
}
