/* One kernel actor for each operator, between the exchange's recv and send. */
#include "worker/graph/lower.h"

#include "actors/base/memory.h"
#include "worker/ops/ops.h"

px_status px_graph_add_gradients(px_graph *graph, px_value loss, px_value gradients[PX_MAX_TABLES],
                                 px_error *err) {
  const size_t n_forward = graph->n_nodes;
  px_value *by_value = NULL;
  PX_ALLOC(by_value, n_forward, err);
  const px_status status = px_graph_differentiate(graph, loss, by_value, err);
  uint32_t n_weights = 0;
  for (size_t value = 0; status == PX_OK && value < n_forward; value++) {
    if (graph->nodes[value].kind == PX_VALUE_TABLE)
      gradients[graph->nodes[value].index] = by_value[value];
    if (graph->nodes[value].kind == PX_VALUE_WEIGHT) by_value[n_weights++] = by_value[value];
  }
  if (status == PX_OK)
    gradients[PX_DENSE_TABLE] =
        px_graph_apply(graph, PX_SIMD_PICK(px_op_pack), (px_attributes){0}, by_value, n_weights);
  free(by_value);
  return status == PX_OK ? px_graph_check(graph, err) : status;
}

typedef struct {
  const px_graph *graph;
  const px_lowering *lowering;
  px_exchange exchange;
  px_port *ports; /* by value; none for what is in the store */
  px_shape *shapes;
} lowerer;

static px_status add_exchange(lowerer *self, px_error *err) {
  const px_lowering *lowering = self->lowering;
  px_binding bindings[PX_MAX_TABLES] = {{.name = "dense weights",
                                         .table = PX_DENSE_TABLE,
                                         .width = PX_DENSE_BLOCK,
                                         .rate = lowering->dense_rate,
                                         .stored = &lowering->weights->blocks,
                                         .stored_keys = lowering->weights->keys}};
  for (const px_graph_node *node = self->graph->nodes;
       node < self->graph->nodes + self->graph->n_nodes; node++)
    if (node->kind == PX_VALUE_TABLE)
      bindings[node->index] =
          (px_binding){node->name,
                       node->index,
                       (uint32_t)px_shape_width(&node->shape),
                       lowering->sparse_rate,
                       .keys = {lowering->source, self->graph->nodes[node->inputs[0]].index},
                       .next_keys = {lowering->source, lowering->next_keys},
                       .row_type = lowering->row_type,
                       .counted = lowering->counted,
                       .held = lowering->table_rows ? &lowering->table_rows[node->index] : NULL};
  const px_exchange_spec spec = {lowering->client,          bindings,
                                 self->graph->n_tables + 1, lowering->gradients != NULL,
                                 lowering->staleness,       lowering->schedule};
  return px_exchange_add(lowering->source->set, spec, &self->exchange, err);
}

static px_status add_kernel(lowerer *self, const px_graph_node *op, px_node **out, px_error *err) {
  const px_graph_node *nodes = self->graph->nodes;
  for (uint32_t i = 0; i < op->n_inputs; i++) self->shapes[i] = nodes[op->inputs[i]].shape;
  const px_kernel_spec spec = {&op->op->kernel, op->name,  &op->attributes,         op->n_inputs,
                               self->shapes,    op->shape, .unread = op->op->unread};
  PX_TRY(px_kernel_add(self->lowering->source->set, spec, out, err));
  bool reads_weights = false;
  for (uint32_t i = 0; i < op->n_inputs; i++) {
    const px_port from = self->ports[op->inputs[i]];
    if (from.node)
      PX_TRY(px_set_connect(from, *out, i, err));
    else
      (*out)->inputs[i].store_key = nodes[op->inputs[i]].name;
    reads_weights |= nodes[op->inputs[i]].kind == PX_VALUE_WEIGHT;
  }
  return reads_weights ? px_set_order(self->exchange.recv, *out, err) : PX_OK;
}

static px_status lower(lowerer *self, px_error *err) {
  const px_graph *graph = self->graph;
  const px_lowering *lowering = self->lowering;
  uint32_t most_inputs = 0;
  for (size_t value = 0; value < graph->n_nodes; value++)
    most_inputs = PX_MAX(most_inputs, graph->nodes[value].n_inputs);
  PX_ALLOC(self->ports, graph->n_nodes, err);
  PX_ALLOC(self->shapes, most_inputs, err);
  PX_TRY(add_exchange(self, err));
  for (size_t value = 0; value < graph->n_nodes; value++) {
    const px_graph_node *node = &graph->nodes[value];
    if (node->kind == PX_VALUE_INPUT) self->ports[value] = (px_port){lowering->source, node->index};
    if (node->kind == PX_VALUE_INPUT) lowering->source->outputs[node->index].name = node->name;
    if (node->kind == PX_VALUE_TABLE)
      self->ports[value] = (px_port){self->exchange.recv, node->index};
    if (node->kind == PX_VALUE_OP) PX_TRY(add_kernel(self, node, &self->ports[value].node, err));
  }
  for (uint32_t i = 0; i < lowering->n_results; i++)
    PX_TRY(px_set_result(self->ports[lowering->results[i]], i, err));
  if (!lowering->gradients) return PX_OK;
  px_port gradients[PX_MAX_TABLES];
  for (uint32_t table = 0; table <= graph->n_tables; table++)
    gradients[table] = self->ports[lowering->gradients[table]];
  return px_exchange_add_push(self->exchange, gradients, self->ports[lowering->row_weights], err);
}

px_status px_graph_lower(const px_graph *graph, const px_lowering *lowering, px_error *err) {
  PX_TRY(px_graph_check(graph, err));
  lowerer self = {.graph = graph, .lowering = lowering};
  const px_status status = lower(&self, err);
  free(self.ports);
  free(self.shapes);
  return status;
}
