/* One worker process's place in its job, shared by the commands. */
#pragma once

#include "comm/group/launch.h"
#include "worker/train/settings.h"

typedef struct {
  px_options options;
  px_settings settings;
  px_launch launch;
  px_log log;
  px_process process;
} px_worker;

static inline px_group *px_worker_group(px_worker *worker) { return &worker->launch.peers; }
static inline bool px_worker_leads(const px_worker *worker) {
  return worker->launch.peers.rank == 0;
}

/* Only the first worker reports progress. */
static inline px_log *px_worker_log(px_worker *worker) {
  return px_worker_leads(worker) ? &worker->log : NULL;
}

/* How long a live process may keep the others waiting without getting anywhere. */
int64_t px_worker_stall_ms(const px_worker *worker);

/* A collective. Checks that all workers have the same settings, then finds and joins the servers.
 */
PX_MUST_CHECK px_status px_worker_join(px_worker *worker, px_error *err);

/* A collective. Fails unless every worker has the same `value`; `what` names it. */
PX_MUST_CHECK px_status px_worker_check_same(px_worker *worker, uint64_t value, const char *what,
                                             px_error *err);

/* Passes a status through. A failure on any but the first worker, which may be about its own host's
 * files, is made to say where it was. */
PX_MUST_CHECK px_status px_worker_locate(px_worker *worker, px_status status, px_error *err);

/* Ends this worker's part in the job, however it went, and prints a failure once for all processes.
 * Returns the job's status. The process still has to be stopped. */
px_status px_worker_finish(px_worker *worker, px_status status, px_error *err);
