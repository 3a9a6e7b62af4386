/* Where a graph's dense weights lie.
 *
 * All weights lie in one vector, in the graph's order. It is padded to whole blocks, the unit in
 * which it is spread over servers and saved. */
#pragma once

#include "actors/base/memory.h"
#include "worker/graph/graph.h"

enum { PX_DENSE_BLOCK = 256, PX_WEIGHT_ALIGNMENT = 16 };

/* The floats that a weight takes up in the vector. */
static inline int64_t px_weight_room(const px_shape *shape) {
  return PX_ROUND_UP(px_shape_items(shape), PX_WEIGHT_ALIGNMENT);
}

static inline int64_t px_dense_blocks(const px_graph *graph) {
  int64_t room = 0;
  for (size_t i = 0; i < graph->n_nodes; i++)
    if (graph->nodes[i].kind == PX_VALUE_WEIGHT) room += px_weight_room(&graph->nodes[i].shape);
  return PX_CEIL_DIV(room, PX_DENSE_BLOCK);
}

/* Writes items [at, stop) of a vector in which the parts lie as weights do, from `offset` on, with
 * zeros between. They are all zeros if a part is absent. */
void px_dense_pack(const px_tensor *const *parts, uint32_t n_parts, int64_t offset, int64_t at,
                   int64_t stop, float *vector);
