/* The models for histories, for several labels and for retrieval. */
#include "worker/models/built_in/layers.h"

#include <math.h>

static px_value interest_in(const px_builder *b, uint32_t field, uint32_t number,
                            px_value candidate) {
  char name[32];
  px_value hidden[2], output[2];
  snprintf(name, sizeof name, "attention%u", number);
  px_layer_weights(b, name, 3 * b->dim, PX_ATTENTION_UNITS,
                   (px_start){.limit = 1 / sqrtf((float)(3 * b->dim))}, (px_start){0}, hidden);
  snprintf(name, sizeof name, "attention%u.output", number);
  px_layer_weights(b, name, PX_ATTENTION_UNITS, 1,
                   (px_start){.limit = 1 / sqrtf(PX_ATTENTION_UNITS)}, (px_start){.offset = 1},
                   output);
  const px_attributes sequence = {
      .sequence = {field, .max_length = b->signature->features[field].max_length}};
  return PX_APPLY_WITH(b->graph, PX_OP_ATTEND, sequence, b->rows, b->in[PX_BATCH_ROW_SPANS],
                       b->in[PX_BATCH_IDS], candidate, hidden[0], hidden[1], output[0], output[1]);
}

/* Deep Interest Network (Zhou and others, 2018). A small net weighs each id of a sequence against
 * the candidate, with no softmax. The weighted sum, and its product with the candidate, join the
 * inputs of the deep net. That product also goes straight to the score: through the net alone, ids
 * that start at random take many epochs to find each other. */
px_value px_din(const px_builder *b) {
  px_graph *graph = b->graph;
  const px_value pooled = px_embedded(b, b->in[PX_BATCH_NUMBERS]);
  px_value x = pooled, products = PX_NO_VALUE;
  for (uint32_t field = 0, number = 0; field < b->n_fields; field++) {
    const px_feature *feature = &b->signature->features[field];
    if (!feature->candidate) continue;
    const px_value candidate = px_columns_of(b, pooled, (feature->candidate - 1) * b->dim, b->dim),
                   interest = interest_in(b, field, ++number, candidate),
                   product = px_multiply(graph, interest, candidate);
    x = px_concat(graph, (const px_value[]){x, interest, product}, 3, 1);
    products = px_beside(b, products, product);
  }
  const px_shape shape = px_matrix(PX_F32, px_graph_width(graph, products), b->n_outputs);
  const px_value mix = px_graph_weight(graph, "match.weight", shape,
                                       (px_start){.offset = sqrtf((float)b->dim)}),
                 direct = PX_APPLY(graph, PX_OP_MATMUL, products, mix);
  return px_add(graph, direct, px_deep_term(b, x, px_base_rates(b, &b->signature->head)));
}

/* (batch, experts, units). Their first layers are one product. */
static px_value experts_of(const px_builder *b, px_value x, uint32_t n_layers) {
  const int64_t n_experts = b->config->n_experts, units = b->config->hidden->units;
  const px_value firsts = px_hidden_layers(b, "experts", x, 0, 1);
  px_value all = n_layers == 1 ? firsts : PX_NO_VALUE;
  for (uint32_t i = 0; n_layers > 1 && i < n_experts; i++) {
    char kind[32];
    snprintf(kind, sizeof kind, "expert%u.hidden", i + 1);
    all = px_beside(
        b, all, px_hidden_layers(b, kind, px_columns_of(b, firsts, i * units, units), 1, n_layers));
  }
  return px_reshape(b->graph, all,
                    PX_LIST_OF(b->graph, 0, n_experts, b->config->hidden[n_layers - 1].units),
                    true);
}

/* Multi-gate Mixture of Experts (Ma and others, 2018). Each label's gate mixes the experts for its
 * tower. Of several hidden layers the last is the towers', and the others are the experts'. */
