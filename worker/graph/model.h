/* The values of a graph through which a model meets a batch and the loss. */
#pragma once

#include "worker/graph/graph.h"
#include "worker/spec/batch.h"
#include "worker/spec/model_config.h"
#include "worker/spec/signature.h"

/* The outputs that a config names. */
typedef struct {
  px_value values[PX_MAX_NAMED_OUTPUTS];
  uint32_t count;
  bool need_targets; /* one reads an input that predictions do without */
} px_named_outputs;

typedef struct {
  px_value in[PX_MAX_BATCH_TENSORS], scores;
  px_value queries, items; /* in retrieval: unit vectors, whose products are the scores */
  px_value losses;         /* of each row, if the model gives them */
  px_value updates[PX_MAX_KEYED_TABLES + 1]; /* what training pushes to each averaged table */
  px_named_outputs named;
} px_model;

/* Input i of the graph is tensor i of a batch. */
void px_model_add_inputs(px_graph *graph, const px_signature *signature, const px_shape *max_shapes,
                         px_model *model);
