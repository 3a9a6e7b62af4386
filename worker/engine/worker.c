/* Joining and leaving a job together. */
#include "worker/engine/worker.h"

#include "actors/base/cgroup.h"
#include "actors/base/memory.h"

#include <string.h>
#include <unistd.h>

static uint32_t timeout_ms(const px_worker *worker) {
  return (uint32_t)(worker->cluster.timeout_s * 1000);
}

int64_t px_worker_stall_ms(const px_worker *worker) {
  return (int64_t)PX_STALL_TIMEOUTS * timeout_ms(worker);
}

void px_worker_set_timeouts(px_worker *worker) {
  px_group *world = &worker->launch.world, *group = px_worker_group(worker);
  world->timeout_ms = world->wait_ms = group->timeout_ms = timeout_ms(worker);
  group->wait_ms = px_worker_stall_ms(worker);
}

static px_status check_client(void *client, px_error *err) { return px_client_check(client, err); }

typedef struct {
  char text[256];
} host_name;

static host_name this_host(void) {
  host_name name = {""};
  gethostname(name.text, sizeof name.text - 1);
  return name;
}

static px_status compare_hosts(px_worker *worker, px_error *err) {
  px_group *group = px_worker_group(worker);
  const host_name mine = this_host();
  host_name *all = NULL;
  PX_ALLOC(all, group->size, err);
  const px_status status = px_group_gather(group, &mine, sizeof mine, all, err);
  for (uint32_t rank = 0; rank < group->size; rank++) {
    const bool is_near = strcmp(all[rank].text, mine.text) == 0;
    worker->spans_hosts |= !is_near;
    worker->host_rank += is_near && rank < group->rank;
  }
  free(all);
  return status;
}

bool px_worker_servers_speak(const px_worker *worker, uint32_t version) {
  px_client *client = worker->process.client;
  return !client || px_client_oldest_version(client) >= version;
}

bool px_worker_may_own_dense(const px_worker *worker) {
  return (worker->launch.peers.size == 1 ||
          !px_process_encrypts(&worker->cluster.process, !worker->spans_hosts)) &&
         px_worker_servers_speak(worker, PX_LIBRARY_WIRE_VERSION);
}

px_status px_worker_join(px_worker *worker, px_error *err) {
  const px_cluster_spec *cluster = &worker->cluster;
  px_group *world = &worker->launch.world, *group = px_worker_group(worker);
  /* Either all workers go on to meet the servers, or none does. */
  PX_TRY(compare_hosts(worker, err));
  worker->process.log = &worker->log;
  const char *servers = cluster->servers && *cluster->servers ? cluster->servers : NULL;
  if (cluster->n_replicas > 1 && !servers)
    return PX_FAIL(
        err, PX_INVALID,
        "--replicas needs stand-alone servers, since an MPI job ends when any of its processes "
        "dies\n  Start paramux-server on each host, and name them in --servers.");
  PX_TRY(
      px_process_join_job(&worker->process,
                          &(px_job_start){world, group, false, cluster->process, servers,
                                          timeout_ms(worker), cluster->n_replicas, cluster->async},
                          err));
  /* From here on the servers' leases notice a frozen worker long before a collective would. */
  group->check = check_client;
  group->check_context = worker->process.client;
  return PX_OK;
}

px_status px_worker_check_same(px_worker *worker, uint64_t value, const char *what, px_error *err) {
  px_group *group = px_worker_group(worker);
  uint64_t first = value;
  PX_TRY(px_group_broadcast(group, &first, sizeof first, 0, err));
  if (first == value) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "worker %u sees other %s than worker 0\n  Every worker must read the same files; "
                 "a pipe reaches only one.",
                 group->rank, what);
}

px_status px_worker_locate(px_worker *worker, px_status status, px_error *err) {
  if (status == PX_OK || px_worker_leads(worker)) return status;
  px_error_prefix(err, "worker %u on %s: ", px_worker_group(worker)->rank, this_host().text);
  return status;
}

px_status px_worker_finish(px_worker *worker, px_status status, px_error *err) {
  px_group *world = &worker->launch.world, *group = px_worker_group(worker);
  px_client *client = worker->process.client;
  /* The servers pass a failure on to the workers that are waiting at a step's barrier. */
  if (status != PX_OK) px_client_leave(client, err);
  status = px_group_agree(group, status, err);
  group->check = NULL;
  px_client_leave(client, status == PX_OK ? NULL : err);
  /* An embedded server must stay until everyone has left it. */
  if (status == PX_OK) status = px_group_agree(group, PX_OK, err);
  if (status != PX_OK && worker->options) px_options_trim_advice(worker->options, true, err);
  if (status != PX_OK && px_group_speaks(group)) px_log_error(&worker->log, err);
  px_error shared = *err;
  if (world->size > group->size && !group->broken &&
      px_group_agree(world, status, &shared) != status) {
    if (status == PX_OK && px_group_speaks(group)) px_log_error(&worker->log, &shared);
    status = shared.status;
  }
  px_process_stop(&worker->process);
  return status;
}

uint32_t px_worker_threads(const px_worker *worker) {
  return worker->process.pool ? px_pool_threads(worker->process.pool) : px_core_count();
}
