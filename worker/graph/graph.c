/* Builds graphs and works out their shapes. */
#include "worker/graph/graph.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <string.h>

void px_graph_free(px_graph *graph) {
  for (size_t i = 0; i < graph->n_nodes; i++) free(graph->nodes[i].inputs);
  free(graph->nodes);
  *graph = (px_graph){0};
}

px_status px_graph_check(const px_graph *graph, px_error *err) {
  if (graph->failure.status != PX_OK) *err = graph->failure;
  return graph->failure.status;
}

static px_status append(px_graph *graph, const px_graph_node *node, const px_value *inputs,
                        px_error *err) {
  PX_RESERVE(graph->nodes, graph->capacity, graph->n_nodes + 1, err);
  px_graph_node *added = &graph->nodes[graph->n_nodes];
  *added = *node;
  PX_ALLOC(added->inputs, node->n_inputs, err);
  for (uint32_t i = 0; i < node->n_inputs; i++) added->inputs[i] = inputs[i];
  graph->n_nodes++;
  return PX_OK;
}

static px_value add(px_graph *graph, const char *name, px_graph_node node, const px_value *inputs) {
  px_text_copy(node.name, sizeof node.name, px_span_of(name));
  if (graph->failure.status != PX_OK || append(graph, &node, inputs, &graph->failure) != PX_OK)
    return PX_NO_VALUE;
  return (px_value)graph->n_nodes - 1;
}

px_value px_graph_input(px_graph *graph, const char *name, uint32_t index, px_shape shape) {
  return add(graph, name, (px_graph_node){.kind = PX_VALUE_INPUT, .shape = shape, .index = index},
             NULL);
}

px_value px_graph_constant(px_graph *graph, const char *name, int64_t rows, int64_t columns,
                           float value) {
  return add(graph, name,
             (px_graph_node){.kind = PX_VALUE_CONSTANT,
                             .shape = px_matrix(PX_F32, rows, columns),
                             .start = {.offset = value}},
             NULL);
}

px_value px_graph_weight(px_graph *graph, const char *name, int64_t rows, int64_t columns,
                         px_start start) {
  return add(graph, name,
             (px_graph_node){.kind = PX_VALUE_WEIGHT,
                             .shape = px_matrix(PX_F32, rows, columns),
                             .start = start},
             NULL);
}

px_value px_graph_table(px_graph *graph, const char *name, px_value keys, uint32_t width,
                        px_start start) {
  if (graph->failure.status != PX_OK) return PX_NO_VALUE;
  const px_shape shape = px_matrix(PX_F32, graph->nodes[keys].shape.dims[0], width);
  return add(graph, name,
             (px_graph_node){.kind = PX_VALUE_TABLE,
                             .shape = shape,
                             .index = ++graph->n_tables,
                             .start = start,
                             .n_inputs = 1},
             &keys);
}

static px_status plan_shape(const px_graph *graph, px_graph_node *node, const px_value *inputs,
                            px_error *err) {
  px_tensor *plans = calloc(node->n_inputs + 1, sizeof *plans);
  const px_tensor **in = calloc(node->n_inputs + 1, sizeof *in);
  const bool allocated = plans && in;
  for (uint32_t i = 0; allocated && i < node->n_inputs; i++) {
    plans[i].shape = graph->nodes[inputs[i]].shape;
    in[i] = &plans[i];
  }
  if (allocated)
    node->shape = node->op->kernel.shape(&(px_call){in, node->n_inputs, NULL, &node->attributes});
  free(plans);
  free(in);
  return allocated ? PX_OK : PX_OUT_OF_MEMORY(err);
}

px_value px_graph_apply(px_graph *graph, const px_op *op, px_attributes attributes,
                        const px_value *inputs, uint32_t n_inputs) {
  px_graph_node node = {
      .kind = PX_VALUE_OP, .op = op, .attributes = attributes, .n_inputs = n_inputs};
  if (graph->failure.status != PX_OK || plan_shape(graph, &node, inputs, &graph->failure) != PX_OK)
    return PX_NO_VALUE;
  char name[PX_NAME_BYTES];
  snprintf(name, sizeof name, "%s.%zu", op->kernel.name, graph->n_nodes);
  return add(graph, name, node, inputs);
}

int64_t px_graph_width(const px_graph *graph, px_value value) {
  return value < graph->n_nodes ? px_shape_width(&graph->nodes[value].shape) : 0;
}
