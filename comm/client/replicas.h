/* Repairs a job's replicas after a server was lost.
 *
 * A copy that misses one worker's step never passes that step's barrier, so it cannot give a wrong
 * answer, and each worker may give up a copy on its own. Between loops the workers agree on which
 * copies are still complete, and refill those whose server has come back. */
#pragma once

#include "actors/base/log.h"
#include "comm/client/operations.h"
#include "comm/group/group.h"

/* A collective, while no request is in flight. Call it also between setting rows and reading them:
 * unlike a step, a set that one copy missed shows only to the worker that sent it. */
PX_MUST_CHECK px_status px_replicas_repair(px_client *client, px_group *group,
                                           const px_opening *tables, uint32_t n_tables, px_log *log,
                                           px_error *err);
