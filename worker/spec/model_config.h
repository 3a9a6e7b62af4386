/* Which model a job trains, and its sizes. docs/models.md gives the built-in models' formulas.
 *
 * A saved model is rebuilt from its config, so a builder's weights keep their names, order and
 * meaning. */
#pragma once

#include "comm/wire/codec.h"

typedef enum {
  PX_MODEL_LR,
  PX_MODEL_FM,
  PX_MODEL_MLP,
  PX_MODEL_DEEPFM,
  PX_MODEL_WIDE_DEEP,
  PX_MODEL_DCN,
  PX_MODEL_DLRM,
  PX_MODEL_DIN,
  PX_MODEL_MMOE,
  PX_MODEL_TWO_TOWER,
  PX_MODEL_ONNX
} px_model_kind;

extern const char *const px_model_names[];

enum { PX_MAX_LAYERS = 32, PX_MAX_UNITS = 65536, PX_MAX_DIM = 4096, PX_MAX_EXPERTS = 64 };

typedef struct {
  uint32_t units;
} px_layer;

/* An initializer of an imported model that training changes. */
typedef struct {
  uint32_t initializer; /* its position in the graph */
  uint32_t table;       /* 0 for a dense weight */
  uint32_t column;      /* where it starts in that table's rows */
  uint32_t padding;     /* unless 0, one more than the row that lookups give no gradient */
} px_trained;

typedef struct {
  uint32_t kind; /* a px_model_kind */
  uint32_t dim;
  uint32_t n_hidden;
  px_layer hidden[PX_MAX_LAYERS];
  uint32_t cross_layers, cross_rank; /* of dcn; a rank of 0 is full */
  uint32_t n_bottom;
  px_layer bottom[PX_MAX_LAYERS]; /* of dlrm, before the one that gives `dim` outputs */
  uint32_t n_experts;             /* of mmoe */
  float temperature;              /* of two-tower */

  /* Of an imported model: its file without the trained initializers' items, and a hash of all. */
  uint32_t n_graph, n_trained;
  uint8_t *graph;
  px_trained *trained;
  uint64_t file_hash;
  uint32_t scores_output, loss_output; /* counted from 1; 0 for none */

  /* For training alone, and so not saved. */
  bool training;
  float dropout, init_std;              /* of a built-in model's new factors; 0 for 0.01 */
  const struct Onnx__GraphProto *start; /* unless NULL, it has those items */

  /* For scoring alone: unless NULL, a comma list of the imported model's outputs to report too. */
  const char *outputs;
} px_model_config;

void px_model_config_free(px_model_config *config);

extern const px_field px_model_config_fields[];

static inline bool px_model_is_deep(uint32_t kind) {
  return kind != PX_MODEL_LR && kind != PX_MODEL_FM && kind != PX_MODEL_ONNX;
}
