/* The memory manager: an allocate sign at the head of a step and a free sign at its tail.
 *
 * An output with a known maximum size has a fixed place in the step's arena. The others take a
 * block from a pool when their size is known, and the free sign gives it back. */
#pragma once

#include "actors/schedule/set.h"

/* Adds both signs; the first becomes set->memory. */
PX_MUST_CHECK px_status px_memory_add(px_set *set, px_node **release, px_error *err);

/* Fixes the size of the arena, once every output has its offset. */
PX_MUST_CHECK px_status px_memory_reserve(px_set *set, size_t arena_bytes, px_error *err);

/* Gives an output this step's number of rows, and memory for them. Once a step, before writing. */
PX_MUST_CHECK px_status px_node_size_output(px_node *node, uint32_t output, int64_t rows,
                                            px_error *err);
