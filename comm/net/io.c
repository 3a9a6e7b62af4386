/* The poll loop. A socket is set up by the thread that asks for it, and from then on is used only
 * under `socket_lock`. Its px_socket lives as long as the px_io, so a route never dangles. */
#include "comm/net/io.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/net/accept.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SOCKETS = 4096, READS_A_TURN = 16, SCRATCH_BYTES = 32768 };

/* Left to TCP, the tries to reach a host that was cut off would end up minutes apart. */
enum { CONNECT_AGAIN_MS = 3000 };

/* ZeroMQ aborts if it runs out of descriptors while it starts, and tries for ever, in silence, to
 * make a connection that it has none for. The first takes 7 and a link 4. The rest is a margin for
 * what other threads open meanwhile. */
enum { DESCRIPTORS_TO_START = 16, DESCRIPTORS_A_LINK = 8 };

struct px_socket {
  px_io *io;
  void *handle, *monitor;
  int descriptors[2]; /* of those two; see is_readable */
  px_socket *peer;    /* the other end of a link inside the process, which has no handle */
  bool routed, awaits_peer, closed;
  bool unread; /* it may hold messages that its descriptor will not announce */
  atomic_bool closing;
  px_sink sink;
};

struct px_io {
  void *context;
  px_recycler *packets;
  msgpack_zone *scratch;
  px_mailbox outbox;
  atomic_bool outbox_is_ours;  /* setting it hands the I/O thread the charge of the outbox */
  pthread_mutex_t socket_lock; /* taken before any sink's lock */
  int wake_descriptor;
  px_thread thread;
  atomic_bool stopping;
  _Atomic(void *) zap;
  atomic_size_t n_sockets; /* storing it publishes sockets[n - 1] to the thread */
  px_socket *sockets[MAX_SOCKETS];
  struct pollfd items[2 * MAX_SOCKETS + 2];
  px_monitor monitor; /* guards adding sockets, and the keys */
  px_key *allowed;
  size_t n_allowed, allowed_capacity;
};

static void wake(px_io *io) { eventfd_write(io->wake_descriptor, 1); }

/* A socket's descriptor tells only of news, and any use of the socket may take that in. So after
 * each use it has to be asked this. */
static bool is_readable(void *handle) {
  int events = 0;
  return handle && zmq_getsockopt(handle, ZMQ_EVENTS, &events, &(size_t){sizeof events}) == 0 &&
         (events & ZMQ_POLLIN);
}

static int descriptor_of(void *handle) {
  int descriptor = -1;
  if (handle) zmq_getsockopt(handle, ZMQ_FD, &descriptor, &(size_t){sizeof descriptor});
  return descriptor;
}

bool px_io_queue(px_packet **packet) {
  px_packet *queued = *packet;
  *packet = NULL;
  return px_mailbox_put(&queued->route.socket->io->outbox, &queued->message);
}

void px_io_send(px_packet **packet) {
  px_io *io = (*packet)->route.socket->io;
  if (!px_io_queue(packet)) return;
  atomic_store(&io->outbox_is_ours, true);
  wake(io);
}

static void deliver(px_packet *packet) {
  px_socket *socket = packet->route.socket, *peer = socket->peer;
  if (peer && !socket->closed && !peer->closed) {
    packet->route.socket = peer;
    peer->sink.on_packet(peer->sink.context, packet, NULL);
    return;
  }
  if (socket->handle) px_packet_send(packet, socket->handle);
  px_packet_free(&packet);
  if (!socket->unread && (socket->unread = is_readable(socket->handle))) wake(socket->io);
}

void px_io_flush(px_io *io) {
  pthread_mutex_lock(&io->socket_lock);
  do {
    for (px_message *message = px_mailbox_take(&io->outbox), *next; message; message = next) {
      next = message->next;
      deliver(PX_CONTAINER(message, px_packet, message));
    }
  } while (!px_mailbox_rest(&io->outbox));
  pthread_mutex_unlock(&io->socket_lock);
}

/* Returns whether there may be more. */
static bool read_packets(px_io *io, px_socket *socket) {
  for (int i = 0; i < READS_A_TURN; i++) {
    px_packet *packet = px_packet_new(io->packets, &(px_route){.socket = socket});
    px_error err;
    const px_status status =
        packet ? px_packet_receive(packet, socket->handle, socket->routed, io->scratch, &err)
               : PX_PENDING;
    if (status == PX_PENDING) {
      const bool more = !packet; /* memory ran out */
      px_packet_free(&packet);
      return more;
    }
    socket->sink.on_packet(socket->sink.context, packet, status == PX_OK ? NULL : &err);
  }
  return true;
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
  socket->descriptors[0] = socket->descriptors[1] = -1;
  socket->closed = true;
}

