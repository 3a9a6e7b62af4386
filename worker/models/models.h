/* The built-in models. docs/models.md gives their formulas.
 *
 * A saved model is rebuilt from its config, so a builder's weights keep their names, order and
 * meaning. */
#pragma once

#include "worker/data/batch.h"
#include "worker/data/schema.h"
#include "worker/graph/graph.h"

typedef enum { PX_MODEL_LR, PX_MODEL_FM, PX_MODEL_MLP, PX_MODEL_DEEPFM } px_model_kind;

extern const char *const px_model_names[];

enum { PX_MAX_LAYERS = 32, PX_MAX_UNITS = 65536, PX_MAX_DIM = 4096 };

typedef struct {
  uint32_t units;
} px_layer;

typedef struct {
  uint32_t kind; /* a px_model_kind */
  uint32_t dim;
  uint32_t n_hidden;
  px_layer hidden[PX_MAX_LAYERS];
} px_model_config;

extern const px_field px_model_config_fields[];

typedef struct {
  px_value labels, scores;
} px_model;

/* Adds the model for batches of these shapes. Input i of the graph is tensor i of a batch. */
PX_MUST_CHECK px_status px_model_build(px_graph *graph, const px_model_config *config,
                                       const px_schema *schema,
                                       const px_shape plans[PX_BATCH_TENSORS], px_model *out,
                                       px_error *err);
