/* Lays out, describes, initialises and pulls a model's parameters. */
#include "worker/engine/params.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "comm/wire/partition.h"

#include <string.h>

px_status px_dense_weights_list(const px_graph *graph, px_dense_weight **weights, uint32_t *count,
                                px_error *err) {
  PX_ALLOC(*weights, graph->n_nodes, err);
  uint64_t offset = 0;
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++) {
    if (node->kind != PX_VALUE_WEIGHT) continue;
    px_dense_weight *weight = &(*weights)[(*count)++];
    *weight = (px_dense_weight){"", offset, (uint64_t)node->shape.dims[0],
                                (uint64_t)px_shape_width(&node->shape)};
    px_text_copy(weight->name, sizeof weight->name, px_span_of(node->name));
    offset += (uint64_t)px_weight_room(&node->shape);
  }
  return PX_OK;
}

static px_status allocate(px_params *params, const px_graph *graph, px_error *err) {
  const size_t n_blocks = (size_t)px_dense_blocks(graph);
  params->dense_version = UINT64_MAX; /* none */
  params->dense.shape = px_matrix(PX_F32, (int64_t)n_blocks, PX_DENSE_BLOCK);
  if (!(params->dense.data = px_pages_map(px_shape_bytes(&params->dense.shape), true)))
    return PX_FAIL(err, PX_NO_MEMORY, "no memory for %zu MB of dense weights",
                   px_shape_bytes(&params->dense.shape) >> 20);
  PX_ALLOC(params->block_keys, n_blocks, err);
  for (size_t i = 0; i < n_blocks; i++) params->block_keys[i] = px_block_key(i, n_blocks);
  return px_dense_weights_list(graph, &params->weights, &params->n_weights, err);
}

/* Every worker sends each other one a message. Among many, slices under 64 KB are not worth that.
 */
static px_status own_dense(px_params *params, px_placement placement, px_error *err) {
  enum { FEW_WORKERS = 8, LEAST_SLICE_BLOCKS = 64 };
  const int64_t n_workers = placement.owners->size;
  if (n_workers > FEW_WORKERS && px_rows(&params->dense) < n_workers * LEAST_SLICE_BLOCKS)
    return PX_OK;
  const px_dense_vector vector = {placement.owners,
                                  &params->tables[PX_DENSE_TABLE],
                                  params->dense.data,
                                  params->block_keys,
                                  (size_t)px_rows(&params->dense),
                                  placement.owners->size == 1 ? placement.device : NULL};
  return vector.n_blocks ? px_dense_optimizer_open(&params->local, vector, err) : PX_OK;
}

static size_t room_on_device(const px_graph_node *node) {
  return node->kind == PX_VALUE_CONSTANT && node->shape.dtype == PX_F32
             ? PX_ROUND_UP(px_shape_bytes(&node->shape) + 1, PX_CACHE_LINE)
             : 0;
}

static px_status upload_constants(px_params *params, const px_graph *graph, px_device *device,
                                  px_store **store, px_error *err) {
  size_t size = 0;
  for (size_t i = 0; i < graph->n_nodes; i++) size += room_on_device(&graph->nodes[i]);
  PX_TRY(px_block_reserve(&params->constants, device, size, err));
  char *at = params->constants.data;
  for (size_t i = 0; i < graph->n_nodes; at += room_on_device(&graph->nodes[i++])) {
    const px_graph_node *node = &graph->nodes[i];
    if (!room_on_device(node)) continue;
    PX_TRY(px_device_copy(device, at, node->known[0], px_shape_bytes(&node->shape), true, err));
    PX_TRY(px_store_put(store, node->name, device, (px_tensor){node->shape, at}, err));
  }
  return PX_OK;
}

px_status px_params_bind(px_params *params, const px_graph *graph, px_placement placement,
                         px_store **store, px_error *err) {
  if (!params->dense.data) PX_TRY(allocate(params, graph, err));
  if (placement.owners) PX_TRY(own_dense(params, placement, err));
  px_device *home = placement.owners ? params->local.of.device : NULL;
  float *vector = home ? params->local.device_update.weights : params->dense.data;
  const px_dense_weight *weight = params->weights;
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++) {
    if (node->kind == PX_VALUE_CONSTANT)
      PX_TRY(px_store_put(store, node->name, NULL, (px_tensor){node->shape, (void *)node->known[0]},
                          err));
    if (node->kind == PX_VALUE_WEIGHT)
      PX_TRY(px_store_put(store, node->name, home,
                          (px_tensor){node->shape, vector + weight++->offset}, err));
  }
  return placement.device ? upload_constants(params, graph, placement.device, store, err) : PX_OK;
}

/* Running statistics have no optimizer: a step pushes their change, at a rate of 1. */
static void describe_table(px_params *params, const px_graph_node *node) {
  px_table_spec *spec = &params->tables[node->index].spec;
  *spec = node->averaged ? (px_table_spec){.optimizer = PX_SGD} : params->optimizer.sparse;
  spec->id = node->index;
  spec->width = (uint32_t)px_shape_width(&node->shape);
  spec->random_width = node->start.width;
  spec->random_limit = node->start.limit;
  if (spec->lazy_l2 > 0 && params->optimizer.has_linear_weights)
    spec->linear_width = spec->width - spec->random_width;
  if (node->bounded) spec->max_rows = spec->ttl = spec->min_count = 0;
  if (!spec->min_count) return;
  spec->counter = params->n_tables++;
  params->tables[spec->counter].spec = (px_table_spec){
      spec->counter, .width = 1, .max_rows = spec->max_rows, .ttl = spec->ttl, .counts = true};
}

