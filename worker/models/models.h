/* Builds the graph of any model, built in or imported. */
#pragma once

#include "worker/graph/model.h"

/* Adds the model for batches of these shapes. Input i of the graph is tensor i of a batch. */
PX_MUST_CHECK px_status px_model_build(px_graph *graph, const px_model_config *config,
                                       const px_schema *schema,
                                       const px_shape max_shapes[PX_BATCH_TENSORS], px_model *out,
                                       px_error *err);
