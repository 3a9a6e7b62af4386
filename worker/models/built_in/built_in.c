/* Chooses the model. Those in this file are sums of terms: linear, pairwise, deep and crossed. */
#include "worker/models/built_in/built_in.h"

#include "worker/models/built_in/layers.h"

#include <string.h>

/* The bias, the linear weights of numbers and ids, and perhaps all pairs of ids. */
static px_value shallow_term(const px_builder *b, bool with_pairs) {
  px_graph *graph = b->graph;
  const px_value numeric = px_layer_of(b, "linear", b->in[PX_BATCH_NUMBERS], b->n_outputs,
                                       (px_start){0}, px_base_rates(b, &b->signature->head), false);
  if (!b->n_fields) return numeric;
  const px_attributes factors = {.factors.dim = b->dim};
  const px_value moments = PX_APPLY_WITH(graph, PX_OP_MOMENTS, factors, PX_LOOKUP(b));
  if (!b->dim) return px_add(graph, numeric, moments);
  const px_value start = PX_LIST_OF(graph, 2 * b->dim),
                 linear = px_cut(graph, moments, start, PX_LIST_OF(graph, INT64_MAX), 1);
  if (!with_pairs) return px_add(graph, numeric, linear);
  const px_value pairs = PX_APPLY_WITH(graph, PX_OP_PAIRS, factors, moments);
  /* One score sums the factors; classes must weigh them differently to tell each other apart. */
  const px_shape weights = px_matrix(PX_F32, b->dim, b->n_outputs);
  const px_value one = px_float(graph, 1),
                 mix =
                     b->n_outputs == 1
                         ? px_expand(graph, one, px_integers(graph, weights.dims, 2))
                         : px_graph_weight(graph, "pairs.weight", weights, (px_start){.limit = 1}),
                 pairwise = PX_APPLY(graph, PX_OP_MATMUL, pairs, mix),
                 first_order = px_add(graph, numeric, linear);
  return px_add(graph, first_order, pairwise);
}

static px_value shallow_and_deep(const px_builder *b, bool with_pairs) {
  const px_value shallow = shallow_term(b, with_pairs),
                 deep = px_deep_term(b, px_embedded(b, b->in[PX_BATCH_NUMBERS]), (px_start){0});
  return px_add(b->graph, shallow, deep);
}

/* The first half of a cross layer of low rank. */
static px_value projected(const px_builder *b, uint32_t number, px_value x) {
  if (!b->config->cross_rank) return x;
  char name[PX_NAME_BYTES];
  snprintf(name, sizeof name, "cross%u.projection", number + 1);
  const px_shape shape = px_matrix(PX_F32, px_graph_width(b->graph, x), b->config->cross_rank);
  const px_value weight = px_graph_weight(b->graph, name, shape, px_by_fan_in(b, x));
  return PX_APPLY(b->graph, PX_OP_MATMUL, x, weight);
}

/* The parallel form: one output layer over both nets is the sum of one over each. */
static px_value dcn(const px_builder *b) {
  const px_value first = px_embedded(b, b->in[PX_BATCH_NUMBERS]);
  const int64_t width = px_graph_width(b->graph, first);
  px_value x = first;
  for (uint32_t i = 0; i < b->config->cross_layers; i++) {
    const px_value mixed = px_numbered_layer(b, "cross", i, projected(b, i, x), width, false),
                   crossed = px_multiply(b->graph, first, mixed);
    x = px_add(b->graph, crossed, x);
  }
  const px_value weight =
                     px_graph_weight(b->graph, "crossed.weight",
                                     px_matrix(PX_F32, width, b->n_outputs), px_by_fan_in(b, x)),
                 crossed = PX_APPLY(b->graph, PX_OP_MATMUL, x, weight),
                 deep = px_deep_term(b, first, px_base_rates(b, &b->signature->head));
  return px_add(b->graph, crossed, deep);
}

static px_value dlrm(const px_builder *b) {
  const uint32_t n_bottom = b->config->n_bottom;
  px_value x = b->in[PX_BATCH_NUMBERS];
  for (uint32_t i = 0; px_graph_width(b->graph, x) && i <= n_bottom; i++)
    x = px_numbered_layer(b, "bottom", i, x, i < n_bottom ? b->config->bottom[i].units : b->dim,
                          true);
  const px_attributes vectors = {.dots = {b->dim, .n_passed = px_graph_width(b->graph, x)}};
  const px_value all = px_embedded(b, x);
  return px_deep_term(b, PX_APPLY_WITH(b->graph, PX_OP_DOTS, vectors, all),
                      px_base_rates(b, &b->signature->head));
}

static bool are_sized(const px_layer *layers, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (layers[i].units < 1 || layers[i].units > PX_MAX_UNITS) return false;
  return true;
}

static px_status check_recommender(const px_model_config *config, const px_signature *signature,
                                   px_error *err) {
  const uint32_t kind = config->kind,
                 count = signature->features ? signature->n_fields + signature->n_numbers : 0;
  uint32_t n_of_item = 0;
  for (uint32_t i = 0; i < count; i++) n_of_item += signature->features[i].of_item;
  if (kind == PX_MODEL_DIN && !px_has_candidate(signature))
    return PX_FAIL(
        err, PX_INVALID,
        "din attends to a sequence from the column that shares its ids, and there is no such "
        "pair\n  Name them, as in --sequence history --share item+history.");
  if (kind == PX_MODEL_MMOE && (!config->n_hidden || config->n_experts - 1 >= PX_MAX_EXPERTS))
    return PX_FAIL(err, PX_INVALID, "mmoe needs a hidden layer, and from 1 to %d experts",
                   PX_MAX_EXPERTS);
  if ((kind == PX_MODEL_TWO_TOWER) != (signature->head.task == PX_RETRIEVAL))
    return PX_FAIL(err, PX_INVALID, "--model two-tower and --item go together");
  if (kind == PX_MODEL_TWO_TOWER && (!n_of_item || n_of_item == count))
    return PX_FAIL(err, PX_INVALID,
                   "no column is left to describe the %s\n  Check --item and --ignore.",
                   n_of_item ? "query" : "item");
  return PX_OK;
}

