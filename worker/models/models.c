/* Adds a batch's inputs, and chooses the builder. */
#include "worker/models/models.h"

#include "worker/models/built_in/built_in.h"
#include "worker/models/onnx/build.h"

px_status px_model_build(px_graph *graph, const px_model_config *config, const px_schema *schema,
                         const px_shape max_shapes[PX_BATCH_TENSORS], px_model *out,
                         px_error *err) {
  static const char *const input_names[PX_BATCH_TENSORS] = {
      "labels", "numbers",     "row spans", "ids",      "keys",    "key spans",
      "uses",   "row weights", "groups",    "rng seed", "integers"};
  for (uint32_t i = 0; i < PX_BATCH_TENSORS; i++)
    out->in[i] = px_graph_input(graph, input_names[i], i, max_shapes[i]);
  if ((config->kind == PX_MODEL_ONNX) != (schema->n_inputs > 0))
    return PX_FAIL(err, PX_INVALID, "the model does not fit its description of the data");
  if (config->kind == PX_MODEL_ONNX) return px_imported_build(graph, config, schema, out, err);
  return px_built_in_build(graph, config, schema, out, err);
}
