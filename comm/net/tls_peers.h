/* A server's TLS clients, each from the offer that it was made until its connection has closed.
 *
 * An offer's token is shown in the clear, so it admits one connection and is then void. An offer
 * that has not led to a TLS handshake within some seconds is withdrawn. Not thread-safe. */
#pragma once

#include "comm/net/channel.h"

/* Starts zeroed. */
typedef struct {
  struct px_tls_peer *slots; /* by the low half of their id */
  size_t n_slots, capacity;
  uint32_t n_offers;
  bool have_backlog;
} px_tls_peers;

void px_tls_peers_free(px_tls_peers *peers);

/* Fills in a fresh token and secret. */
PX_MUST_CHECK px_status px_tls_peers_offer(px_tls_peers *peers, px_tls_offer *offer, px_error *err);

/* A px_token_check on a px_tls_peers. */
uint64_t px_tls_peers_admit(void *peers, const px_key *token);

/* The channel of the route's `tls_peer`, from whom a piece has come on `handle`. The first piece
 * makes it. NULL if that peer has been dropped. */
px_channel *px_tls_peers_hear(px_tls_peers *peers, const px_channel_pools *pools, void *handle,
                              const px_route *route);

void px_tls_peers_drop(px_tls_peers *peers, uint64_t id);

/* Takes the packet, unless its route's peer has been dropped. */
void px_tls_peers_send(px_tls_peers *peers, px_packet **packet);

/* Pumps the channels, and with `elapsed_ms` above 0 drops the peers that are gone. Returns whether
 * it may have used a socket. */
bool px_tls_peers_tend(px_tls_peers *peers, uint32_t elapsed_ms);
