/* One request of a client, from its first chunk to its last reply. A server grants each client a
 * number of credits, and each request in flight takes one. */
#pragma once

#include "comm/client/config.h"
#include "comm/wire/packet.h"

typedef struct px_client px_client;
typedef struct px_request px_request;

/* Which copies of a range a request goes to. */
typedef enum {
  PX_TO_WHOLE_COPIES,
  PX_TO_EMPTY_COPIES /* those being refilled; they give no replies, only receipts */
} px_replica_target;

/* Takes a credit. Never blocks: PX_FULL when all are in use. */
PX_MUST_CHECK px_status px_request_new(px_client *client, px_replica_target target,
                                       px_request **out, px_error *err);

/* Credits are a window that starts at the oldest request. So where threads share a client, one that
 * is slow to free its request can leave the others with none. The next two wait for it. */

/* As px_request_new, but waits for a credit for the client's timeout. Not on a pool thread. */
PX_MUST_CHECK px_status px_request_new_waiting(px_client *client, px_replica_target target,
                                               px_request **out, px_error *err);

/* PX_OK if a credit is free now. PX_PENDING if not: the waiter is then woken once, on any thread,
 * when one is or when the client fails. The caller must have no request in flight. */
PX_MUST_CHECK px_status px_request_poll_credit(px_client *client, px_credit_waiter *waiter,
                                               px_error *err);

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

/* Frees the replies and returns the credit. The request must be released and answered. */
void px_request_free(px_request **request);

/* The last two are for link.c, which holds the client's lock. */
struct px_link;

/* Takes a reply or a receipt. */
PX_MUST_CHECK px_status px_requests_receive(const struct px_link *link, px_packet **packet,
                                            px_error *err);

/* Stops waiting for a closed link. If that was the copy being read, `successor` is read in its
 * place, and is asked for the replies that it kept. */
void px_requests_drop_link(const struct px_link *link, const struct px_link *successor);
