/* Adds a batch's inputs, and chooses the builder. */
#include "worker/models/models.h"

#include "worker/models/built_in/built_in.h"
#include "worker/models/onnx/build.h"

px_status px_model_build(px_graph *graph, const px_model_config *config,
                         const px_signature *signature, const px_shape *max_shapes, px_model *out,
                         px_error *err) {
  px_model_add_inputs(graph, signature, max_shapes, out);
  if ((config->kind == PX_MODEL_ONNX) != (signature->n_inputs > 0))
    return PX_FAIL(err, PX_INVALID, "the model does not fit its description of the data");
  if (config->kind == PX_MODEL_ONNX) return px_imported_build(graph, config, signature, out, err);
  return px_built_in_build(graph, config, signature, out, err);
}