static px_status check(const px_model_config *config, const px_signature *signature,
                       px_error *err) {
  const uint32_t kind = config->kind, n_fields = signature->n_fields;
  if (config->dim < 1 || config->dim > PX_MAX_DIM || config->cross_layers > PX_MAX_LAYERS ||
      config->cross_rank > PX_MAX_UNITS || !are_sized(config->hidden, config->n_hidden) ||
      !are_sized(config->bottom, config->n_bottom))
    return PX_FAIL(err, PX_INVALID,
                   "a model needs a dim from 1 to %d and up to %d layers of 1 to %d units",
                   PX_MAX_DIM, PX_MAX_LAYERS, PX_MAX_UNITS);
  if ((kind == PX_MODEL_FM || kind == PX_MODEL_DEEPFM || kind == PX_MODEL_DLRM) && !n_fields)
    return PX_FAIL(err, PX_INVALID,
                   "%s pairs up ids, and this data has none\n  Use --model mlp or lr, or for "
                   "columns of numbers --buckets above 0.",
                   px_model_names[kind]);
  if (kind == PX_MODEL_DLRM && n_fields == 1 && !signature->n_numbers)
    return PX_FAIL(err, PX_INVALID,
                   "dlrm pairs up fields, and this data has one\n  Use --model deepfm.");
  return check_recommender(config, signature, err);
}

static px_value scores_of(const px_builder *b) {
  switch (b->config->kind) {
  case PX_MODEL_MLP:
    return px_deep_term(b, px_embedded(b, b->in[PX_BATCH_NUMBERS]),
                        px_base_rates(b, &b->signature->head));
  case PX_MODEL_DEEPFM: return shallow_and_deep(b, true);
  case PX_MODEL_WIDE_DEEP: return shallow_and_deep(b, false);
  case PX_MODEL_DCN: return dcn(b);
  case PX_MODEL_DLRM: return dlrm(b);
  case PX_MODEL_DIN: return px_din(b);
  case PX_MODEL_MMOE: return px_mmoe(b);
  default: return shallow_term(b, true);
  }
}

px_status px_built_in_build(px_graph *graph, const px_model_config *config,
                            const px_signature *signature, px_model *out, px_error *err) {
  PX_TRY(check(config, signature, err));
  const uint32_t kind = config->kind;
  px_builder b = {graph,
                  config,
                  signature,
                  out->in,
                  .n_outputs = px_head_outputs(&signature->head),
                  .n_fields = signature->n_fields,
                  .dim = kind == PX_MODEL_LR ? 0 : config->dim};
  const uint32_t by_row[] = {PX_BATCH_LABELS, PX_BATCH_NUMBERS, PX_BATCH_ROW_SPANS,
                             PX_BATCH_WEIGHTS, PX_BATCH_GROUPS};
  for (size_t i = 0; i < sizeof by_row / sizeof *by_row; i++)
    px_graph_vary(graph, b.in[by_row[i]], 0);
  graph->rows = b.in[PX_BATCH_WEIGHTS];
  const bool linear = kind == PX_MODEL_LR || kind == PX_MODEL_FM || kind == PX_MODEL_DEEPFM ||
                      kind == PX_MODEL_WIDE_DEEP;
  if (b.n_fields)
    b.rows = px_graph_table(
        graph, "id table", b.in[PX_BATCH_KEYS],
        px_matrix(PX_F32, px_graph_at(graph, b.in[PX_BATCH_KEYS])->shape.dims[0],
                  b.dim + linear * b.n_outputs),
        (px_start){.limit = config->init_std > 0 ? 1.732F * config->init_std : 0.01732F,
                   .width = (uint32_t)b.dim});
  if (kind == PX_MODEL_TWO_TOWER)
    px_two_tower(&b, out);
  else
    out->scores = scores_of(&b);
  return px_graph_check(graph, err);
}

/* The axis runs over the numbers, over what `embedded` gives, or over dlrm's products. */
void px_built_in_mark_new(const px_model_config *config, const px_signature *signature,
                          const bool *new_fields, const bool *new_numbers, const char *weight,
                          bool *mask, uint64_t size) {
  const uint32_t n_fields = signature->n_fields, n_numbers = signature->n_numbers;
  const bool numbers_alone = strncmp(weight, "linear", 6) == 0 || strncmp(weight, "bottom", 6) == 0;
  uint64_t at = 0;
  if (config->kind == PX_MODEL_DLRM && !numbers_alone) {
    at = n_numbers ? config->dim : 0;
    for (uint32_t later = 1; later < n_fields + (n_numbers > 0); later++)
      for (uint32_t earlier = 0; earlier < later && at < size; earlier++)
        mask[at++] = new_fields[earlier] || (later < n_fields && new_fields[later]);
    return;
  }
  const bool of_item = strncmp(weight, "item.", 5) == 0;
  for (uint32_t i = numbers_alone ? n_fields : 0; i < n_fields + n_numbers; i++)
    for (uint32_t n = i < n_fields ? config->dim : 1;
         n-- && at < size && signature->features[i].of_item == of_item;)
      mask[at++] = i < n_fields ? new_fields[i] : new_numbers[i - n_fields];
}
