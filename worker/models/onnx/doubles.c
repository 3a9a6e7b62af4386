/* The Cast would round it in the same way, so no result changes. */
#include "worker/models/onnx/doubles.h"

#include "actors/base/memory.h"
#include "worker/models/onnx/tensor.h"

#include <string.h>

enum { ONNX_DOUBLE = 11 };

typedef struct {
  const char *name;
  size_t n_casts, n_others;
} uses;

static px_status count_uses(void *context, px_onnx_graph *graph, px_error *err) {
  (void)err;
  uses *self = context;
  for (px_onnx_node *const *node = graph->node; node < PX_END(graph->node, graph->n_node); node++)
    for (size_t i = 0; i < (*node)->n_input; i++) {
      if (strcmp((*node)->input[i], self->name) != 0) continue;
      const bool casts =
          strcmp((*node)->op_type, "Cast") == 0 && px_onnx_integer(*node, "to", 0) == PX_ONNX_FLOAT;
      ++*(casts ? &self->n_casts : &self->n_others);
    }
  for (size_t i = 0; i < graph->n_output; i++)
    self->n_others += strcmp(graph->output[i]->name, self->name) == 0;
  return PX_OK;
}

static px_status narrow(void *heap, px_onnx_graph *graph, px_error *err) {
  for (px_onnx_node *const *node = graph->node; node < PX_END(graph->node, graph->n_node); node++) {
    px_onnx_tensor *tensor = (*node)->n_attribute == 1 ? (*node)->attribute[0]->t : NULL;
    if (!tensor || tensor->data_type != ONNX_DOUBLE || tensor->raw_data.len != sizeof(double) ||
        (*node)->n_output != 1 || strcmp((*node)->op_type, "Constant") != 0)
      continue;
    uses found = {.name = (*node)->output[0]};
    PX_TRY(px_onnx_each_graph(graph, count_uses, &found, err));
    if (!found.n_casts || found.n_others) continue;
    double wide;
    float *single = NULL;
    PX_TAKE(heap, single, 1, err);
    memcpy(&wide, tensor->raw_data.data, sizeof wide);
    *single = (float)wide;
    px_onnx_tensor_point(tensor, single, sizeof *single);
    tensor->data_type = PX_ONNX_FLOAT;
  }
  return PX_OK;
}

px_status px_doubles_narrow(px_heap *heap, px_onnx_graph *graph, px_error *err) {
  return px_onnx_each_graph(graph, narrow, heap, err);
}
