/* What the built-in models are made of. */
#pragma once

#include "worker/graph/model.h"
#include "worker/ops/tensors.h"

typedef struct {
  px_graph *graph;
  const px_model_config *config;
  const px_signature *signature;
  const px_value *in;
  int64_t n_outputs, n_fields, dim;
  px_value rows; /* of the one table of ids */
} px_builder;

#define PX_LOOKUP(b)                                                                               \
  (b)->rows, (b)->in[PX_BATCH_ROW_SPANS], (b)->in[PX_BATCH_IDS], (b)->in[PX_BATCH_KEY_SPANS],      \
      (b)->in[PX_BATCH_USES]

/* A fully connected layer, with the weights NAME.weight and NAME.bias. */
px_value px_layer_of(const px_builder *b, const char *name, px_value x, int64_t units,
                     px_start weights, px_start biases, bool relu);
px_start px_by_fan_in(const px_builder *b, px_value x);

/* The same with the usual start, named KIND1 for number 0. */
px_value px_numbered_layer(const px_builder *b, const char *kind, uint32_t number, px_value x,
                           int64_t units, bool relu);

/* The config's hidden layers [first, end), with their dropout. */
px_value px_hidden_layers(const px_builder *b, const char *kind, px_value x, uint32_t first,
                          uint32_t end);

/* All hidden layers, and then one that gives the scores. */
px_value px_deep_term(const px_builder *b, px_value x, px_start biases);

/* Biases that start at the log-odds of a binary label, which spares the weights from learning it.
 */
px_start px_base_rates(const px_builder *b, const px_head *head);

/* Each field's pooled embedding, and then `numbers`. */
px_value px_embedded(const px_builder *b, px_value numbers);

/* Columns [first, first + count) of a matrix. */
px_value px_columns_of(const px_builder *b, px_value x, int64_t first, int64_t count);

/* Of two matrices side by side; the first may be PX_NO_VALUE. */
px_value px_beside(const px_builder *b, px_value left, px_value right);

/* recommenders.c */
px_value px_din(const px_builder *b);
px_value px_mmoe(const px_builder *b);
void px_two_tower(const px_builder *b, px_model *out);

/* Only a layer's weight and bias, for an operator that applies them itself. */
void px_layer_weights(const px_builder *b, const char *name, int64_t inputs, int64_t units,
                      px_start weights, px_start biases, px_value out[2]);
