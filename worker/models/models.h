/* Builds the graph of any model, built in or imported. */
#pragma once

#include "worker/graph/model.h"

/* Adds the model for batches of these shapes. */
PX_MUST_CHECK px_status px_model_build(px_graph *graph, const px_model_config *config,
                                       const px_signature *signature, const px_shape *max_shapes,
                                       px_model *out, px_error *err);
