/* The poll loop. A socket is set up by the thread that asks for it, and from then on is used only
 * under `socket_lock`. Its px_socket lives as long as the px_io, so a route never dangles. */
#include "comm/net/io.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/net/accept.h"
#include "comm/net/tls.h"
#include "comm/net/tls_peers.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SOCKETS = 8192, READS_A_TURN = 16, SCRATCH_BYTES = 32768 };

/* Left to TCP, the tries to reach a host that was cut off would end up minutes apart. */
enum { CONNECT_AGAIN_MS = 3000 };

/* ZeroMQ aborts if it runs out of descriptors while it starts, and tries for ever, in silence, to
 * make a connection that it has none for. The first takes 7 and a link 4. The rest is a margin for
 * what other threads open meanwhile. */
enum { DESCRIPTORS_TO_START = 16, DESCRIPTORS_A_LINK = 8 };

struct px_socket {
  px_io *io;
  void *handle, *monitor;
  int descriptors[2];  /* of those two; see is_readable */
  px_socket *peer;     /* the other end of a link inside the process, which has no handle */
  px_channel *channel; /* of a client's TLS socket */
  uint16_t tls_port;   /* of a server's CURVE socket: where its TLS socket listens */
  bool routed, carries_tls, awaits_peer, closed;
  bool has_backlog; /* in its channel */
  bool unread;      /* it may hold messages that its descriptor will not announce */
  atomic_bool closing;
  px_sink sink;
};

