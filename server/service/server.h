/* A parameter server: mux recv -> shard actors -> mux send, on a pool and an I/O thread that it may
 * share with a worker. Stop the pool and free the px_io before freeing it. */
#pragma once

#include "actors/base/log.h"
#include "actors/set/set.h"
#include "comm/net/io.h"
#include "comm/wire/messages.h"

typedef struct px_server px_server;

/* It has a shard for each pool thread. `log`, unless NULL, gets a line as jobs start and end.
 * `max_memory_bytes`, unless 0, caps tables, messages, and what the process uses now. */
PX_MUST_CHECK px_status px_server_new(px_pool *pool, px_io *io, px_log *log,
                                      size_t max_memory_bytes, px_server **out, px_error *err);
void px_server_free(px_server **server);

/* As px_io_listen; may be called for several endpoints. */
PX_MUST_CHECK px_status px_server_listen(px_server *server, px_endpoint *endpoint,
                                         const px_credentials *credentials, px_error *err);

/* Both from any thread. Pings are not requests. */
uint32_t px_server_clients(const px_server *server);
uint64_t px_server_requests(const px_server *server);

/* From a thread outside the pool. Waits for the server's next tick, for a few seconds at most. */
PX_MUST_CHECK px_status px_server_read_status(px_server *server, px_server_status *out,
                                              px_error *err);

const px_set *px_server_set(const px_server *server);