/* `items` tells what its two descriptors did. Events wait for the packets that came before them. */
static void serve_socket(px_socket *socket, struct pollfd items[2]) {
  if (atomic_load(&socket->closing)) close_handles(socket);
  if (socket->unread || items[0].revents || items[1].revents) {
    const bool was_unread = socket->unread;
    socket->unread = socket->handle && read_packets(socket->io, socket);
    while (!socket->unread && (was_unread || items[1].revents) && is_readable(socket->monitor))
      read_event(socket);
  }
  for (size_t i = 0; i < 2; i++) items[i] = (struct pollfd){socket->descriptors[i], POLLIN, 0};
}

/* Does what the last poll has called for. Returns whether any of that is left. */
static bool take_turn(px_io *io, size_t n_sockets, bool ticks) {
  eventfd_t n_wakes;
  if (io->items[0].revents) eventfd_read(io->wake_descriptor, &n_wakes);
  bool unread = false;
  pthread_mutex_lock(&io->socket_lock);
  void *zap = atomic_load(&io->zap);
  if (zap && (io->items[1].revents || io->items[1].fd < 0)) {
    io->items[1].fd = descriptor_of(zap);
    px_lock(&io->monitor);
    while (is_readable(zap)) px_handshake_answer(zap, io->allowed, io->n_allowed);
    px_unlock(&io->monitor);
  }
  for (size_t i = 0; i < n_sockets; i++) {
    px_socket *socket = io->sockets[i];
    serve_socket(socket, &io->items[2 + 2 * i]);
    unread |= socket->unread;
    if (ticks && !socket->closed && socket->sink.on_tick)
      socket->sink.on_tick(socket->sink.context);
  }
  pthread_mutex_unlock(&io->socket_lock);
  if (atomic_exchange(&io->outbox_is_ours, false)) px_io_flush(io);
  return unread;
}

/* From Linux 6.12 on, a thread with a short time slice need not wait out that of a computing one
 * when it wakes. It gets no larger share. Older kernels ignore the wish. */
static void ask_for_short_slices(void) {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
  } attributes = {0}; /* struct sched_attr, which older C libraries lack */
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.slice_ns = 100000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/* ZeroMQ starts its threads with its first socket, and they inherit that thread's slice. */
static void *start_zeromq(void *context) {
  ask_for_short_slices();
  void *first = zmq_socket(context, ZMQ_PAIR);
  if (first) zmq_close(first);
  return NULL;
}

static void *run(void *argument) {
  px_io *io = argument;
  ask_for_short_slices();
  io->items[0] = (struct pollfd){io->wake_descriptor, POLLIN, 0};
  io->items[1] = (struct pollfd){-1, POLLIN, 0};
  int64_t tick_at_ms = px_now_ms() + PX_TICK_MS;
  for (size_t n_sockets = 0, unread = false; !atomic_load(&io->stopping);) {
    const int64_t left_ms = tick_at_ms - px_now_ms();
    poll(io->items, 2 + 2 * n_sockets, unread ? 0 : (int)PX_MAX(left_ms, 0));
    if (left_ms <= 0) tick_at_ms = px_now_ms() + PX_TICK_MS;
    unread = take_turn(io, n_sockets, left_ms <= 0);
    /* Only now, as that turn may have taken the wake-up of a socket that has been added. */
    for (; n_sockets < atomic_load(&io->n_sockets); n_sockets++, unread = true)
      io->items[2 + 2 * n_sockets].fd = io->items[3 + 2 * n_sockets].fd = -1;
  }
  return NULL;
}

