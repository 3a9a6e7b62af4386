/* Joining and leaving a job together. */
#include "worker/engine/worker.h"

#include "actors/base/memory.h"

#include <unistd.h>

static uint32_t timeout_ms(const px_worker *worker) {
  return (uint32_t)(worker->settings.timeout * 1000);
}

int64_t px_worker_stall_ms(const px_worker *worker) {
  return (int64_t)PX_STALL_TIMEOUTS * timeout_ms(worker);
}

static px_status name_difference(const char *mine, const char *first, uint32_t rank,
                                 px_error *err) {
  size_t line = 0;
  for (size_t i = 0; mine[i] == first[i]; i++) {
    if (!mine[i]) return PX_OK;
    if (mine[i] == '\n') line = i + 1;
  }
  return PX_FAIL(
      err, PX_INVALID,
      "the workers were given different jobs: worker 0 has \"%.*s\" where worker %u has \"%.*s\"",
      (int)strcspn(first + line, "\n"), first + line, rank, (int)strcspn(mine + line, "\n"),
      mine + line);
}

static px_status compare_settings(px_worker *worker, char **mine, char **first, px_error *err) {
  px_group *group = px_worker_group(worker);
  PX_TRY(px_options_to_yaml(&worker->options, mine, err));
  size_t size = strlen(*mine);
  PX_TRY(px_group_share(group, group->rank ? first : mine, &size, 0, err));
  bool resume = worker->settings.resume; /* not in a job file, but all must do it or none */
  PX_TRY(px_group_broadcast(group, &resume, sizeof resume, 0, err));
  if (resume != worker->settings.resume)
    return PX_FAIL(err, PX_INVALID, "only one of workers 0 and %u was given --resume", group->rank);
  return *first ? name_difference(*mine, *first, group->rank, err) : PX_OK;
}

static px_status check_client(void *client, px_error *err) { return px_client_check(client, err); }

px_status px_worker_join(px_worker *worker, px_error *err) {
  const px_settings *settings = &worker->settings;
  px_group *world = &worker->launch.world, *group = px_worker_group(worker);
  world->timeout_ms = world->wait_ms = group->timeout_ms = timeout_ms(worker);
  group->wait_ms = px_worker_stall_ms(worker);
  char *mine = NULL, *first = NULL;
  const px_status compared = compare_settings(worker, &mine, &first, err);
  free(mine);
  free(first);
  /* Either all workers go on to meet the servers, or none does. */
  PX_TRY(px_group_agree(group, compared, err));
  const char *servers = settings->servers && *settings->servers ? settings->servers : NULL;
  if (settings->replicas > 1 && !servers)
    return PX_FAIL(
        err, PX_INVALID,
        "--replicas needs stand-alone servers, since an MPI job ends when any of its processes "
        "dies\n  Start paramux-server on each host, and name them in --servers.");
  PX_TRY(px_process_join_job(&worker->process,
                             &(px_job_start){world, group, false, settings->process, servers,
                                             timeout_ms(worker), (uint32_t)settings->replicas,
                                             settings->async},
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
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  px_error_prefix(err, "worker %u on %s: ", px_worker_group(worker)->rank, host);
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
  if (status != PX_OK && px_group_speaks(group)) px_log_error(&worker->log, err);
  px_error shared = *err;
  if (world->size > group->size && !group->broken &&
      px_group_agree(world, status, &shared) != status) {
    if (status == PX_OK && px_group_speaks(group)) px_log_error(&worker->log, &shared);
    return shared.status;
  }
  return status;
}
