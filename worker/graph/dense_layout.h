/* Where a graph's dense weights lie.
 *
 * All weights lie in one vector, in the graph's order. It is padded to whole blocks, the unit in
 * which it is spread over servers and saved. */
#pragma once

#include "worker/graph/graph.h"

enum { PX_DENSE_BLOCK = 256, PX_WEIGHT_ALIGNMENT = 16 };

/* The floats that a weight takes up in the vector. */
static inline int64_t px_weight_room(const px_shape *shape) {
  return (shape->dims[0] * px_shape_width(shape) + PX_WEIGHT_ALIGNMENT - 1) / PX_WEIGHT_ALIGNMENT *
         PX_WEIGHT_ALIGNMENT;
}

int64_t px_dense_blocks(const px_graph *graph);