px_status px_io_new(px_io **out, px_error *err) {
  if (px_descriptors_check(DESCRIPTORS_TO_START, err) != PX_OK)
    return px_error_prefix(err, "cannot start ZeroMQ: ");
  PX_ALLOC(*out, 1, err);
  px_io *io = *out;
  px_monitor_init(&io->monitor);
  pthread_mutex_init(&io->socket_lock, NULL);
  io->wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  /* A context of its own, not czmq's: that one is global, and takes over signals and exit. */
  io->context = zmq_ctx_new();
  if (io->wake_descriptor < 0 || !io->context ||
      zmq_ctx_set(io->context, ZMQ_MAX_SOCKETS, 3 * MAX_SOCKETS) != 0)
    return PX_FAIL(err, PX_IO, "cannot start ZeroMQ: %s", strerror(errno));
  px_thread starter = {0};
  PX_TRY(px_thread_start(&starter, "px-io", start_zeromq, io->context, err));
  px_thread_join(&starter);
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
  if (self->zap) zmq_close(self->zap);
  while (self->context && zmq_ctx_term(self->context) != 0 && errno == EINTR) continue;
  px_recycler_free(&self->packets);
  for (size_t i = 0; i < self->n_sockets; i++) free(self->sockets[i]);
  if (self->scratch) msgpack_zone_free(self->scratch);
  if (self->wake_descriptor >= 0) close(self->wake_descriptor);
  px_monitor_destroy(&self->monitor);
  pthread_mutex_destroy(&self->socket_lock);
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

static bool configure(px_socket *socket, const px_endpoint *endpoint,
                      const px_credentials *credentials) {
  void *handle = socket->handle =
      zmq_socket(socket->io->context, socket->routed ? ZMQ_ROUTER : ZMQ_DEALER);
  const int64_t max_frame_bytes = PX_MAX_PAYLOAD_BYTES + PX_MAX_HEADER_BYTES;
  /* TCP sizes its own buffers. Those of ipc are small, and each filling wakes two threads. */
  const bool is_ipc = strncmp(endpoint->text, "ipc:", 4) == 0;
  if (is_ipc && socket->routed) px_accept_guard();
  /* No lingering, or closing would hang on a dead peer: whatever must arrive is acknowledged. The
   * send queue has room for all that a client's credits allow, so an honest peer never fills it. */
  return handle && set_int(handle, ZMQ_LINGER, 0) &&
         set_int(handle, ZMQ_SNDHWM, 2 * PX_CREDITS * PX_MAX_CHUNKS) &&
         set_int(handle, ZMQ_TCP_KEEPALIVE, 1) && set_int(handle, ZMQ_BACKLOG, 1024) &&
         (!is_ipc || set_int(handle, ZMQ_SNDBUF, PX_MAX_PAYLOAD_BYTES)) &&
         set_int(handle, ZMQ_CONNECT_TIMEOUT, CONNECT_AGAIN_MS) &&
         zmq_setsockopt(handle, ZMQ_MAXMSGSIZE, &max_frame_bytes, sizeof max_frame_bytes) == 0 &&
         (!socket->routed ||
          (set_int(handle, ZMQ_ROUTER_MANDATORY, 1) && set_int(handle, ZMQ_ROUTER_HANDOVER, 1))) &&
         px_handshake_secure(handle, socket->routed, credentials);
}

static bool bind_router(px_socket *socket, px_endpoint *endpoint) {
  px_io *io = socket->io;
  if (!io->zap) io->zap = px_handshake_open_zap(io->context);
  size_t size = sizeof endpoint->text;
  return io->zap && zmq_bind(socket->handle, endpoint->text) == 0 &&
         zmq_getsockopt(socket->handle, ZMQ_LAST_ENDPOINT, endpoint->text, &size) == 0;
}

/* ZMTP heartbeats drop busy peers, so a monitor watches for a closed connection instead. */
static bool connect_dealer(px_socket *socket, const px_endpoint *endpoint) {
  const int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                     ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                     ZMQ_EVENT_DISCONNECTED;
  char name[64];
  snprintf(name, sizeof name, "inproc://events-%p", (void *)socket);
  if (zmq_socket_monitor(socket->handle, name, events) != 0) return false;
  socket->monitor = zmq_socket(socket->io->context, ZMQ_PAIR);
  return socket->monitor && zmq_connect(socket->monitor, name) == 0 &&
         zmq_connect(socket->handle, endpoint->text) == 0;
}

/* A link inside the process passes packets as they are, and wakes no thread to do so. */
static bool find_peer(px_socket *client) {
  const px_io *io = client->io;
  for (size_t i = 0; i < io->n_sockets && !client->peer; i++) {
    px_socket *server = io->sockets[i];
    if (server->awaits_peer)
      server->awaits_peer = false, server->peer = client, client->peer = server;
  }
  errno = ECONNREFUSED;
  return client->peer;
}

static bool open_socket(px_socket *socket, px_endpoint *endpoint,
                        const px_credentials *credentials) {
  socket->awaits_peer = !credentials && socket->routed;
  if (!credentials) return socket->routed || find_peer(socket);
  return configure(socket, endpoint, credentials) &&
         (socket->routed ? bind_router(socket, endpoint) : connect_dealer(socket, endpoint));
}

static px_status add_socket(px_io *io, bool routed, px_endpoint *endpoint,
                            const px_credentials *credentials, px_sink sink, px_socket **out,
                            px_error *err) {
  const char *verb = routed ? "listen on" : "connect to";
  if (credentials && px_descriptors_check(DESCRIPTORS_A_LINK, err) != PX_OK)
    return px_error_prefix(err, "cannot %s %s: ", verb, endpoint->text);
  px_socket *socket = NULL;
  PX_ALLOC(socket, 1, err);
  *socket = (px_socket){.io = io, .routed = routed, .unread = true, .sink = sink};
  px_lock(&io->monitor);
  errno = EMFILE;
  const bool ready = io->n_sockets < MAX_SOCKETS && open_socket(socket, endpoint, credentials);
  const int code = errno;
  if (ready) {
    socket->descriptors[0] = descriptor_of(socket->handle);
    socket->descriptors[1] = descriptor_of(socket->monitor);
    *out = io->sockets[io->n_sockets] = socket;
    atomic_fetch_add(&io->n_sockets, 1);
  }
  px_unlock(&io->monitor);
  wake(io);
  if (ready) return PX_OK;
  close_handles(socket);
  free(socket);
  return PX_FAIL(
      err, PX_IO, "cannot %s %s: %s%s", verb, endpoint->text, zmq_strerror(code),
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
