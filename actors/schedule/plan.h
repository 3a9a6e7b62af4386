/* The static memory plan: a place in its device's arena for each tensor with a known maximum size.
 *
 * Two tensors share bytes only if the writer and every reader of one are ancestors of the other's
 * writer. So the plan holds under any schedule, and adds no ordering. An actor counts as a reader
 * until it finishes, which for a send is when ZeroMQ has released the buffer. */
#pragma once

#include "actors/set/ancestry.h"

typedef struct {
  const px_node *writer;
  px_output *output;
  size_t size_bytes; /* rounded up to a cache line */
} px_planned;

/* Start it zeroed. */
typedef struct {
  px_planned *tensors;
  size_t count, capacity;
  /* [a * count + b]: in any schedule, a is dead before b is written on its device. */
  bool *ends_before;
} px_lifetimes;

PX_MUST_CHECK px_status px_lifetimes_find(px_lifetimes *lifetimes, const px_set *set,
                                          const px_ancestry *ancestry, px_error *err);
void px_lifetimes_free(px_lifetimes *lifetimes);

/* plan.c: gives each tensor its offset. Without `share`, no two use the same bytes. */
PX_MUST_CHECK px_status px_plan_place(const px_lifetimes *lifetimes, bool share, px_error *err);

/* plan_check.c: verifies the offsets from the arrows alone. */
PX_MUST_CHECK px_status px_plan_check(const px_set *set, const px_ancestry *ancestry,
                                      px_error *err);

/* plan_bound.c: the most bytes that some schedule has live at once, which no plan can go below. */
PX_MUST_CHECK px_status px_plan_lower_bound(const px_lifetimes *lifetimes, size_t *bound_bytes,
                                            px_error *err);
