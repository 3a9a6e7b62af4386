/* A ROUTER does not tell whose connection has closed, but refuses to send there. So a peer that is
 * silent gets an empty piece now and then. */
#include "comm/net/tls_peers.h"

#include "actors/base/memory.h"

enum { OFFER_LASTS_MS = 10000, PROBE_EVERY_MS = 2000 };

typedef struct px_tls_peer {
  uint64_t id; /* 0 while the slot is free */
  px_key token, secret;
  bool admitted;
  px_channel *channel;
  uint32_t idle_ms; /* since the offer, and after the handshake since the last piece or probe */
} peer;

static peer *find(const px_tls_peers *peers, uint64_t id) {
  const size_t slot = (uint32_t)id;
  return id && slot < peers->n_slots && peers->slots[slot].id == id ? &peers->slots[slot] : NULL;
}

static void drop(peer *it) {
  px_channel_free(&it->channel);
  *it = (peer){0};
}

static bool is_ready(const peer *it) { return it->channel && px_channel_is_ready(it->channel); }

void px_tls_peers_free(px_tls_peers *peers) {
  for (size_t i = 0; i < peers->n_slots; i++) drop(&peers->slots[i]);
  free(peers->slots);
  *peers = (px_tls_peers){0};
}

px_status px_tls_peers_offer(px_tls_peers *peers, px_tls_offer *offer, px_error *err) {
  size_t slot = 0;
  while (slot < peers->n_slots && peers->slots[slot].id) slot++;
  PX_RESERVE(peers->slots, peers->capacity, slot + 1, err);
  peers->n_offers = peers->n_offers % UINT32_MAX + 1;
  peer fresh = {.id = (uint64_t)peers->n_offers << 32 | slot};
  PX_TRY(px_key_draw(&fresh.token, err));
  PX_TRY(px_key_draw(&fresh.secret, err));
  peers->slots[slot] = fresh;
  peers->n_slots = PX_MAX(peers->n_slots, slot + 1);
  memcpy(offer->token, fresh.token.text, sizeof offer->token);
  memcpy(offer->secret, fresh.secret.text, sizeof offer->secret);
  return PX_OK;
}

uint64_t px_tls_peers_admit(void *peers, const px_key *token) {
  const px_tls_peers *self = peers;
  for (size_t i = 0; i < self->n_slots; i++) {
    peer *it = &self->slots[i];
    if (!it->id || it->admitted || !px_key_equal(&it->token, token)) continue;
    it->admitted = true;
    return it->id;
  }
  return 0;
}

px_channel *px_tls_peers_hear(px_tls_peers *peers, const px_channel_pools *pools, void *handle,
                              const px_route *route) {
  peer *it = find(peers, route->tls_peer);
  if (!it) return NULL;
  if (is_ready(it)) it->idle_ms = 0;
  if (!it->channel &&
      px_channel_new(pools, handle, route, &it->secret, &it->channel, &(px_error){0}) != PX_OK)
    drop(it);
  return it->channel;
}

void px_tls_peers_drop(px_tls_peers *peers, uint64_t id) {
  peer *it = find(peers, id);
  if (it) drop(it);
}

void px_tls_peers_send(px_tls_peers *peers, px_packet **packet) {
  const peer *it = find(peers, (*packet)->route.tls_peer);
  if (it) peers->have_backlog |= px_channel_send(it->channel, packet);
}

bool px_tls_peers_tend(px_tls_peers *peers, uint32_t elapsed_ms) {
  const bool pumps = peers->have_backlog;
  if (!pumps && !elapsed_ms) return false;
  bool used = pumps;
  peers->have_backlog = false;
  for (size_t i = 0; i < peers->n_slots; i++) {
    peer *it = &peers->slots[i];
    if (!it->id) continue;
    const bool ready = is_ready(it);
    if (ready && pumps) peers->have_backlog |= px_channel_pump(it->channel);
    if ((it->idle_ms += elapsed_ms) < (ready ? PROBE_EVERY_MS : OFFER_LASTS_MS)) continue;
    it->idle_ms = 0;
    used |= ready;
    if (!ready || !px_channel_probe(it->channel)) drop(it);
  }
  return used;
}
