/* Sizes the dense vector. */
#include "worker/graph/dense_layout.h"

#include "actors/base/memory.h"

int64_t px_dense_blocks(const px_graph *graph) {
  int64_t room = 0;
  for (size_t i = 0; i < graph->n_nodes; i++)
    if (graph->nodes[i].kind == PX_VALUE_WEIGHT) room += px_weight_room(&graph->nodes[i].shape);
  return PX_CEIL_DIV(room, PX_DENSE_BLOCK);
}
