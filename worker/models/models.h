/* The built-in models. docs/models.md gives their formulas.
 *
 * A saved model is rebuilt from its config, so a builder's weights keep their names, order and
 * meaning. */
#pragma once

#include "worker/data/batch.h"
#include "worker/data/schema.h"
#include "worker/graph/graph.h"

typedef enum {
  PX_MODEL_LR,
  PX_MODEL_FM,
  PX_MODEL_MLP,
  PX_MODEL_DEEPFM,
  PX_MODEL_WIDE_DEEP,
  PX_MODEL_DCN,
  PX_MODEL_DLRM
} px_model_kind;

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
  uint32_t cross_layers; /* of dcn */
  uint32_t n_bottom;
  px_layer bottom[PX_MAX_LAYERS]; /* of dlrm, before the one that gives `dim` outputs */
  float dropout;                  /* for training alone, and so not saved */
} px_model_config;

void px_model_config_free(px_model_config *config);

extern const px_field px_model_config_fields[];

static inline bool px_model_is_deep(uint32_t kind) {
  return kind != PX_MODEL_LR && kind != PX_MODEL_FM;
}

typedef struct {
  px_value in[PX_BATCH_TENSORS], scores;
} px_model;

/* Adds the model for batches of these shapes. Input i of the graph is tensor i of a batch. */
PX_MUST_CHECK px_status px_model_build(px_graph *graph, const px_model_config *config,
                                       const px_schema *schema,
                                       const px_shape plans[PX_BATCH_TENSORS], px_model *out,
                                       px_error *err);
