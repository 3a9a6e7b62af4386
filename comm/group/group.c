/* Collectives with deadlines and shared failures, over any transport.
 *
 * The transport only ever sees memory of the group's own, never a caller's. A collective that is
 * given up stays pending, and polling any other group can still make MPI touch its bytes. */
#include "comm/group/group.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { POLL_NS = 200000, MAX_NAP_US = 5000, LOST_PEER_GRACE_MS = 1000, LATER_RANK_GRACE_MS = 2500 };
enum { MAX_BROADCAST_BYTES = 1 << 22 }; /* a longer one goes in pieces, to keep its copy small */

/* How much longer to wait for the others after a failure. When a peer is lost they may never all
 * come; rank 0 then gives up first, so that the launcher ends the rest before they repeat it. */
static int64_t grace_ms(const px_group *group, px_status failure) {
  const int64_t grace =
      failure == PX_PEER || failure == PX_TIMEOUT ? LOST_PEER_GRACE_MS : group->timeout_ms;
  return grace + (group->rank ? LATER_RANK_GRACE_MS : 0);
}

void px_group_pause(int64_t waited_ns, int64_t busy_ns, int64_t max_nap_us) {
  if (waited_ns < busy_ns)
    sched_yield();
  else
    usleep((useconds_t)PX_MIN(waited_ns / 16000, max_nap_us));
}

/* Waits for the collective that was started. Unless `own` is PX_OK, `err` has this member's
 * failure. */
static px_status await(px_group *group, px_status own, px_error *err) {
  const int64_t start_ns = px_now_ns(), start_ms = px_now_ms();
  int64_t deadline_ms = own != PX_OK     ? start_ms + grace_ms(group, own)
                        : group->wait_ms ? start_ms + group->wait_ms
                                         : INT64_MAX;
  px_error cause = own != PX_OK ? *err : (px_error){PX_OK, ""};
  while (!group->transport->finished(group)) {
    const int64_t waited_ns = px_now_ns() - start_ns;
    px_group_pause(waited_ns, POLL_NS, MAX_NAP_US);
    if (waited_ns < POLL_NS) continue;
    if (cause.status == PX_OK && group->check &&
        group->check(group->check_context, &cause) != PX_OK)
      deadline_ms = px_now_ms() + grace_ms(group, cause.status);
    if (px_now_ms() < deadline_ms) continue;
    if (cause.status == PX_OK)
      px_error_set(&cause, PX_TIMEOUT,
                   "rank %u waited %g s for the job's other processes\n  One of them is stuck; "
                   "--timeout sets the limit.",
                   group->rank, (double)group->wait_ms / 1000);
    group->broken = true;
    *err = group->failure = cause;
    return cause.status;
  }
  group->met_at_ms = px_now_ms();
  return PX_OK;
}

/* Waits for the collective that works in `copy`, moves its result to `out`, and frees it. */
static px_status collect(px_group *group, px_status own, char *copy, void *out, size_t size,
                         px_error *err) {
  group->unfinished = copy;
  PX_TRY(await(group, own, err));
  if (size) memcpy(out, copy, size);
  group->unfinished = NULL;
  free(copy);
  return PX_OK;
}

static px_status gather(px_group *group, px_status own, const void *mine, size_t size, void *all,
                        px_error *err) {
  const size_t all_bytes = size * group->size;
  char *copy = NULL;
  PX_ALLOC(copy, all_bytes + size, err);
  if (size) memcpy(copy + all_bytes, mine, size);
  group->transport->gather(group, copy + all_bytes, size, copy);
  return collect(group, own, copy, all, all_bytes, err);
}

static px_status broadcast(px_group *group, void *bytes, size_t size, uint32_t root,
                           px_error *err) {
  char *copy = NULL;
  PX_ALLOC(copy, size, err);
  if (group->rank == root) memcpy(copy, bytes, size);
  group->transport->broadcast(group, copy, size, root);
  return collect(group, PX_OK, copy, bytes, group->rank == root ? 0 : size, err);
}