struct px_io {
  void *context;
  px_channel_pools pools;
  px_tls_peers tls_peers; /* under `socket_lock` */
  uint16_t tls_port;
  px_mailbox outbox;
  atomic_bool outbox_is_ours;  /* setting it hands the I/O thread the charge of the outbox */
  pthread_mutex_t socket_lock; /* taken before any sink's lock */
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

static void wake(px_io *io) { eventfd_write(io->pools.wake_descriptor, 1); }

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
  if (socket->channel)
    socket->has_backlog = px_channel_send(socket->channel, &packet);
  else if (socket->handle && socket->carries_tls)
    px_tls_peers_send(&socket->io->tls_peers, &packet);
  else if (socket->handle)
    px_packet_send(packet, socket->handle);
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
    px_packet *packet = px_packet_new(io->pools.packets, &(px_route){.socket = socket});
    px_error err;
    const px_status status =
        packet ? px_packet_receive(packet, socket->handle, socket->routed, io->pools.scratch, &err)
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

/* Hands the sink every packet that a piece completes. */
static void open_piece(px_io *io, const px_route *route, px_channel *channel, zmq_msg_t *piece) {
  px_socket *socket = route->socket;
  const bool was_ready = px_channel_is_ready(channel);
  px_channel_feed(channel, piece);
  for (px_status status = PX_OK; status != PX_PENDING && status != PX_PEER;) {
    px_packet *packet = NULL;
    px_error err;
    status = px_channel_receive(channel, &packet, &err);
    if (status == PX_PENDING && !was_ready && !socket->routed && px_channel_is_ready(channel))
      socket->sink.on_event(socket->sink.context, socket, PX_LINK_UP);
    if (status == PX_PEER) {
      px_tls_peers_drop(&io->tls_peers, route->tls_peer);
      packet = px_packet_new(io->pools.packets, route);
    }
    if (packet) socket->sink.on_packet(socket->sink.context, packet, status == PX_OK ? NULL : &err);
  }
}

/* As read_packets, for a socket that carries TLS. */
static bool read_pieces(px_io *io, px_socket *socket) {
  for (int i = 0; i < READS_A_TURN; i++) {
    px_route route = {.socket = socket};
    if (socket->routed && !px_route_receive(&route, socket->handle)) return false;
    zmq_msg_t piece;
    zmq_msg_init(&piece);
    if (zmq_msg_recv(&piece, socket->handle, ZMQ_DONTWAIT) < 0) return false;
    /* Any more frames are dropped. If they held records, the next record fails. */
    for (int more = zmq_msg_more(&piece);
         more && zmq_recv(socket->handle, NULL, 0, ZMQ_DONTWAIT) >= 0;)
      zmq_getsockopt(socket->handle, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    px_channel *channel = socket->channel;
    if (socket->routed) {
      route.tls_peer = px_handshake_peer(&piece);
      channel = px_tls_peers_hear(&io->tls_peers, &io->pools, socket->handle, &route);
    }
    if (channel) open_piece(io, &route, channel, &piece);
    zmq_msg_close(&piece);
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
  px_channel_free(&socket->channel);
  socket->has_backlog = false;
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
  if (socket->has_backlog) {
    socket->has_backlog = px_channel_pump(socket->channel);
    socket->unread = true;
  }
  if (socket->unread || items[0].revents || items[1].revents) {
    const bool was_unread = socket->unread;
    socket->unread =
        socket->handle && (socket->carries_tls ? read_pieces : read_packets)(socket->io, socket);
    while (!socket->unread && (was_unread || items[1].revents) && is_readable(socket->monitor))
      read_event(socket);
  }
  for (size_t i = 0; i < 2; i++) items[i] = (struct pollfd){socket->descriptors[i], POLLIN, 0};
}

/* Does what the last poll has called for. Returns whether any of that is left. */
static bool take_turn(px_io *io, size_t n_sockets, bool ticks) {
  eventfd_t n_wakes;
  if (io->items[0].revents) eventfd_read(io->pools.wake_descriptor, &n_wakes);
  bool unread = false;
  pthread_mutex_lock(&io->socket_lock);
  void *zap = atomic_load(&io->zap);
  if (zap && (io->items[1].revents || io->items[1].fd < 0)) {
    io->items[1].fd = descriptor_of(zap);
    px_lock(&io->monitor);
    while (is_readable(zap))
      px_handshake_answer(zap, io->allowed, io->n_allowed, px_tls_peers_admit, &io->tls_peers);
    px_unlock(&io->monitor);
  }
  const bool used_tls = px_tls_peers_tend(&io->tls_peers, ticks ? PX_TICK_MS : 0);
  for (size_t i = 0; i < n_sockets; i++) {
    px_socket *socket = io->sockets[i];
    socket->unread |= used_tls && socket->carries_tls;
    serve_socket(socket, &io->items[2 + 2 * i]);
    unread |= socket->unread;
    if (ticks && !socket->closed && socket->sink.on_tick)
      socket->sink.on_tick(socket->sink.context, socket);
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
  io->items[0] = (struct pollfd){io->pools.wake_descriptor, POLLIN, 0};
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
  io->pools.wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  /* A context of its own, not czmq's: that one is global, and takes over signals and exit. */
  io->context = zmq_ctx_new();
  if (io->pools.wake_descriptor < 0 || !io->context ||
      zmq_ctx_set(io->context, ZMQ_MAX_SOCKETS, 3 * MAX_SOCKETS) != 0)
    return PX_FAIL(err, PX_IO, "cannot start ZeroMQ: %s", strerror(errno));
  px_thread starter = {0};
  PX_TRY(px_thread_start(&starter, "px-io", start_zeromq, io->context, err));
  px_thread_join(&starter);
  if (!(io->pools.scratch = msgpack_zone_new(SCRATCH_BYTES))) return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_packets_new(&io->pools.packets, err));
  PX_TRY(px_recycler_new(NULL, &io->pools.buffers, err));
  return px_thread_start(&io->thread, "px-io", run, io, err);
}

void px_io_free(px_io **io) {
  px_io *self = *io;
  if (!self) return;
  atomic_store(&self->stopping, true);
  wake(self);
  px_thread_join(&self->thread);
  px_tls_peers_free(&self->tls_peers);
  for (size_t i = 0; i < self->n_sockets; i++) close_handles(self->sockets[i]);
  if (self->zap) zmq_close(self->zap);
  while (self->context && zmq_ctx_term(self->context) != 0 && errno == EINTR) continue;
  px_recycler_free(&self->pools.packets);
  px_recycler_free(&self->pools.buffers); /* after the packets, whose frames it holds */
  for (size_t i = 0; i < self->n_sockets; i++) free(self->sockets[i]);
  if (self->pools.scratch) msgpack_zone_free(self->pools.scratch);
  if (self->pools.wake_descriptor >= 0) close(self->pools.wake_descriptor);
  px_monitor_destroy(&self->monitor);
  pthread_mutex_destroy(&self->socket_lock);
  free(self->allowed);
  free(self);
  *io = NULL;
}

px_recycler *px_io_packets(px_io *io) { return io->pools.packets; }

px_recycler *px_io_buffers(px_io *io) { return io->pools.buffers; }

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

static bool configure(px_socket *socket, const px_endpoint *endpoint) {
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
         (!socket->routed || (set_int(handle, ZMQ_ROUTER_MANDATORY, 1) &&
                              set_int(handle, ZMQ_ROUTER_HANDOVER, !socket->carries_tls)));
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
  /* With TLS the link is up only after a second handshake, and a closed port is final. */
  const int events =
      (socket->carries_tls ? ZMQ_EVENT_CONNECT_RETRIED : ZMQ_EVENT_HANDSHAKE_SUCCEEDED) |
      ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
      ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_DISCONNECTED;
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

/* A socket that is asked for. With neither credentials nor TLS it is a link inside the process. */
typedef struct {
  bool routed, carries_tls;
  const px_credentials *credentials;
  const px_tls_offer *offer; /* for a client of TLS */
  px_sink sink;
} socket_spec;

static bool open_socket(px_socket *socket, px_endpoint *endpoint, const socket_spec *spec) {
  if (!spec->credentials && !spec->carries_tls) {
    socket->awaits_peer = socket->routed;
    return socket->routed || find_peer(socket);
  }
  return configure(socket, endpoint) &&
         (spec->carries_tls
              ? px_handshake_secure_tls(socket->handle, spec->offer ? spec->offer->token : NULL)
              : px_handshake_secure(socket->handle, socket->routed, spec->credentials)) &&
         (socket->routed ? bind_router(socket, endpoint) : connect_dealer(socket, endpoint));
}

static px_status start_socket(px_socket *socket, px_endpoint *endpoint, const socket_spec *spec,
                              px_error *err) {
  px_io *io = socket->io;
  if (spec->credentials || spec->carries_tls) PX_TRY(px_descriptors_check(DESCRIPTORS_A_LINK, err));
  errno = EMFILE;
  if (io->n_sockets == MAX_SOCKETS || !open_socket(socket, endpoint, spec))
    return PX_FAIL(
        err, PX_IO, "%s%s", zmq_strerror(errno),
        errno == EADDRINUSE
            ? "\n  Stop the program that has this port, or use another; port 0 picks a free one."
            : "");
  socket->descriptors[0] = descriptor_of(socket->handle);
  socket->descriptors[1] = descriptor_of(socket->monitor);
  if (!spec->offer) return PX_OK;
  px_key secret;
  _Static_assert(sizeof secret.text == sizeof spec->offer->secret, "an offer holds keys");
  memcpy(secret.text, spec->offer->secret, sizeof secret.text);
  return px_channel_new(&io->pools, socket->handle, &(px_route){.socket = socket}, &secret,
                        &socket->channel, err);
}

/* Under `monitor`. */
static px_status add_socket(px_io *io, px_endpoint *endpoint, socket_spec spec, px_socket **out,
                            px_error *err) {
  px_socket *socket = NULL;
  PX_ALLOC(socket, 1, err);
  *socket = (px_socket){.io = io,
                        .routed = spec.routed,
                        .carries_tls = spec.carries_tls,
                        .unread = true,
                        .sink = spec.sink};
  if (start_socket(socket, endpoint, &spec, err) != PX_OK) {
    close_handles(socket);
    free(socket);
    px_error_prefix(err, "cannot %s %s: ", spec.routed ? "listen on" : "connect to",
                    endpoint->text);
    return err->status = PX_IO;
  }
  *out = io->sockets[io->n_sockets] = socket;
  atomic_fetch_add(&io->n_sockets, 1);
  wake(io);
  return PX_OK;
}

static px_status add_listeners(px_io *io, px_endpoint *endpoint, const px_credentials *credentials,
                               px_sink sink, px_error *err) {
  px_socket *first = NULL, *second = NULL;
  PX_TRY(add_socket(io, endpoint, (socket_spec){true, .credentials = credentials, .sink = sink},
                    &first, err));
  if (!credentials || !credentials->encrypt || !px_endpoint_port(endpoint)) return PX_OK;
  PX_TRY(px_tls_prepare(err));
  px_endpoint beside = px_endpoint_with_port(endpoint, credentials->tls_port);
  sink.on_tick = NULL;
  PX_TRY(add_socket(io, &beside, (socket_spec){true, true, .sink = sink}, &second, err));
  first->tls_port = io->tls_port = px_endpoint_port(&beside);
  return PX_OK;
}

/* No client is admitted while `monitor` is held, so none finds the first socket without the second.
 */
px_status px_io_listen(px_io *io, px_endpoint *endpoint, const px_credentials *credentials,
                       px_sink sink, px_error *err) {
  px_lock(&io->monitor);
  const px_status status = add_listeners(io, endpoint, credentials, sink, err);
  px_unlock(&io->monitor);
  return status;
}

uint16_t px_io_tls_port(const px_io *io) { return io->tls_port; }

bool px_io_offer_tls(px_socket *socket, px_tls_offer *offer) {
  offer->port = socket->tls_port;
  return offer->port && px_tls_peers_offer(&socket->io->tls_peers, offer, &(px_error){0}) == PX_OK;
}

static px_status add_dealer(px_io *io, px_endpoint endpoint, socket_spec spec, px_socket **out,
                            px_error *err) {
  px_lock(&io->monitor);
  const px_status status = add_socket(io, &endpoint, spec, out, err);
  px_unlock(&io->monitor);
  return status;
}

px_status px_io_connect_tls(px_io *io, const px_endpoint *endpoint, const px_tls_offer *offer,
                            px_sink sink, px_socket **out, px_error *err) {
  if (offer->port > UINT16_MAX) return PX_FAIL(err, PX_PROTOCOL, "there is no such port");
  return add_dealer(io, px_endpoint_with_port(endpoint, (uint16_t)offer->port),
                    (socket_spec){.carries_tls = true, .offer = offer, .sink = sink}, out, err);
}

px_status px_io_connect(px_io *io, const px_endpoint *endpoint, const px_credentials *credentials,
                        px_sink sink, px_socket **out, px_error *err) {
  return add_dealer(io, *endpoint, (socket_spec){.credentials = credentials, .sink = sink}, out,
                    err);
}

void px_io_close(px_socket *socket) {
  atomic_store(&socket->closing, true);
  wake(socket->io);
}
