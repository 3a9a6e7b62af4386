/* Each model is a sum of up to three terms: linear, pairwise and deep. */
#include "worker/models/models.h"

#include "worker/ops/ops.h"

#include <math.h>

const char *const px_model_names[] = {"lr", "fm", "mlp", "deepfm", NULL};

static const px_field layer_fields[] = {PX_FIELD(px_layer, units, U32), {0}};

const px_field px_model_config_fields[] = {
    PX_NAME_FIELD(px_model_config, kind, px_model_names),
    PX_FIELD(px_model_config, dim, U32),
    PX_ITEMS_FIELD(px_model_config, hidden, ARRAY, layer_fields),
    {0},
};

static const float factor_limit = 0.01732F; /* a deviation of 0.01 */

typedef struct {
  px_graph *graph;
  const px_model_config *config;
  const px_schema *schema;
  px_value in[PX_BATCH_TENSORS];
  int64_t n_outputs, n_fields, dim;
  px_value rows; /* of the one table of ids */
} builder;

#define LOOKUP(b)                                                                                  \
  (b)->rows, (b)->in[PX_BATCH_ROW_SPANS], (b)->in[PX_BATCH_IDS], (b)->in[PX_BATCH_KEY_SPANS],      \
      (b)->in[PX_BATCH_USES]

static px_value layer(const builder *b, const char *name, px_value x, int64_t units,
                      px_start weights, float bias, bool relu) {
  char weight_name[PX_NAME_BYTES], bias_name[PX_NAME_BYTES];
  snprintf(weight_name, sizeof weight_name, "%s.weight", name);
  snprintf(bias_name, sizeof bias_name, "%s.bias", name);
  const px_value weight =
      px_graph_weight(b->graph, weight_name, px_graph_width(b->graph, x), units, weights);
  const px_value biases =
      px_graph_weight(b->graph, bias_name, 1, units, (px_start){.offset = bias});
  return PX_APPLY_WITH(b->graph, dense, (px_attributes){.relu = relu}, x, weight, biases);
}

static px_start by_fan_in(const builder *b, px_value x) {
  return (px_start){.limit = 1 / sqrtf((float)px_graph_width(b->graph, x))};
}

/* Starting at the log-odds of the label spares the weights from learning the base rate. */
static float base_rate(const builder *b) {
  const double share = fmin(fmax(b->schema->label_mean, 1e-4), 1 - 1e-4);
  return b->schema->task == PX_BINARY ? (float)log(share / (1 - share)) : 0;
}

/* The bias, the linear weights of numbers and ids, and all pairs of ids if the rows have factors.
 */
static px_value shallow_term(const builder *b) {
  px_graph *graph = b->graph;
  const px_value numeric =
      layer(b, "linear", b->in[PX_BATCH_NUMBERS], b->n_outputs, (px_start){0}, base_rate(b), false);
  if (!b->n_fields) return numeric;
  const px_attributes factors = {.first = b->dim},
                      linear_part = {.first = 2 * b->dim, .count = b->n_outputs};
  const px_value moments = PX_APPLY_WITH(graph, moments, factors, LOOKUP(b));
  if (!b->dim) return PX_APPLY(graph, add, numeric, moments);
  const px_value linear = PX_APPLY_WITH(graph, columns, linear_part, moments);
  const px_value pairs = PX_APPLY_WITH(graph, pairs, factors, moments);
  /* One score sums the factors; classes must weigh them differently to tell each other apart. */
  const px_value mix = b->n_outputs == 1 ? px_graph_constant(graph, "pairs.sum", b->dim, 1, 1)
                                         : px_graph_weight(graph, "pairs.weight", b->dim,
                                                           b->n_outputs, (px_start){.limit = 1});
  const px_value pairwise = PX_APPLY(graph, dense, pairs, mix),
                 first_order = PX_APPLY(graph, add, numeric, linear);
  return PX_APPLY(graph, add, first_order, pairwise);
}

static px_value deep_term(const builder *b, float bias) {
  const px_attributes fields = {.first = b->dim, .count = b->n_fields};
  px_value x = b->in[PX_BATCH_NUMBERS];
  if (b->n_fields) x = PX_APPLY_WITH(b->graph, embed, fields, LOOKUP(b), x);
  for (uint32_t i = 0; i < b->config->n_hidden; i++) {
    char name[32];
    snprintf(name, sizeof name, "hidden%u", i + 1);
    x = layer(b, name, x, b->config->hidden[i].units, by_fan_in(b, x), 0, true);
  }
  return layer(b, "output", x, b->n_outputs, by_fan_in(b, x), bias, false);
}

static px_status check(const px_model_config *config, const px_schema *schema, px_error *err) {
  bool sized = config->dim >= 1 && config->dim <= PX_MAX_DIM;
  for (uint32_t i = 0; i < config->n_hidden; i++)
    sized &= config->hidden[i].units >= 1 && config->hidden[i].units <= PX_MAX_UNITS;
  if (!sized)
    return PX_FAIL(err, PX_INVALID, "a model needs a dim from 1 to %d and layers of 1 to %d units",
                   PX_MAX_DIM, PX_MAX_UNITS);
  if ((config->kind == PX_MODEL_FM || config->kind == PX_MODEL_DEEPFM) &&
      !px_schema_id_fields(schema))
    return PX_FAIL(err, PX_INVALID,
                   "%s pairs up ids, and this data has none\n  Use --model mlp or lr%s.",
                   px_model_names[config->kind], schema->pixels ? "" : ", or --buckets above 0");
  return PX_OK;
}

px_status px_model_build(px_graph *graph, const px_model_config *config, const px_schema *schema,
                         const px_shape plans[PX_BATCH_TENSORS], px_model *out, px_error *err) {
  static const char *const input_names[PX_BATCH_TENSORS] = {
      "labels", "numbers", "row spans", "ids", "keys", "key spans", "uses"};
  PX_TRY(check(config, schema, err));
  builder b = {graph,
               config,
               schema,
               .n_outputs = px_schema_outputs(schema),
               .n_fields = px_schema_id_fields(schema),
               .dim = config->kind == PX_MODEL_LR ? 0 : config->dim};
  for (uint32_t i = 0; i < PX_BATCH_TENSORS; i++)
    b.in[i] = px_graph_input(graph, input_names[i], i, plans[i]);
  const int64_t width = b.dim + (config->kind == PX_MODEL_MLP ? 0 : b.n_outputs);
  if (b.n_fields)
    b.rows = px_graph_table(graph, "id table", b.in[PX_BATCH_KEYS], (uint32_t)width,
                            (px_start){.limit = factor_limit, .width = (uint32_t)b.dim});
  out->labels = b.in[PX_BATCH_LABELS];
  out->scores = config->kind == PX_MODEL_MLP ? deep_term(&b, base_rate(&b)) : shallow_term(&b);
  if (config->kind == PX_MODEL_DEEPFM) {
    const px_value deep = deep_term(&b, 0);
    out->scores = PX_APPLY(graph, add, out->scores, deep);
  }
  return px_graph_check(graph, err);
}
