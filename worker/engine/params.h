/* A worker's copy of a graph's dense weights, and its constants, in a tensor store. */
#pragma once

#include "actors/runtime/store.h"
#include "worker/graph/dense_layout.h"

typedef struct {
  px_store *store;
  px_tensor blocks; /* f32[blocks, PX_DENSE_BLOCK] */
  uint64_t *keys;   /* one for each block */
  bool borrows_blocks;
} px_params;

/* Lays out the graph's weights. Start `weights` zeroed. With a `seed` they get their starting
 * values. With a `twin`, which has the same weights and is never in use at once, they share its
 * memory. */
PX_MUST_CHECK px_status px_params_new(px_params *weights, const px_graph *graph,
                                      const uint64_t *seed, const px_params *twin, px_error *err);
void px_params_free(px_params *weights);
