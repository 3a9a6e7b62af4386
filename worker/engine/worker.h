/* One worker process: its threads, its group of workers, and its connection to the servers. */
#pragma once

#include "actors/base/options.h"
#include "comm/group/launch.h"
#include "server/bootstrap.h"

typedef struct {
  const char *servers; /* a comma list; NULL or empty for the MPI job's, or an embedded one */
  px_process_options process;
  double timeout_s;
  uint32_t n_replicas;
  bool async;
} px_cluster_spec;

typedef struct {
  px_cluster_spec cluster;
  px_launch launch;
  px_log log;
  const px_options *options; /* unless NULL, a failure advises none but these */
  px_process process;
  /* Known once it has joined. */
  bool spans_hosts;   /* its group does */
  uint32_t host_rank; /* among the workers on its host */
} px_worker;

static inline px_group *px_worker_group(px_worker *worker) { return &worker->launch.peers; }
static inline bool px_worker_leads(const px_worker *worker) {
  return worker->launch.peers.rank == 0;
}

/* Only the first worker reports progress. */
static inline px_log *px_worker_log(px_worker *worker) {
  return px_worker_leads(worker) ? &worker->log : NULL;
}

/* Those of its pool; before it has one, as many as it would have alone. */
uint32_t px_worker_threads(const px_worker *worker);

/* How long a live process may keep the others waiting without getting anywhere. */
int64_t px_worker_stall_ms(const px_worker *worker);

/* Has the worker's collectives give up after its cluster's timeout. */
void px_worker_set_timeouts(px_worker *worker);

/* A collective. Starts the threads, and finds and joins the servers. */
PX_MUST_CHECK px_status px_worker_join(px_worker *worker, px_error *err);

/* Whether all its servers have this version of the protocol; true before it has any. */
bool px_worker_servers_speak(const px_worker *worker, uint32_t version);

/* Whether gradients and weights may go from worker to worker. MPI does not encrypt them, and a
 * server before version 3 could not be told how many steps it has missed. */
bool px_worker_may_own_dense(const px_worker *worker);

/* A collective. Fails unless every worker has the same `value`; `what` names it. */
PX_MUST_CHECK px_status px_worker_check_same(px_worker *worker, uint64_t value, const char *what,
                                             px_error *err);

/* Passes a status through. A failure on any but the first worker, which may be about its own host's
 * files, is made to say where it was. */
PX_MUST_CHECK px_status px_worker_locate(px_worker *worker, px_status status, px_error *err);

/* Ends this worker's part in the job, however it went, and prints a failure once for all processes.
 * Stops the threads, so that programs can be freed. Returns the job's status. */
px_status px_worker_finish(px_worker *worker, px_status status, px_error *err);