void px_params_describe(px_params *params, const px_graph *graph,
                        const px_optimizer_spec *optimizer) {
  params->optimizer = *optimizer;
  params->n_tables = graph->n_tables + 1;
  params->tables[PX_DENSE_TABLE].spec = optimizer->dense;
  params->tables[PX_DENSE_TABLE].spec.width = PX_DENSE_BLOCK;
  for (size_t i = 0; i < graph->n_nodes; i++)
    if (graph->nodes[i].kind == PX_VALUE_TABLE) describe_table(params, &graph->nodes[i]);
}

/* Sets the servers' dense weights to this worker's copy, or pulls them into it. */
static px_status transfer_dense(px_params *params, px_op_kind op, px_client *client,
                                px_error *err) {
  const px_transfer all = {{.op = op, .table = PX_DENSE_TABLE, .zeros = op == PX_OP_PULL},
                           PX_DENSE_BLOCK,
                           (size_t)px_rows(&params->dense),
                           params->block_keys,
                           .values = params->dense.data,
                           .pulled = params->dense.data};
  return px_request_run(client, &(px_request_spec){.transfers = &all, .n_transfers = 1}, err);
}

static void initialise(const px_graph_node *node, uint64_t seed, float *values) {
  const uint64_t stream = px_hash_bytes(node->name, strlen(node->name), seed);
  const px_start *start = &node->start;
  for (size_t i = 0, count = (size_t)px_shape_items(&node->shape); i < count; i++)
    values[i] = start->values
                    ? start->values[i]
                    : px_random_signed(px_random(stream, i)) * start->limit + start->offset;
}

px_status px_params_initialise(px_params *params, const px_graph *graph, px_client *client,
                               px_error *err) {
  const px_dense_weight *weight = params->weights;
  for (size_t i = 0; i < graph->n_nodes; i++)
    if (graph->nodes[i].kind == PX_VALUE_WEIGHT)
      initialise(&graph->nodes[i], params->optimizer.dense.seed,
                 (float *)params->dense.data + weight++->offset);
  return transfer_dense(params, PX_OP_SET, client, err);
}

px_table_io px_params_dense_io(const px_params *params) {
  return (px_table_io){"dense weights",
                       PX_DENSE_TABLE,
                       PX_DENSE_BLOCK,
                       params->optimizer.dense_lr,
                       &params->optimizer.schedule,
                       .stored = &params->dense,
                       .stored_keys = params->block_keys};
}

static bool is_frozen(const void *frozen, uint64_t key) {
  float *found = NULL;
  px_hash_table_find(frozen, &key, 1, &found);
  return found;
}

px_table_io px_params_table_io(px_params *params, const px_graph_node *table) {
  const px_table_spec *spec = &params->tables[table->index].spec;
  px_table_io io = {table->name,
                    table->index,
                    (uint32_t)px_shape_width(&table->shape),
                    .rate = 1,
                    .row_type = spec->row_type,
                    .counted = spec->min_count != 0,
                    .overlay = &params->overlay};
  if (table->averaged) return io;
  io.rate = params->optimizer.sparse_lr;
  io.schedule = &params->optimizer.schedule;
  io.frozen = params->optimizer.frozen;
  io.is_frozen = is_frozen;
  io.tally = params->tally;
  io.held = &params->n_rows[table->index];
  return io;
}

px_status px_params_refresh(px_params *params, px_client *client, px_error *err) {
  const uint64_t version = params->tables[PX_DENSE_TABLE].n_steps;
  /* Servers that have gone back to an earlier version take the weights over again. */
  if (params->local.is_loaded && params->local.rule.n_steps != version)
    params->local.is_loaded = false;
  if (params->local.is_loaded) return px_dense_optimizer_fetch(&params->local, err);
  if (params->dense_version == version) return PX_OK;
  PX_TRY(transfer_dense(params, PX_OP_PULL, client, err));
  params->dense_version = version;
  return PX_OK;
}

px_status px_params_take(px_params *params, px_client *client, px_error *err) {
  if (!px_params_owns_dense(params) || params->local.is_loaded) return PX_OK;
  PX_TRY(px_params_refresh(params, client, err));
  params->dense_version = UINT64_MAX; /* the steps are about to change the copy */
  return px_dense_optimizer_load(&params->local, client, err);
}

px_status px_params_publish(px_params *params, px_client *client, px_error *err) {
  return params->local.is_loaded ? px_dense_optimizer_store(&params->local, client, err) : PX_OK;
}

void px_params_free(px_params *params) {
  px_dense_optimizer_close(&params->local);
  if (!params->local.is_lent)
    px_pages_unmap(params->dense.data, px_shape_bytes(&params->dense.shape));
  px_block_free(&params->constants);
  free(params->block_keys);
  free(params->weights);
  *params = (px_params){0};
}
