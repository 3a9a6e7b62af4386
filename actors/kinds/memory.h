/* The memory actor holds the tensors of a set. It allocates in the first step, every later step
 * reuses that memory, and it is freed with the set.
 *
 * Each device has one arena, in which schedule/plan.h gives a place to every output with a known
 * maximum size. Each of the other outputs has a block of its own, which grows to fit it. */
#pragma once

#include "actors/set/set.h"

/* Adds set->memory. */
PX_MUST_CHECK px_status px_memory_add(px_set *set, px_error *err);

/* Sizes the arenas, once every output has its offset. The first step allocates them. */
PX_MUST_CHECK px_status px_memory_adopt_plan(px_set *set, px_error *err);

/* Of all devices together. */
size_t px_memory_arena_bytes(const px_set *set);

/* Gives an output this step's shape, and memory for it. Once a step, before writing. */
PX_MUST_CHECK px_status px_node_shape_output(px_node *node, uint32_t output, const px_shape *shape,
                                             px_error *err);

/* The same, for its max shape with this many rows. */
PX_MUST_CHECK px_status px_node_size_output(px_node *node, uint32_t output, int64_t rows,
                                            px_error *err);
