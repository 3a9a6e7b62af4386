/* A weight's name decides its starting values, and a saved model is found by it. */
#include "worker/models/built_in/layers.h"

#include <math.h>

void px_layer_weights(const px_builder *b, const char *name, int64_t inputs, int64_t units,
                      px_start weights, px_start biases, px_value out[2]) {
  char weight_name[PX_NAME_BYTES], bias_name[PX_NAME_BYTES];
  snprintf(weight_name, sizeof weight_name, "%s.weight", name);
  snprintf(bias_name, sizeof bias_name, "%s.bias", name);
  out[0] = px_graph_weight(b->graph, weight_name, px_matrix(PX_F32, inputs, units), weights);
  out[1] = px_graph_weight(b->graph, bias_name, px_matrix(PX_F32, 1, units), biases);
}

px_value px_layer_of(const px_builder *b, const char *name, px_value x, int64_t units,
                     px_start weights, px_start biases, bool relu) {
  px_value made[2];
  px_layer_weights(b, name, px_graph_width(b->graph, x), units, weights, biases, made);
  return PX_APPLY_WITH(b->graph, PX_OP_MATMUL, (px_attributes){.matmul.relu = relu}, x, made[0],
                       made[1]);
}

px_start px_by_fan_in(const px_builder *b, px_value x) {
  return (px_start){.limit = 1 / sqrtf((float)px_graph_width(b->graph, x))};
}

px_value px_numbered_layer(const px_builder *b, const char *kind, uint32_t number, px_value x,
                           int64_t units, bool relu) {
  char name[48];
  snprintf(name, sizeof name, "%s%u", kind, number + 1);
  return px_layer_of(b, name, x, units, px_by_fan_in(b, x), (px_start){0}, relu);
}

/* Dropout draws by the layer's number, which outside the plain stack is its place in the graph. */
px_value px_hidden_layers(const px_builder *b, const char *kind, px_value x, uint32_t first,
                          uint32_t end) {
  const bool is_plain = b->config->kind != PX_MODEL_MMOE && b->config->kind != PX_MODEL_TWO_TOWER;
  for (uint32_t i = first; i < end; i++) {
    const int64_t copies = b->config->kind == PX_MODEL_MMOE && !i ? b->config->n_experts : 1;
    x = px_numbered_layer(b, kind, i, x, copies * b->config->hidden[i].units, true);
    const px_attributes dropped = {.dropout = {b->config->dropout, .layer = is_plain ? i : x}};
    if (dropped.dropout.rate > 0)
      x = PX_APPLY_WITH(b->graph, PX_OP_DROPOUT, dropped, x, b->in[PX_BATCH_RNG_SEED]);
  }
  return x;
}

px_value px_deep_term(const px_builder *b, px_value x, px_start biases) {
  x = px_hidden_layers(b, "hidden", x, 0, b->config->n_hidden);
  return px_layer_of(b, "output", x, b->n_outputs, px_by_fan_in(b, x), biases, false);
}

px_start px_base_rates(const px_builder *b, const px_head *head) {
  float *biases = px_graph_take(b->graph, px_head_outputs(head), sizeof *biases), *at = biases;
  for (uint32_t i = 0; biases && i < px_label_heads(head);
       at += px_head_outputs(px_label_head(head, i++))) {
    const double share = fmin(fmax(px_label_head(head, i)->label_mean, 1e-4), 1 - 1e-4);
    if (px_label_head(head, i)->task == PX_BINARY) *at = (float)log(share / (1 - share));
  }
  return (px_start){.values = biases};
}

px_value px_embedded(const px_builder *b, px_value numbers) {
  const px_attributes fields = {.factors = {b->dim, .n_fields = b->n_fields}};
  return b->n_fields ? PX_APPLY_WITH(b->graph, PX_OP_EMBED, fields, PX_LOOKUP(b), numbers)
                     : numbers;
}

px_value px_columns_of(const px_builder *b, px_value x, int64_t first, int64_t count) {
  return px_part_along(b->graph, x, first, first + count, 1);
}

px_value px_beside(const px_builder *b, px_value left, px_value right) {
  return left == PX_NO_VALUE ? right : px_concat(b->graph, (const px_value[]){left, right}, 2, 1);
}
