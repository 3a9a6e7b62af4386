/* Appends nodes to a graph. */
#include "worker/graph/graph.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <stdarg.h>
#include <string.h>

void px_graph_free(px_graph *graph) {
  px_heap_free(&graph->heap);
  free(graph->nodes);
  *graph = (px_graph){0};
}

px_status px_graph_check(const px_graph *graph, px_error *err) {
  if (graph->failure.status != PX_OK) *err = graph->failure;
  return graph->failure.status;
}

px_value px_graph_fail(px_graph *graph, const char *format, ...) {
  if (graph->failure.status != PX_OK) return PX_NO_VALUE;
  va_list args;
  va_start(args, format);
  vsnprintf(graph->failure.text, sizeof graph->failure.text, format, args);
  va_end(args);
  graph->failure.status = PX_INVALID;
  return PX_NO_VALUE;
}

void *px_graph_take(px_graph *graph, size_t count, size_t item_bytes) {
  if (graph->failure.status != PX_OK) return NULL;
  void *memory = px_heap_take(&graph->heap, count, item_bytes);
  if (!memory) (void)PX_OUT_OF_MEMORY(&graph->failure);
  return memory;
}

const px_graph_node *px_graph_at(const px_graph *graph, px_value value) {
  static const px_graph_node blank = {.shape.dims = {PX_UNBOUNDED}};
  return value < graph->n_nodes ? &graph->nodes[value] : &blank;
}

static px_status make_room(px_graph *graph, px_error *err) {
  if (graph->n_nodes == PX_MAX_VALUES)
    return PX_FAIL(err, PX_INVALID, "the model takes more than %d operators", PX_MAX_VALUES);
  PX_RESERVE(graph->nodes, graph->capacity, graph->n_nodes + 1, err);
  return PX_OK;
}

/* A node's shape is the largest of its probes. */
static void settle_shape(px_graph_node *node) {
  const bool probed = !px_is_absent(&node->probes[0]);
  for (size_t p = 0; p < PX_PROBES; p++) {
    if (!probed) node->probes[p] = node->shape;
    if (!p || node->probes[p].dims[0] == PX_UNBOUNDED ||
        px_shape_items(&node->probes[p]) >= px_shape_items(&node->shape))
      node->shape = node->probes[p];
  }
}

px_value px_graph_add(px_graph *graph, const char *stem, px_graph_node node,
                      const px_value *inputs) {
  node.inputs = px_graph_take(graph, node.n_inputs, sizeof(px_value));
  if (!node.inputs || make_room(graph, &graph->failure) != PX_OK) return PX_NO_VALUE;
  for (uint32_t i = 0; i < node.n_inputs; i++)
    node.requires_grad |= graph->nodes[node.inputs[i] = inputs[i]].requires_grad;
  settle_shape(&node);
  node.requires_grad &= node.shape.dtype == PX_F32;
  const bool placed = graph->origin && node.kind != PX_VALUE_CONSTANT;
  if (!node.name[0])
    snprintf(node.name, sizeof node.name, "%.24s.%zu%s%.56s", stem, graph->n_nodes,
             placed ? " of " : "", placed ? graph->origin : "");
  graph->nodes[graph->n_nodes] = node;
  return (px_value)graph->n_nodes++;
}

static px_value add_named(px_graph *graph, const char *name, px_graph_node node,
                          const px_value *inputs) {
  px_text_copy(node.name, sizeof node.name, px_span_of(name));
  return px_graph_add(graph, "", node, inputs);
}

px_value px_graph_input(px_graph *graph, const char *name, uint32_t index, px_shape shape) {
  return add_named(graph, name,
                   (px_graph_node){.kind = PX_VALUE_INPUT, .shape = shape, .index = index}, NULL);
}

void px_graph_vary(px_graph *graph, px_value input, int64_t fewest_rows) {
  if (graph->failure.status != PX_OK) return;
  px_graph_node *node = &graph->nodes[input];
  node->probes[0].dims[0] = fewest_rows;
  node->probes[1].dims[0] = (node->shape.dims[0] + 1) / 2;
}

px_value px_graph_tensor(px_graph *graph, px_shape shape, const void *data) {
  return px_graph_add(
      graph, "constant",
      (px_graph_node){.kind = PX_VALUE_CONSTANT, .shape = shape, .known = {data, data, data}},
      NULL);
}

px_value px_graph_weight(px_graph *graph, const char *name, px_shape shape, px_start start) {
  return add_named(
      graph, name,
      (px_graph_node){
          .kind = PX_VALUE_WEIGHT, .shape = shape, .requires_grad = true, .start = start},
      NULL);
}

px_value px_graph_table(px_graph *graph, const char *name, px_value keys, px_shape shape,
                        px_start start) {
  return add_named(graph, name,
                   (px_graph_node){.kind = PX_VALUE_TABLE,
                                   .shape = shape,
                                   .requires_grad = true,
                                   .index = ++graph->n_tables,
                                   .start = start,
                                   .n_inputs = 1},
                   &keys);
}

const char *const px_precision_names[] = {"f32", "bf16", NULL};

void px_graph_set_precision(px_graph *graph, px_precision precision) {
  for (size_t i = 0; i < graph->n_nodes; i++)
    if (graph->nodes[i].op == PX_OP_MATMUL) graph->nodes[i].attributes.matmul.precision = precision;
}

bool px_graph_same_shape(const px_graph *graph, px_value a, px_value b) {
  bool same = px_graph_knows_shape(graph, a);
  for (size_t p = 0; same && p < PX_PROBES; p++) {
    px_shape theirs = px_graph_at(graph, b)->probes[p];
    theirs.dtype = graph->nodes[a].shape.dtype;
    same = px_shape_equal(&graph->nodes[a].probes[p], &theirs);
  }
  return same;
}
