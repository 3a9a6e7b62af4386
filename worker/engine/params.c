/* Places and initialises dense weights. */
#include "worker/engine/params.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"

#include <string.h>

static void initialise(const px_graph_node *node, uint64_t seed, float *values) {
  const uint64_t stream = px_hash_bytes(node->name, strlen(node->name), seed);
  const px_start *start = &node->start;
  for (size_t i = 0, count = (size_t)px_shape_items(&node->shape); i < count; i++)
    values[i] = start->values
                    ? start->values[i]
                    : px_random_signed(px_random(stream, i)) * start->limit + start->offset;
}

static px_status place(px_store *store, const px_graph *graph, float *values, const uint64_t *seed,
                       px_error *err) {
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++) {
    if (node->kind == PX_VALUE_CONSTANT)
      PX_TRY(
          px_store_put(store, node->name, (px_tensor){node->shape, (void *)node->known[0]}, err));
    if (node->kind != PX_VALUE_WEIGHT) continue;
    if (seed) initialise(node, *seed, values);
    PX_TRY(px_store_put(store, node->name, (px_tensor){node->shape, values}, err));
    values += px_weight_room(&node->shape);
  }
  return PX_OK;
}

px_status px_params_new(px_params *weights, const px_graph *graph, const uint64_t *seed,
                        const px_params *twin, px_error *err) {
  const size_t n_blocks = (size_t)px_dense_blocks(graph);
  weights->blocks.shape = px_matrix(PX_F32, (int64_t)n_blocks, PX_DENSE_BLOCK);
  weights->borrows_blocks = twin != NULL;
  weights->blocks.data =
      twin ? twin->blocks.data : px_pages_map(px_shape_bytes(&weights->blocks.shape), true);
  if (!weights->blocks.data)
    return PX_FAIL(err, PX_NO_MEMORY, "no memory for %zu MB of dense weights",
                   px_shape_bytes(&weights->blocks.shape) >> 20);
  PX_ALLOC(weights->keys, n_blocks, err);
  for (size_t i = 0; i < n_blocks; i++) weights->keys[i] = px_block_key(i, n_blocks);
  PX_TRY(px_store_new(&weights->store, err));
  return place(weights->store, graph, weights->blocks.data, seed, err);
}

void px_params_free(px_params *weights) {
  px_store_free(&weights->store);
  if (!weights->borrows_blocks)
    px_pages_unmap(weights->blocks.data, px_shape_bytes(&weights->blocks.shape));
  free(weights->keys);
  *weights = (px_params){0};
}
