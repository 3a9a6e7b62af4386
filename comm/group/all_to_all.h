/* The one collective that a step's actors may use: each member sends every other a stretch of
 * floats, and receives one from it.
 *
 * Unlike the collectives of group.h it copies nothing and opens with no round of agreement. A
 * member that has failed shows through the group's `check` instead. Several may be under way at
 * once, started from any thread and in any order, if their tags differ. */
#pragma once

#include "actors/set/set.h"
#include "comm/group/group.h"

/* What goes to one member and what comes from it. Either count may be 0. */
typedef struct {
  const float *sent;
  size_t n_sent;
  float *received;
  size_t n_received;
} px_parcel;

/* Starts this member's part with one other. Until px_group_await has returned PX_OK the memory is
 * the transport's: it cannot be called off, so after a failure that memory must never be freed. */
PX_MUST_CHECK px_status px_group_swap(px_group *group, uint32_t rank, uint32_t tag,
                                      px_parcel parcel, px_error *err);

/* An actor's wait for all swaps. Start it zeroed, and keep it until the pool has stopped. */
typedef struct {
  px_actor poller;
  px_message poll;
  px_group *group;
  px_node *node;
  int64_t start_ns; /* 0 between waits */
  px_error outcome;
} px_group_wait;

/* For an actor's `fire`, and after PX_PENDING for its `resume`. MPI moves bytes only while it is
 * asked, so a background actor keeps asking in the gaps between the pool's other work. */
PX_MUST_CHECK px_status px_group_await(px_group_wait *wait, px_group *group, px_node *node,
                                       px_error *err);
