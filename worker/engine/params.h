/* A worker's copy of a graph's dense weights, and its constants, in a tensor store.
 *
 * All weights lie in one vector, in the graph's order. The vector is cut into blocks that are the
 * rows of table 0, so it is spread over the servers like any other table. */
#pragma once

#include "actors/runtime/store.h"
#include "worker/graph/graph.h"

enum { PX_DENSE_TABLE = 0, PX_DENSE_BLOCK = 256, PX_WEIGHT_ALIGNMENT = 16 };

/* The floats that a weight takes up in the vector. */
static inline int64_t px_weight_room(const px_shape *shape) {
  return (shape->dims[0] * px_shape_width(shape) + PX_WEIGHT_ALIGNMENT - 1) / PX_WEIGHT_ALIGNMENT *
         PX_WEIGHT_ALIGNMENT;
}

int64_t px_dense_blocks(const px_graph *graph);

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