/* The lowest rank that failed for a reason of its own, or else the lowest that failed at all. */
static uint32_t find_culprit(const px_status *statuses, uint32_t size) {
  uint32_t culprit = size;
  for (uint32_t rank = 0; rank < size; rank++) {
    if (statuses[rank] != PX_OK && statuses[rank] != PX_ABORTED) return rank;
    if (statuses[rank] != PX_OK && culprit == size) culprit = rank;
  }
  return culprit;
}

px_status px_group_agree(px_group *group, px_status status, px_error *err) {
  if (group->failure.status != PX_OK) return (*err = group->failure).status;
  if (!group->transport) return status;
  px_status *statuses = NULL;
  PX_ALLOC(statuses, group->size, err);
  const px_status waited = gather(group, status, &status, sizeof status, statuses, err);
  const uint32_t culprit = find_culprit(statuses, group->size);
  free(statuses);
  if (waited != PX_OK || culprit == group->size) return waited;
  px_error shared = culprit == group->rank ? *err : (px_error){PX_OK, ""};
  PX_TRY(broadcast(group, &shared, sizeof shared, culprit, err));
  *err = group->failure = shared;
  return shared.status;
}

px_status px_group_gather(px_group *group, const void *mine, size_t size, void *all,
                          px_error *err) {
  PX_TRY(px_group_agree(group, PX_OK, err));
  if (group->transport) return gather(group, PX_OK, mine, size, all, err);
  memcpy(all, mine, size);
  return PX_OK;
}

px_status px_group_broadcast(px_group *group, void *bytes, size_t size, uint32_t root,
                             px_error *err) {
  PX_TRY(px_group_agree(group, PX_OK, err));
  for (size_t at = 0; group->transport && at < size; at += MAX_BROADCAST_BYTES)
    PX_TRY(broadcast(group, (char *)bytes + at, PX_MIN(size - at, MAX_BROADCAST_BYTES), root, err));
  return PX_OK;
}

px_status px_group_share(px_group *group, char **bytes, size_t *size, uint32_t root,
                         px_error *err) {
  PX_TRY(px_group_broadcast(group, size, sizeof *size, root, err));
  if (group->rank != root) PX_ALLOC(*bytes, *size + 1, err);
  return px_group_broadcast(group, *bytes, *size, root, err);
}

px_status px_group_sum(px_group *group, double *values, size_t count, px_error *err) {
  double *all = NULL;
  PX_ALLOC(all, count * group->size, err);
  const px_status status = px_group_gather(group, values, count * sizeof *values, all, err);
  for (size_t i = 0; status == PX_OK && i < count; i++) {
    values[i] = 0;
    for (size_t rank = 0; rank < group->size; rank++) values[i] += all[rank * count + i];
  }
  free(all);
  return status;
}

px_status px_group_sum_counts(px_group *group, uint64_t *values, size_t count, px_error *err) {
  enum { MOST_AT_ONCE = 1 << 16 };
  const size_t page = PX_MIN(count, MOST_AT_ONCE);
  uint64_t *all = NULL;
  PX_ALLOC(all, page * group->size, err);
  px_status status = PX_OK;
  for (size_t size = 0; status == PX_OK && count; values += size, count -= size) {
    size = PX_MIN(count, page);
    status = px_group_gather(group, values, size * sizeof *values, all, err);
    memset(values, 0, size * sizeof *values);
    for (size_t i = 0; i < size * group->size; i++) values[i % size] += all[i];
  }
  free(all);
  return status;
}

px_status px_group_volunteer(px_group *group, bool able, px_share *out, px_error *err) {
  bool *all = NULL;
  PX_ALLOC(all, group->size, err);
  const px_status status = px_group_gather(group, &able, sizeof able, all, err);
  *out = (px_share){0};
  for (uint32_t rank = 0; rank < group->size; rank++) {
    out->index += all[rank] && (rank < group->rank || !able);
    out->count += all[rank];
  }
  free(all);
  return status;
}

px_status px_group_at_work(px_group *group, px_error *err) {
  if (px_now_ms() - group->met_at_ms < group->timeout_ms / 2) return PX_OK;
  return px_group_sum(group, &(double){1}, 1, err);
}

px_status px_group_done(px_group *group, px_error *err) {
  for (double n_at_work = 1; n_at_work > 0;) {
    n_at_work = 0;
    PX_TRY(px_group_sum(group, &n_at_work, 1, err));
  }
  return PX_OK;
}
