/* A client's private state: its links to the servers, and its requests in flight. Only this
 * folder sees it. One lock guards it all, and every function here is called with that lock held. */
#pragma once

#include "actors/base/system.h"
#include "comm/client/config.h"

typedef struct px_client px_client;
typedef struct px_request px_request;

typedef enum {
  PX_LINK_CLOSED,
  PX_LINK_DIALLING,
  PX_LINK_REJECTED, /* as a plain link, so it is to be dialled again encrypted */
  PX_LINK_REACHED,  /* the handshake is through */
  PX_LINK_GREETING, /* the hello is on its way, or the link is moving to TLS */
  PX_LINK_EMPTY,    /* it has a session, but not the rows yet */
  PX_LINK_WHOLE
} px_link_state;

/* The way to one copy of one range: a socket, and a job of its own on that server. */
typedef struct px_link {
  px_client *client;
  uint32_t range, copy;
  px_server_address address;
  px_socket *socket;
  px_socket *trial;  /* a TLS socket that takes over from `socket` if its handshake gets through */
  uint32_t tls_port; /* as last offered; 0 until this connection has had an offer */
  char tls_failure[128]; /* unless empty, why this connection stayed on CURVE */
  px_link_state state;
  bool was_reached; /* so `address.encrypt` is known to be right */
  bool standing_by; /* lost, and dialled for as long as it takes */
  bool leaving;
  bool counted_on; /* whole, as all workers last agreed */
  uint64_t server_id, client_id, next_step;
  uint32_t version, silent_ms, since_ping_ms;
  char loss[128]; /* what the server did when it was last lost */
} px_link;

typedef struct {
  px_packet *first, *last;
  uint32_t n_chunks;
  uint32_t n_owed; /* replies, from whichever copy is read */
  uint32_t n_receipts_owed[PX_MAX_REPLICAS];
} px_range_replies;

struct px_request {
  px_client *client;
  uint64_t seq;            /* 0 while the slot is free */
  px_link_state addressed; /* it goes to the copies in this state */
  bool opens, overflowed;
  int64_t stall_at_ms; /* 0 until it is first waited for */
  uint32_t n_lent, n_unanswered, serving_us;
  px_range_replies *ranges;
  unsigned wanted;
  const px_range_replies *watched; /* by px_request_take_reply */
  void (*wake)(void *);
  void *wake_context;
};

struct px_client {
  px_io *io;
  px_client_config config;
  px_monitor monitor;
  px_error failure;
  px_link *links; /* by range, then by copy */
  uint32_t n_links;
  uint64_t n_refills; /* each gives the servers new job ids */
  uint64_t next_seq;
  uint32_t credits;
  px_request requests[PX_CREDITS];
  px_credit_waiter *credit_waiters;
  uint32_t n_blocked; /* threads that wait on the monitor for a credit */
};

#define PX_EACH_LINK(link, client)                                                                 \
  for (px_link * (link) = (client)->links; (link) < (client)->links + (client)->n_links; (link)++)

static inline px_link *px_range_links(const px_client *client, uint32_t range) {
  return &client->links[range * client->config.n_replicas];
}

/* The copy whose replies are read: the first whole one. NULL if there is none. */
px_link *px_range_reader(const px_client *client, uint32_t range);

/* Records the client's first failure, and ends every wait. */
void px_client_fail(px_client *client, const px_error *why);

/* That failure, if there has been one. */
px_status px_client_failure(const px_client *client, px_error *err);

/* Calls the request's waiter, if it has one. */
void px_request_wake(px_request *request);

/* Wakes the actors and threads that wait for a credit. */
void px_client_wake_credit_waiters(px_client *client);

static inline bool px_link_has_session(const px_link *link) { return link->state >= PX_LINK_EMPTY; }

/* Addresses a packet to a link's session. */
void px_link_address(const px_link *link, px_packet *packet);

/* Sends a message of a header alone. */
void px_link_send_bare(const px_link *link, const px_header *header);
