/* The memory manager: an allocate sign at the head of a step and a free sign at its tail.
 *
 * The step in flight has one arena on each device, where plan.h gave a place to every output with a
 * known maximum size. Each of the others has a block in the manager's pool, which grows to fit it.
 */
#pragma once

#include "actors/set/set.h"

/* Adds both signs, or the first alone if `release` is NULL. That becomes set->memory. */
PX_MUST_CHECK px_status px_memory_add(px_set *set, px_node **release, px_error *err);

/* Sizes the arenas, once every output has its offset. The first step allocates them. */
PX_MUST_CHECK px_status px_memory_adopt_plan(px_set *set, px_error *err);

/* Of all devices together. */
size_t px_memory_arena_bytes(const px_set *set);

/* Gives an output this step's shape, and memory for it. Once a step, before writing. */
PX_MUST_CHECK px_status px_node_shape_output(px_node *node, uint32_t output, const px_shape *shape,
                                             px_error *err);

/* The same, for the planned shape with this many rows. */
PX_MUST_CHECK px_status px_node_size_output(px_node *node, uint32_t output, int64_t rows,
                                            px_error *err);
