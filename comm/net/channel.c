/* Under TLS a packet is a count of its parts, their sizes, and the parts: the header and then the
 * frames. Frames are encrypted from where they lie, and decrypted into blocks of their own. */
#include "comm/net/channel.h"

#include "actors/base/memory.h"
#include "comm/net/tls.h"

#include <sys/eventfd.h>

/* Each piece wakes several threads, so smaller ones measured slower. */
enum { PIECE_BYTES = 1 << 20, MAX_PIECES = 4 };
enum { RECORDS_A_TURN = MAX_PIECES * PIECE_BYTES / PX_TLS_RECORD_BYTES };
enum { MAX_PARTS = 1 + PX_MAX_FRAMES };

typedef enum { AT_COUNT, AT_SIZES, AT_HEADER, AT_FRAMES } reading_stage;

struct px_channel {
  px_channel_pools pools;
  void *handle;
  px_route route;
  px_tls *tls;
  px_error failure;
  /* One for the owner, and one for each piece inside ZeroMQ. Whoever takes the last frees this. */
  atomic_uint n_holds;
  struct {
    px_packet *first, *last;
    uint32_t part; /* of `first` */
    size_t n_written;
    char *piece; /* the one being filled */
    size_t piece_bytes;
  } out;
  struct {
    reading_stage stage;
    uint32_t n_parts, sizes[MAX_PARTS];
    char header[PX_MAX_HEADER_BYTES];
    px_packet *packet;
    size_t n_read; /* of the stage, or of the packet's last frame */
  } in;
};

static void drop_hold(px_channel *self) {
  const int wake_descriptor = self->pools.wake_descriptor;
  const unsigned n_before = atomic_fetch_sub(&self->n_holds, 1);
  if (n_before == 1) free(self);
  if (n_before == 1 + MAX_PIECES) eventfd_write(wake_descriptor, 1);
}

static bool has_room(const px_channel *self) { return atomic_load(&self->n_holds) <= MAX_PIECES; }

/* Mostly on ZeroMQ's thread. The load pairs with the addition in send_piece, so that the order does
 * not rest on ZeroMQ's own queue, which ThreadSanitizer cannot see into. */
static void release_piece(void *piece, void *channel) {
  (void)atomic_load(&((px_channel *)channel)->n_holds);
  px_recycler_give(piece);
  drop_hold(channel);
}

static void release_frame(void *frame, void *context) {
  (void)context;
  px_recycler_give(frame);
}

/* Does nothing if there are no records. */
static bool send_piece(px_channel *self) {
  char *piece = self->out.piece;
  if (!piece) return true;
  zmq_msg_t message;
  const bool made =
      zmq_msg_init_data(&message, piece, self->out.piece_bytes, release_piece, self) == 0;
  self->out.piece = NULL;
  self->out.piece_bytes = 0;
  if (!made) return px_recycler_give(piece), false;
  atomic_fetch_add(&self->n_holds, 1);
  const bool sent = px_route_address(&self->route, self->handle) &&
                    zmq_msg_send(&message, self->handle, ZMQ_DONTWAIT) >= 0;
  if (!sent) zmq_msg_close(&message);
  return sent;
}

static bool add_records(void *channel, const void *records, size_t size) {
  px_channel *self = channel;
  if (!self->out.piece && !(self->out.piece = px_recycler_take(self->pools.buffers, PIECE_BYTES)))
    return false;
  memcpy(self->out.piece + self->out.piece_bytes, records, size);
  self->out.piece_bytes += size;
  return PIECE_BYTES - self->out.piece_bytes >= PX_TLS_WIRE_BYTES || send_piece(self);
}

static void drop_first(px_channel *self) {
  px_packet *packet = self->out.first;
  self->out.first =
      packet == self->out.last ? NULL : PX_CONTAINER(packet->message.next, px_packet, message);
  self->out.part = 0;
  px_packet_free(&packet);
}

static void fail(px_channel *self, const px_error *why) {
  if (self->failure.status != PX_OK) return;
  px_error_set(&self->failure, PX_PEER, "%s", why->text);
  px_tls_close(self->tls);
  send_piece(self); /* the alert, if it can still go */
  while (self->out.first) drop_first(self);
}

static void flush(px_channel *self) {
  if (!send_piece(self)) fail(self, &(px_error){PX_PEER, "a record could not be sent"});
}

px_status px_channel_new(const px_channel_pools *pools, void *handle, const px_route *route,
                         const px_key *secret, px_channel **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_channel *self = *out;
  self->pools = *pools;
  self->handle = handle;
  self->route = *route;
  atomic_init(&self->n_holds, 1);
  px_status status = px_tls_new(route->peer_size > 0, secret, add_records, self, &self->tls, err);
  if (status == PX_OK) status = px_channel_receive(self, &(px_packet *){NULL}, err);
  if (status == PX_PENDING) return PX_OK;
  px_channel_free(out);
  return status;
}

void px_channel_free(px_channel **channel) {
  px_channel *self = *channel;
  if (!self) return;
  *channel = NULL;
  while (self->out.first) drop_first(self);
  px_recycler_give(self->out.piece);
  px_packet_free(&self->in.packet);
  px_tls_free(&self->tls);
  drop_hold(self);
}

bool px_channel_is_ready(const px_channel *channel) { return px_tls_is_ready(channel->tls); }

