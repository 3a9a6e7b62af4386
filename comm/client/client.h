/* A worker's session with its servers: links, leases, and requests in flight.
 *
 * The partitions are cut into one range for each server. With replicas, a range is also held by the
 * next servers in the list; callers still speak to ranges, and do not notice a lost copy.
 *
 * Thread-safe. The first failure, whether a range's last copy was lost or a server sent an error,
 * ends every wait and fails every later call. Free a client after its px_io. */
#pragma once

#include "comm/net/io.h"

typedef struct px_client px_client;

/* A peer that pings but gets nowhere is waited for this many time-outs. */
enum { PX_STALL_TIMEOUTS = 20 };

enum { PX_MAX_REPLICAS = 4 };

/* One request, from its first chunk to its last reply. */
typedef struct px_request px_request;

typedef struct {
  px_endpoint endpoint;
  px_key key;    /* the server's public key */
  bool embedded; /* in this process, so with no handshake */
  bool encrypt;  /* if not, a plain link is tried first, and an encrypted one if the server wants it
                  */
} px_server_address;

typedef struct {
  const px_server_address *servers; /* in the order of the partition map */
  uint32_t n_servers;
  px_key_pair keys;
  uint64_t job;
  uint32_t rank, n_workers; /* no workers: a visitor that belongs to no job */
  uint32_t timeout_ms;      /* how long either side may be silent */
  uint32_t n_replicas;      /* the copies of each range; 0 counts as 1 */
  bool async;
  uint32_t oldest_version; /* of the protocol; 0 counts as PX_TRAINER_WIRE_VERSION */
} px_client_config;

/* Blocks until every server has said hello, or has been given up while others hold its ranges. */
PX_MUST_CHECK px_status px_client_connect(px_io *io, const px_client_config *config,
                                          px_client **out, px_error *err);

/* Leaves the job, and waits briefly for the servers to confirm. With a `failure`, they end the job
 * and tell its other workers why. Accepts NULL. */
void px_client_leave(px_client *client, const px_error *failure);
void px_client_free(px_client **client);

uint32_t px_client_servers(const px_client *client);

/* The next three are for a client with no replicas. */

const char *px_client_endpoint(const px_client *client, uint32_t server);

/* Of the protocol, as agreed with that server. */
uint32_t px_client_version(const px_client *client, uint32_t server);

/* A number that stands for these server processes in this order, and so changes when one restarts.
 * Each server keeps it with its share of a table, and a table is whole where all have this one. */
uint64_t px_client_mark(const px_client *client);

/* The client's failure, if it has had one. */
PX_MUST_CHECK px_status px_client_check(px_client *client, px_error *err);

/* Fails the client, unless it has failed already. */
void px_client_abort(px_client *client, const px_error *why);

/* Which copies of a range a request goes to. */
typedef enum {
  PX_TO_WHOLE_COPIES,
  PX_TO_EMPTY_COPIES /* those being refilled; they give no replies, only receipts */
} px_replica_target;

/* Takes a credit. Never blocks: PX_FULL when all are in use. */
PX_MUST_CHECK px_status px_request_new(px_client *client, px_replica_target target,
                                       px_request **out, px_error *err);

/* An empty packet of this request for one range. */
PX_MUST_CHECK px_status px_request_packet(px_request *request, uint32_t range, px_message_type type,
                                          px_packet **out, px_error *err);

/* Adds a frame without a copy; see PX_REQUEST_RELEASED. */
PX_MUST_CHECK px_status px_request_lend(px_request *request, px_packet *packet, const void *bytes,
                                        size_t size, px_error *err);

/* Sends a chunk, and numbers it and its step. Send them all before waiting for the request. */
void px_request_send(px_request *request, uint32_t range, px_packet **packet);

enum {
  PX_REQUEST_RELEASED = 1, /* nothing reads the lent bytes any more */
  PX_REQUEST_ANSWERED = 2
};

/* PX_OK if the request is in all these states. PX_PENDING if not yet: `wake` is then called once,
 * on any thread, when it is or when the client fails. */
PX_MUST_CHECK px_status px_request_poll(px_request *request, unsigned states, void (*wake)(void *),
                                        void *context, px_error *err);

/* Blocks until the request is released and answered. Not on a pool thread. */
PX_MUST_CHECK px_status px_request_wait(px_request *request, px_error *err);

/* The same, but returns PX_PENDING once px_now_ms() has passed `until_ms`. */
PX_MUST_CHECK px_status px_request_wait_until(px_request *request, int64_t until_ms, px_error *err);

/* Blocks until nothing reads the lent bytes any more, even if the client fails: that may take
 * closing its links. */
void px_request_reclaim(px_request *request);

/* Blocks until a range's next reply has come, and gives it to the caller. NULL after the last. */
PX_MUST_CHECK px_status px_request_take_reply(px_request *request, uint32_t range, px_packet **out,
                                              px_error *err);

/* An answered request's replies from one range, in chunk order: the first when `after` is NULL.
 * Without replicas, an `open` that is refused for its arguments has that error as its reply, and
 * the client goes on. */
px_packet *px_request_reply(px_request *request, uint32_t range, const px_packet *after);

/* The longest that any server worked on one chunk of an answered request. */
int64_t px_request_serving_ns(const px_request *request);

/* Whether a server said so of an answered step; see px_error_overflow. */
bool px_request_overflowed(const px_request *request);

/* Frees the replies and returns the credit. The request must be released and answered. */
void px_request_free(px_request **request);
