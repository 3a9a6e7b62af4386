/* Which of this host's addresses its peers should use. A host's name is a poor guide: it often
 * resolves to loopback, or to a network that the others are not on. */
#pragma once

#include "comm/net/endpoint.h"

enum { PX_MAX_ADDRESSES = 32 };

/* IPv4, in host order. */
typedef struct {
  uint32_t count;
  bool named; /* the user chose them */
  uint32_t addresses[PX_MAX_ADDRESSES], masks[PX_MAX_ADDRESSES];
} px_addresses;

/* Those of the interfaces that are up, but for loopback. Unless `interface` is NULL, only those
 * that fit it: a name, an address, or a subnet. `host` is for messages. */
PX_MUST_CHECK px_status px_addresses_list(px_addresses *out, const char *interface,
                                          const char *host, px_error *err);

typedef struct {
  const px_addresses *mine;
  uint32_t points[PX_MAX_ADDRESSES];
} px_interface_vote;

/* Asks the kernel from which address it would reach each of a peer's. Nothing is sent. */
void px_interface_vote_for(px_interface_vote *vote, const px_addresses *peer);

/* Writes an endpoint to listen on, with any free port. The address of `host`, this one's name,
 * breaks ties, and serves if there is no route at all. */
PX_MUST_CHECK px_status px_interface_choose(const px_interface_vote *vote, const char *host,
                                            char endpoint[PX_ENDPOINT_BYTES], px_error *err);
