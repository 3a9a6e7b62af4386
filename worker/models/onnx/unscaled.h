/* Finds the floats among an imported model's inputs that scaling would make wrong. */
#pragma once

#include "worker/models/onnx/build.h"
#include "worker/spec/schema.h"

/* Leaves unscaled the columns or pixels that `loss` reads as labels. `for_scores` marks the values
 * that the model's prediction is made from. */
PX_MUST_CHECK px_status px_unscale_labels(px_assembly *built, px_value loss, const bool *for_scores,
                                          px_schema *schema, px_error *err);

/* Leaves unscaled the columns that the model casts to integers or compares with a constant. */
PX_MUST_CHECK px_status px_unscale_codes(px_assembly *built, px_schema *schema, px_error *err);
