/* Checks requests and training steps, hands them to the shard actors, and sends the replies. */
#pragma once

#include "server/service/job.h"

/* Takes one chunk of a request or a step. On success it owns the packet. A repeated chunk is never
 * run again: it gets the reply that was kept. */
PX_MUST_CHECK px_status px_dispatch_chunk(px_server *server, px_session *session,
                                          px_packet **packet, px_error *err);

/* Sends the replies of a task that the shards have finished, and frees it. */
void px_dispatch_finish(px_server *server, px_task *task);