/* The count, the sizes and the header share a record. */
static px_status write_head(px_channel *self, const px_packet *packet, px_error *err) {
  px_header_bytes header;
  if (!px_header_encode(&packet->header, &header))
    return PX_FAIL(err, PX_PEER, "a header is longer than %d bytes", PX_MAX_HEADER_BYTES);
  uint32_t head[1 + MAX_PARTS + PX_MAX_HEADER_BYTES / sizeof(uint32_t)];
  size_t n_numbers = 0;
  head[n_numbers++] = 1 + packet->n_frames;
  head[n_numbers++] = (uint32_t)header.size;
  for (uint32_t i = 0; i < packet->n_frames; i++)
    head[n_numbers++] = (uint32_t)px_frame_size(packet, i);
  memcpy(head + n_numbers, header.bytes, header.size);
  return px_tls_write(self->tls, head, n_numbers * sizeof *head + header.size, err);
}

/* The next record of the first packet. */
static px_status write_record(px_channel *self, px_error *err) {
  px_packet *packet = self->out.first;
  if (self->out.part == 0) {
    PX_TRY(write_head(self, packet, err));
  } else {
    const uint32_t frame = self->out.part - 1;
    const size_t left = px_frame_size(packet, frame) - self->out.n_written,
                 size = PX_MIN(left, PX_TLS_RECORD_BYTES);
    if (size)
      PX_TRY(
          px_tls_write(self->tls, px_frame_bytes(packet, frame) + self->out.n_written, size, err));
    self->out.n_written += size;
    if (size < left) return PX_OK;
  }
  self->out.n_written = 0;
  if (self->out.part++ == packet->n_frames) drop_first(self);
  return PX_OK;
}

bool px_channel_pump(px_channel *channel) {
  px_error why;
  for (int i = 0; channel->out.first && has_room(channel); i++) {
    if (i == RECORDS_A_TURN) {
      eventfd_write(channel->pools.wake_descriptor, 1);
      return true;
    }
    if (write_record(channel, &why) != PX_OK) fail(channel, &why);
  }
  flush(channel);
  return channel->out.first;
}

bool px_channel_send(px_channel *channel, px_packet **packet) {
  if (channel->failure.status != PX_OK) return px_packet_free(packet), false;
  const bool waits = channel->out.first;
  if (waits)
    channel->out.last->message.next = &(*packet)->message;
  else
    channel->out.first = *packet;
  channel->out.last = *packet;
  *packet = NULL;
  return waits || px_channel_pump(channel);
}

bool px_channel_probe(px_channel *channel) {
  return channel->failure.status == PX_OK && px_route_address(&channel->route, channel->handle) &&
         zmq_send(channel->handle, "", 0, ZMQ_DONTWAIT) >= 0;
}

void px_channel_feed(px_channel *channel, zmq_msg_t *piece) {
  px_error why;
  if (px_tls_feed(channel->tls, zmq_msg_data(piece), zmq_msg_size(piece), &why) != PX_OK)
    fail(channel, &why);
}

/* Does nothing if that stage is past. */
static px_status read_stage(px_channel *self, reading_stage stage, void *to, size_t size,
                            px_error *err) {
  if (self->in.stage != stage) return PX_OK;
  PX_TRY(px_tls_read(self->tls, to, size, &self->in.n_read, err));
  self->in.stage++;
  self->in.n_read = 0;
  return PX_OK;
}

static px_status read_frames(px_channel *self, px_error *err) {
  if (!self->in.packet && !(self->in.packet = px_packet_new(self->pools.packets, &self->route)))
    return PX_OUT_OF_MEMORY(err);
  for (px_packet *packet = self->in.packet;;) {
    if (packet->n_frames)
      PX_TRY(px_tls_read(self->tls, zmq_msg_data(&packet->frames[packet->n_frames - 1]),
                         self->in.sizes[packet->n_frames], &self->in.n_read, err));
    self->in.n_read = 0;
    if (1 + packet->n_frames == self->in.n_parts) return PX_OK;
    const size_t size = self->in.sizes[1 + packet->n_frames];
    void *frame = px_recycler_take(self->pools.buffers, size);
    if (!frame) return PX_OUT_OF_MEMORY(err);
    PX_TRY(px_packet_add_loan(packet, frame, size, release_frame, NULL, err));
  }
}

/* Goes on from where the last piece ran out. */
static px_status read_packet(px_channel *self, px_error *err) {
  PX_TRY(read_stage(self, AT_COUNT, &self->in.n_parts, sizeof self->in.n_parts, err));
  const uint32_t n_parts = self->in.n_parts, *sizes = self->in.sizes;
  if (n_parts < 1 || n_parts > MAX_PARTS)
    return PX_FAIL(err, PX_PEER, "a message claims %u parts", n_parts);
  PX_TRY(read_stage(self, AT_SIZES, self->in.sizes, n_parts * sizeof *sizes, err));
  uint64_t payload_bytes = 0;
  for (uint32_t i = 1; i < n_parts; i++) payload_bytes += sizes[i];
  if (sizes[0] > PX_MAX_HEADER_BYTES || payload_bytes > PX_MAX_PAYLOAD_BYTES)
    return PX_FAIL(err, PX_PEER, "a message is over the limit of its size");
  PX_TRY(read_stage(self, AT_HEADER, self->in.header, sizes[0], err));
  return read_frames(self, err);
}

px_status px_channel_receive(px_channel *channel, px_packet **out, px_error *err) {
  const px_status status = channel->failure.status == PX_OK ? read_packet(channel, err) : PX_PEER;
  if (status == PX_PENDING)
    flush(channel); /* what the handshake has written */
  else if (status != PX_OK)
    fail(channel, err);
  if (channel->failure.status != PX_OK) return *err = channel->failure, PX_PEER;
  if (status == PX_PENDING) return PX_PENDING;
  *out = channel->in.packet;
  channel->in.packet = NULL;
  channel->in.stage = AT_COUNT;
  return px_codec_read(px_header_fields, channel->in.header, channel->in.sizes[0],
                       channel->pools.scratch, &(*out)->header, err);
}
