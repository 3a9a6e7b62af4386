/* Names a batch's tensors in a graph. */
#include "worker/graph/model.h"

void px_model_add_inputs(px_graph *graph, const px_signature *signature, const px_shape *max_shapes,
                         px_model *model) {
  static const char *const names[] = {"labels", "numbers",   "integers",  "row weights",
                                      "groups", "rng seed",  "row spans", "ids",
                                      "keys",   "key spans", "uses"};
  model->named = (px_named_outputs){0};
  for (uint32_t i = 0; i < px_batch_tensors(signature); i++) {
    const uint32_t table = i <= PX_BATCH_USES ? 1 : (i - PX_BATCH_ROW_SPANS) / PX_ID_TENSORS + 1;
    char name[PX_NAME_BYTES];
    snprintf(name, sizeof name, table > 1 ? "%s of table %u" : "%s",
             names[i - px_id_tensor(table, 0)], table);
    model->in[i] = px_graph_input(graph, name, i, max_shapes[i]);
  }
}
