/* Finds the labels among the inputs of a model that works out its own loss. */
#pragma once

#include "worker/onnx/build.h"

/* Leaves unscaled the columns or pixels that `loss` reads as labels. `for_scores` marks the values
 * that the model's prediction is made from. */
PX_MUST_CHECK px_status px_targets_unscale(px_assembly *built, px_value loss, const bool *for_scores,
                                           px_schema *schema, px_error *err);