px_value px_mmoe(const px_builder *b) {
  px_graph *graph = b->graph;
  const px_head *head = &b->signature->head;
  const int64_t n_experts = b->config->n_experts;
  const uint32_t n_hidden = b->config->n_hidden, n_shared = n_hidden - (n_hidden > 1);
  const px_value x = px_embedded(b, b->in[PX_BATCH_NUMBERS]), experts = experts_of(b, x, n_shared),
                 gates = px_layer_of(b, "gates", x, px_label_heads(head) * n_experts,
                                     px_by_fan_in(b, x), (px_start){0}, false);
  px_value scores = PX_NO_VALUE;
  for (uint32_t i = 0; i < px_label_heads(head); i++) {
    char kind[32], name[32];
    snprintf(kind, sizeof kind, "tower%u.hidden", i + 1);
    snprintf(name, sizeof name, "tower%u.output", i + 1);
    const px_value gate = PX_APPLY_WITH(graph, PX_OP_SOFTMAX, (px_attributes){.softmax.axis = 1},
                                        px_columns_of(b, gates, i * n_experts, n_experts)),
                   shares = px_reshape(graph, gate, PX_LIST_OF(graph, 0, n_experts, 1), true),
                   terms = px_multiply(graph, experts, shares),
                   sum = px_reduce(graph, PX_SUM, terms, PX_LIST_OF(graph, 1)),
                   mixed = px_reshape(graph, sum, PX_LIST_OF(graph, 0, px_graph_width(graph, sum)),
                                      true),
                   top = px_hidden_layers(b, kind, mixed, n_shared, n_hidden);
    const px_head *label = px_label_head(head, i);
    scores = px_beside(b, scores,
                       px_layer_of(b, name, top, px_head_outputs(label), px_by_fan_in(b, top),
                                   px_base_rates(b, label), false));
  }
  return scores;
}

/* The columns of `all` that belong to one side, taken in runs. */
static px_value side_of(const px_builder *b, px_value all, bool of_item, int64_t *n_fields) {
  const px_feature *features = b->signature->features;
  const int64_t count = b->n_fields + b->signature->n_numbers;
  px_value side = PX_NO_VALUE;
  for (int64_t i = 0, first = 0, end = 0; i < count; i++) {
    end += i < b->n_fields ? b->dim : 1;
    *n_fields += i < b->n_fields && features[i].of_item == of_item;
    if (i + 1 < count && features[i + 1].of_item == features[i].of_item) continue;
    if (features[i].of_item == of_item)
      side = px_beside(b, side, px_columns_of(b, all, first, end - first));
    first = end;
  }
  return side;
}

/* The sum of the first fields' embeddings, as a product with a stack of identities. */
static px_value sum_of_fields(const px_builder *b, px_value x, int64_t n_fields) {
  const px_shape shape = px_matrix(PX_F32, px_graph_width(b->graph, x), b->dim);
  if (n_fields == 1) return px_columns_of(b, x, 0, b->dim);
  float *ones = px_graph_take(b->graph, (size_t)px_shape_items(&shape), sizeof *ones);
  for (int64_t i = 0; ones && i < n_fields * b->dim; i++) ones[i * b->dim + i % b->dim] = 1;
  return PX_APPLY(b->graph, PX_OP_MATMUL, x, px_graph_tensor(b->graph, shape, ones));
}

static px_value tower(const px_builder *b, px_value all, bool of_item) {
  px_graph *graph = b->graph;
  int64_t n_fields = 0;
  const px_value x = side_of(b, all, of_item, &n_fields),
                 top = px_hidden_layers(b, of_item ? "item.hidden" : "query.hidden", x, 0,
                                        b->config->n_hidden);
  const px_start weights = n_fields ? (px_start){0} : px_by_fan_in(b, top);
  px_value vector = px_layer_of(b, of_item ? "item.output" : "query.output", top, b->dim, weights,
                                (px_start){0}, false);
  if (n_fields) vector = px_add(graph, vector, sum_of_fields(b, x, n_fields));
  const px_value squares = px_multiply(graph, vector, vector),
                 sum = px_reduce(graph, PX_SUM, squares, PX_LIST_OF(graph, 1));
  return px_divide(graph, vector,
                   px_unary(graph, PX_SQRT, px_add(graph, sum, px_float(graph, 1e-12F))));
}

/* Two towers (Yi and others, 2019). Each adds a deep net to the sum of its embeddings, and scales
 * the result to length 1. */
void px_two_tower(const px_builder *b, px_model *out) {
  const px_value all = px_embedded(b, b->in[PX_BATCH_NUMBERS]);
  out->queries = tower(b, all, false);
  out->items = tower(b, all, true);
  const px_value products = px_multiply(b->graph, out->queries, out->items);
  out->scores = px_reduce(b->graph, PX_SUM, products, PX_LIST_OF(b->graph, 1));
}
