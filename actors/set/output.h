/* The output actor concatenates the result tensors of all steps in one call of px_set_run. */
#pragma once

#include "actors/set/set.h"

/* By position: the rows of every step of one loop, in order. Start it zeroed. The buffers belong to
 * the holder, so no later loop changes them unless they are handed in for reuse. */
typedef struct {
  uint32_t count;
  px_tensor *tensors;
  size_t *capacities_bytes;
} px_results;

void px_results_free(px_results *results);

/* Adds set->output and points the result arrows at it. */
PX_MUST_CHECK px_status px_output_add(px_set *set, px_error *err);

/* Swaps the gathered results with the buffers in `results`. Only between loops. */
void px_output_hand_over(px_node *output, px_results *results);
