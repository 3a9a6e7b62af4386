/* Stores a model's config. */
#include "worker/spec/model_config.h"

#include <stdlib.h>

const char *const px_model_names[] = {"lr",   "fm",  "mlp",  "deepfm",    "wide-deep", "dcn",
                                      "dlrm", "din", "mmoe", "two-tower", "onnx",      NULL};

static const px_field layer_fields[] = {PX_FIELD("units", px_layer, units, U32), {0}};

static const px_field trained_fields[] = {PX_FIELD("initializer", px_trained, initializer, U32),
                                          PX_FIELD("table", px_trained, table, U32),
                                          PX_FIELD("column", px_trained, column, U32),
                                          PX_FIELD("padding", px_trained, padding, U32),
                                          {0}};

const px_field px_model_config_fields[] = {
    PX_NAME_FIELD("kind", px_model_config, kind, px_model_names),
    PX_FIELD("dim", px_model_config, dim, U32),
    PX_ITEMS_FIELD("hidden", px_model_config, hidden, n_hidden, ARRAY, layer_fields),
    PX_FIELD("cross_layers", px_model_config, cross_layers, U32),
    PX_FIELD("cross_rank", px_model_config, cross_rank, U32),
    PX_ITEMS_FIELD("bottom", px_model_config, bottom, n_bottom, ARRAY, layer_fields),
    PX_FIELD("experts", px_model_config, n_experts, U32),
    PX_FIELD("temperature", px_model_config, temperature, F32),
    PX_ITEMS_FIELD("graph", px_model_config, graph, n_graph, BYTES, NULL),
    PX_ITEMS_FIELD("trained", px_model_config, trained, n_trained, LIST, trained_fields),
    PX_FIELD("file_hash", px_model_config, file_hash, U64),
    PX_FIELD("scores_output", px_model_config, scores_output, U32),
    PX_FIELD("loss_output", px_model_config, loss_output, U32),
    {0},
};

void px_model_config_free(px_model_config *config) {
  free(config->graph);
  free(config->trained);
  *config = (px_model_config){0};
}
