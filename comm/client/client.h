/* A worker's session with its servers. request.h sends messages through it, and operations.h builds
 * pulls and pushes from those.
 *
 * The partitions are cut into one range for each server. With replicas, a range is also held by the
 * next servers in the list; callers still address ranges, and do not notice a lost copy.
 *
 * Thread-safe. The first failure, whether a range's last copy was lost or a server sent an error,
 * ends every wait and fails every later call. Free a client after its px_io. */
#pragma once

#include "comm/client/config.h"

typedef struct px_client px_client;

/* Blocks until every server has said hello, or has been given up while others hold its ranges. */
PX_MUST_CHECK px_status px_client_connect(px_io *io, const px_client_config *config,
                                          px_client **out, px_error *err);

/* Leaves the job, and waits briefly for the servers to confirm. With a `failure`, they end the job
 * and tell its other workers why. Accepts NULL. */
void px_client_leave(px_client *client, const px_error *failure);
void px_client_free(px_client **client);

uint32_t px_client_servers(const px_client *client);

/* Of the protocol, among the servers that have been reached. */
uint32_t px_client_oldest_version(px_client *client);

/* The next three are for a client with no replicas. */

const char *px_client_endpoint(const px_client *client, uint32_t server);

/* Of the protocol, as agreed with that server. */
uint32_t px_client_version(const px_client *client, uint32_t server);

/* A number that stands for these server processes in this order, and so changes when one restarts.
 * Each server stores it with its rows of a table. The table is complete if all have this one. */
uint64_t px_client_mark(const px_client *client);

/* The client's failure, if it has had one. */
PX_MUST_CHECK px_status px_client_check(px_client *client, px_error *err);

/* Fails the client, unless it has failed already. */
void px_client_abort(px_client *client, const px_error *why);
