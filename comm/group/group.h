/* A process group and its collectives, as in torch.distributed. For the main thread, between loops.
 *
 * Every collective opens with a round in which each member says whether it has failed. So a member
 * that fails anywhere just calls px_group_agree: that meets the others in whichever collective they
 * reach next, and all leave with the same error. After a failure, collectives fail at once. */
#pragma once

#include "actors/base/status.h"

typedef struct px_group px_group;

/* Starts one collective, and tells whether it has finished. A collective cannot be called off, so
 * the transport may use its memory for as long as it has not finished. */
typedef struct {
  void (*gather)(px_group *group, const void *mine, size_t size, void *all);
  void (*broadcast)(px_group *group, void *bytes, size_t size, uint32_t root);
  bool (*finished)(px_group *group);

  /* For all_to_all.h, from any thread. The first two return false when memory runs out. The last
   * gives a member with whom a transfer is unfinished, or the group's size. */
  bool (*send)(px_group *group, const float *floats, size_t count, uint32_t to, uint32_t tag);
  bool (*receive)(px_group *group, float *floats, size_t count, uint32_t from, uint32_t tag);
  uint32_t (*awaited)(px_group *group);
} px_transport;

struct px_group {
  uint32_t rank, size;
  const px_transport *transport; /* NULL for a group of one */
  void *state;

  int64_t timeout_ms; /* how long a member that has failed waits for the others */
  int64_t wait_ms;    /* how long a collective waits; 0 for as long as the launcher keeps us */
  /* Asked now and then during a wait; a failure cuts the wait short. May be NULL. */
  px_status (*check)(void *context, px_error *err);
  void *check_context;

  int64_t met_at_ms; /* when the members last heard from each other */
  px_error failure;
  bool broken; /* a member never came, so the others may not know of the failure */
  /* The memory of the collective that broke the group. It is never freed, since the transport may
   * still use it. */
  void *unfinished;
};

/* The group of a process that runs alone. */
static inline px_group px_group_single(void) { return (px_group){.size = 1}; }

/* Shares everyone's status. If any member failed, all return the failure that best explains it. */
PX_MUST_CHECK px_status px_group_agree(px_group *group, px_status status, px_error *err);

/* Leaves `size` bytes from each member in `all`, by rank. */
PX_MUST_CHECK px_status px_group_gather(px_group *group, const void *mine, size_t size, void *all,
                                        px_error *err);

PX_MUST_CHECK px_status px_group_broadcast(px_group *group, void *bytes, size_t size, uint32_t root,
                                           px_error *err);

/* The same for bytes whose size only `root` knows. The others get them on the heap, with a zero
 * after them. */
PX_MUST_CHECK px_status px_group_share(px_group *group, char **bytes, size_t *size, uint32_t root,
                                       px_error *err);

/* Replaces each value by its sum over the members, added in rank order. */
PX_MUST_CHECK px_status px_group_sum(px_group *group, double *values, size_t count, px_error *err);

/* The same for whole numbers, which wrap around. */
PX_MUST_CHECK px_status px_group_sum_counts(px_group *group, uint64_t *values, size_t count,
                                            px_error *err);

typedef struct {
  uint32_t index, count; /* the index is `count` for a member that takes no part */
} px_share;

/* Numbers the members that are able to take part in some work. */
PX_MUST_CHECK px_status px_group_volunteer(px_group *group, bool able, px_share *out,
                                           px_error *err);

/* For work that takes some members much longer than others, however long that is. Each calls
 * px_group_at_work now and then, and at last px_group_done, which returns when all are done. */
PX_MUST_CHECK px_status px_group_at_work(px_group *group, px_error *err);
PX_MUST_CHECK px_status px_group_done(px_group *group, px_error *err);

/* Between two looks at the transport. MPI's own waits spin, and would starve the threads that the
 * others are waiting for, so after `busy_ns` it naps, the longer the more it has waited. */
void px_group_pause(int64_t waited_ns, int64_t busy_ns, int64_t max_nap_us);

/* Whether this member is the one to print the group's failure. */
static inline bool px_group_speaks(const px_group *group) {
  return group->rank == 0 || group->broken;
}
