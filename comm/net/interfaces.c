/* A network that is shared with a peer counts for more than one that a gateway leads to. */
#include "comm/net/interfaces.h"

#include "actors/base/memory.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

enum { BY_GATEWAY = 1, ON_LINK = 2, DISCARD_PORT = 9 };

static uint32_t number_of(const struct sockaddr *address) {
  struct sockaddr_in inet;
  memcpy(&inet, address, sizeof inet);
  return ntohl(inet.sin_addr.s_addr);
}

static void print_address(uint32_t address, const char *suffix, char text[PX_ENDPOINT_BYTES]) {
  snprintf(text, PX_ENDPOINT_BYTES, "%u.%u.%u.%u%s", address >> 24, address >> 16 & 255,
           address >> 8 & 255, address & 255, suffix);
}

static bool fits(const char *interface, const char *name, uint32_t address) {
  const size_t size = strcspn(interface, "/");
  char network[INET_ADDRSTRLEN];
  struct in_addr parsed;
  uint64_t n_bits = 32;
  if (!px_text_copy(network, sizeof network, (px_span){interface, size}) ||
      inet_pton(AF_INET, network, &parsed) != 1)
    return strcmp(interface, name) == 0;
  if (interface[size] && (!px_parse_u64(px_span_of(interface + size + 1), &n_bits) || n_bits > 32))
    return false;
  return (uint64_t)(ntohl(parsed.s_addr) ^ address) >> (32 - n_bits) == 0;
}

px_status px_addresses_list(px_addresses *out, const char *interface, const char *host,
                            px_error *err) {
  *out = (px_addresses){.named = interface != NULL};
  struct ifaddrs *list = NULL;
  /* Some sandboxes forbid the question. A job on one host does not need the answer. */
  if (getifaddrs(&list) != 0)
    return interface ? PX_FAIL(err, PX_IO, "cannot list the interfaces: %s", strerror(errno))
                     : PX_OK;
  px_error_set(err, PX_INVALID, "--interface: %s has none that fits \"%s\"\n  It has:", host,
               interface ? interface : "");
  for (const struct ifaddrs *it = list; it && out->count < PX_MAX_ADDRESSES; it = it->ifa_next) {
    if (!it->ifa_addr || it->ifa_addr->sa_family != AF_INET || !(it->ifa_flags & IFF_UP)) continue;
    const uint32_t address = number_of(it->ifa_addr);
    char text[PX_ENDPOINT_BYTES];
    print_address(address, "", text);
    px_error_append(err, " %s (%s)", it->ifa_name, text);
    if (interface ? !fits(interface, it->ifa_name, address) : address >> 24 == IN_LOOPBACKNET)
      continue;
    out->addresses[out->count] = address;
    out->masks[out->count++] = number_of(it->ifa_netmask);
  }
  freeifaddrs(list);
  return interface && !out->count ? PX_INVALID : PX_OK;
}

/* `count` if it is not there. */
static uint32_t index_of(const px_addresses *list, uint32_t address) {
  uint32_t i = 0;
  while (i < list->count && list->addresses[i] != address) i++;
  return i;
}

/* 0 if there is no route. Connecting a datagram socket only looks the route up. */
static uint32_t source_towards(uint32_t address) {
  struct sockaddr_in inet = {AF_INET, htons(DISCARD_PORT), {htonl(address)}, {0}};
  socklen_t size = sizeof inet;
  const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return 0;
  const bool routed = connect(probe, (const void *)&inet, sizeof inet) == 0 &&
                      getsockname(probe, (void *)&inet, &size) == 0;
  close(probe);
  return routed ? ntohl(inet.sin_addr.s_addr) : 0;
}

void px_interface_vote_for(px_interface_vote *vote, const px_addresses *peer) {
  const px_addresses *mine = vote->mine;
  uint32_t best[PX_MAX_ADDRESSES] = {0};
  for (const uint32_t *theirs = peer->addresses; theirs < peer->addresses + peer->count; theirs++) {
    const uint32_t i = index_of(mine, source_towards(*theirs));
    /* An address that both have belongs to something private, such as a container bridge. */
    if (i == mine->count || index_of(peer, mine->addresses[i]) < peer->count) continue;
    const bool on_link = ((mine->addresses[i] ^ *theirs) & mine->masks[i]) == 0;
    best[i] = PX_MAX(best[i], on_link ? ON_LINK : BY_GATEWAY);
  }
  for (uint32_t i = 0; i < mine->count; i++) vote->points[i] += best[i];
}

px_status px_interface_choose(const px_interface_vote *vote, const char *host,
                              char endpoint[PX_ENDPOINT_BYTES], px_error *err) {
  const px_addresses *mine = vote->mine;
  uint32_t best = 0, n_best = 0;
  for (uint32_t i = 0; i < mine->count; i++)
    if (vote->points[i] > vote->points[best]) best = i;
  for (uint32_t i = 0; i < mine->count; i++) n_best += vote->points[i] == vote->points[best];
  const bool usable = vote->points[best] || mine->named;
  print_address(mine->addresses[best], ":0", endpoint);
  if (usable && n_best == 1) return PX_OK;

  char by_name[PX_ENDPOINT_BYTES];
  px_endpoint resolved;
  snprintf(by_name, sizeof by_name, "%s:0", host);
  const px_status found = px_endpoint_parse(px_span_of(by_name), true, &resolved, err);
  if (found != PX_OK && usable) return PX_OK;
  if (found == PX_INVALID)
    return PX_FAIL(err, PX_INVALID,
                   "%s has no route to the job's other hosts, and its name has no address\n  Give "
                   "--interface.",
                   host);
  PX_TRY(found);
  bool takes_name = !usable;
  for (uint32_t i = 0; i < mine->count; i++) {
    print_address(mine->addresses[i], ":0", by_name);
    takes_name |= vote->points[i] == vote->points[best] &&
                  strcmp(by_name, resolved.text + strlen("tcp://")) == 0;
  }
  if (takes_name) memcpy(endpoint, resolved.text, PX_ENDPOINT_BYTES);
  return PX_OK;
}
