/* Packets to and from ZeroMQ's multipart messages. */
#include "comm/wire/packet.h"

#include "actors/base/memory.h"

#include <assert.h>

static void close_frames(void *block) {
  px_packet *packet = block;
  while (packet->n_frames) zmq_msg_close(&packet->frames[--packet->n_frames]);
}

px_status px_packets_new(px_recycler **out, px_error *err) {
  return px_recycler_new(close_frames, out, err);
}

px_packet *px_packet_new(px_recycler *packets, const px_route *route) {
  px_packet *packet = px_recycler_take(packets, sizeof *packet);
  if (!packet) return NULL;
  memset(packet, 0, offsetof(px_packet, frames));
  packet->route = *route;
  return packet;
}

px_packet *px_packet_share(px_recycler *packets, px_packet *packet) {
  px_packet *copy = px_packet_new(packets, &packet->route);
  if (!copy) return NULL;
  copy->header = packet->header;
  for (uint32_t i = 0; i < packet->n_frames; i++) px_packet_add_shared(copy, packet, i);
  return copy;
}

void px_packet_free(px_packet **packet) {
  if (!*packet) return;
  close_frames(*packet);
  px_recycler_give(*packet);
  *packet = NULL;
}

px_status px_packet_add_copy(px_packet *packet, const void *bytes, size_t size, px_error *err) {
  assert(packet->n_frames < PX_MAX_FRAMES);
  zmq_msg_t *frame = &packet->frames[packet->n_frames];
  if (zmq_msg_init_size(frame, size) != 0) return PX_OUT_OF_MEMORY(err);
  if (size) memcpy(zmq_msg_data(frame), bytes, size);
  packet->n_frames++;
  return PX_OK;
}

void px_packet_add_shared(px_packet *packet, px_packet *from, uint32_t frame) {
  assert(packet->n_frames < PX_MAX_FRAMES && frame < from->n_frames);
  zmq_msg_init(&packet->frames[packet->n_frames]);
  zmq_msg_copy(&packet->frames[packet->n_frames++], &from->frames[frame]);
}

px_status px_packet_add_loan(px_packet *packet, const void *bytes, size_t size,
                             zmq_free_fn *release, void *context, px_error *err) {
  assert(packet->n_frames < PX_MAX_FRAMES);
  if (zmq_msg_init_data(&packet->frames[packet->n_frames], (void *)bytes, size, release, context) !=
      0) {
    release((void *)bytes, context);
    return PX_OUT_OF_MEMORY(err);
  }
  packet->n_frames++;
  return PX_OK;
}

bool px_route_receive(px_route *route, void *socket) {
  const int size = zmq_recv(socket, route->peer, sizeof route->peer, ZMQ_DONTWAIT);
  if (size >= 0) route->peer_size = (uint8_t)size;
  return size >= 0;
}

px_status px_packet_receive(px_packet *packet, void *socket, bool routed, msgpack_zone *scratch,
                            px_error *err) {
  if (routed && !px_route_receive(&packet->route, socket)) return PX_PENDING;
  zmq_msg_t part;
  zmq_msg_init(&part);
  if (zmq_msg_recv(&part, socket, ZMQ_DONTWAIT) < 0) return PX_PENDING;
  const px_status status =
      zmq_msg_size(&part) > PX_MAX_HEADER_BYTES
          ? PX_FAIL(err, PX_PROTOCOL, "the header is longer than %d bytes", PX_MAX_HEADER_BYTES)
          : px_codec_read(px_header_fields, zmq_msg_data(&part), zmq_msg_size(&part), scratch,
                          &packet->header, err);
  size_t n_frames = 0, payload_bytes = 0;
  for (bool more = zmq_msg_more(&part); more && zmq_msg_recv(&part, socket, ZMQ_DONTWAIT) >= 0;) {
    more = zmq_msg_more(&part);
    payload_bytes += zmq_msg_size(&part);
    if (++n_frames > PX_MAX_FRAMES) continue;
    zmq_msg_init(&packet->frames[packet->n_frames]);
    zmq_msg_move(&packet->frames[packet->n_frames++], &part);
  }
  zmq_msg_close(&part);
  if (n_frames > PX_MAX_FRAMES || payload_bytes > PX_MAX_PAYLOAD_BYTES)
    return PX_FAIL(err, PX_PROTOCOL, "%zu frames of %zu bytes in all, over the limit of %d and %d",
                   n_frames, payload_bytes, PX_MAX_FRAMES, PX_MAX_PAYLOAD_BYTES);
  return status;
}

static int append(void *to, const char *bytes, size_t size) {
  px_header_bytes *buffer = to;
  if (size > sizeof buffer->bytes - buffer->size) return -1;
  memcpy(buffer->bytes + buffer->size, bytes, size);
  buffer->size += size;
  return 0;
}

bool px_header_encode(const px_header *header, px_header_bytes *out) {
  out->size = 0;
  return px_codec_write(px_header_fields, header, append, out);
}

bool px_route_address(const px_route *route, void *socket) {
  return !route->peer_size ||
         zmq_send(socket, route->peer, route->peer_size, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0;
}

bool px_packet_send(px_packet *packet, void *socket) {
  px_header_bytes header;
  if (!px_header_encode(&packet->header, &header) || !px_route_address(&packet->route, socket))
    return false;
  bool sent = zmq_send(socket, header.bytes, header.size,
                       ZMQ_DONTWAIT | (packet->n_frames ? ZMQ_SNDMORE : 0)) >= 0;
  for (uint32_t i = 0; sent && i < packet->n_frames; i++)
    sent = zmq_msg_send(&packet->frames[i], socket,
                        ZMQ_DONTWAIT | (i + 1 < packet->n_frames ? ZMQ_SNDMORE : 0)) >= 0;
  return sent;
}
