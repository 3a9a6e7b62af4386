/* A trained layer can make up for the scaling of a feature, but nothing makes up for that of a
 * label. So the search goes back from the loss and stops at each layer. The floats that it still
 * reaches enter as they are: labels, rows' weights, and an input that an autoencoder reproduces. */
#include "worker/models/onnx/unscaled.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"

/* A product with an operand that learns and is the same for every batch. */
static bool is_layer(const px_graph *graph, const px_graph_node *node, const bool *from_batch) {
  if (node->op != PX_OP_MATMUL && node->op != PX_OP_CONV) return false;
  for (size_t i = 0; i < 2; i++)
    if (graph->nodes[node->inputs[i]].requires_grad && !from_batch[node->inputs[i]]) return true;
  return false;
}

static void unscale(px_schema *schema, px_column *const *by_item, px_tags tags) {
  if (schema->format == PX_FORMAT_IDX) {
    schema->unscaled = true;
    schema->value_mean = 0;
    schema->value_scale = 1. / UINT8_MAX;
    return;
  }
  for (int64_t i = 0; i < tags.count; i++) by_item[px_tag_item(tags, i)]->unscaled = true;
}

px_status px_unscale_labels(px_assembly *built, px_value loss, const bool *for_scores,
                            px_schema *schema, px_error *err) {
  px_graph *graph = built->graph;
  if (schema->unscaled || schema->format == PX_FORMAT_NPZ || schema->format == PX_FORMAT_LIBSVM)
    return PX_OK;
  px_column **by_item = NULL;
  bool *from_batch = NULL, *reached = NULL;
  PX_TAKE(&graph->heap, by_item, schema->signature.n_numbers, err);
  PX_TAKE(&graph->heap, from_batch, graph->n_nodes, err);
  PX_TAKE(&graph->heap, reached, graph->n_nodes, err);
  px_binding_list_columns(schema, false, by_item);
  for (px_value value = 0; value <= loss; value++) {
    const px_graph_node *node = &graph->nodes[value];
    from_batch[value] = node->kind == PX_VALUE_INPUT;
    for (uint32_t i = 0; i < node->n_inputs; i++) from_batch[value] |= from_batch[node->inputs[i]];
  }
  /* An output that does without some input is a prediction and no part of the loss. Then every
   * step towards it that learns counts as a layer. */
  bool predicts = false;
  for (uint32_t i = 0; i < schema->signature.n_inputs; i++)
    predicts |= schema->signature.inputs[i].for_loss;
  reached[loss] = true;
  for (px_value value = loss + 1; value--;) {
    const px_graph_node node = graph->nodes[value];
    if (!reached[value] || node.known[0] || px_op_of(node.op)->measures ||
        is_layer(graph, &node, from_batch) || (predicts && for_scores[value] && node.requires_grad))
      continue;
    const px_tags tags =
        node.shape.dtype == PX_F32 && !node.requires_grad ? px_tags_of(built, value) : (px_tags){0};
    if (tags.count) unscale(schema, by_item, tags);
    for (uint32_t i = 0; !tags.count && i < node.n_inputs; i++) reached[node.inputs[i]] = true;
  }
  return px_graph_check(graph, err);
}

px_status px_unscale_codes(px_assembly *built, px_schema *schema, px_error *err) {
  px_graph *graph = built->graph;
  if (schema->unscaled || !px_format_has_columns(schema->format)) return PX_OK;
  px_column **by_item = NULL;
  PX_TAKE(&graph->heap, by_item, schema->signature.n_numbers, err);
  px_binding_list_columns(schema, false, by_item);
  for (px_value value = 0; value < graph->n_nodes; value++) {
    const px_graph_node node = graph->nodes[value];
    const bool compares = node.op == PX_OP_COMPARE, casts = node.op == PX_OP_TO_INTEGER;
    for (uint32_t i = 0; (compares || casts) && i < node.n_inputs; i++)
      if (px_graph_is_float(graph, node.inputs[i]) &&
          (casts || graph->nodes[node.inputs[!i]].known[0]))
        unscale(schema, by_item, px_tags_of(built, node.inputs[i]));
  }
  return px_graph_check(graph, err);
}
