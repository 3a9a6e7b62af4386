/* Narrows double constants that are only cast to float. The Cast would round them the same way. */
#include "worker/models/onnx/doubles.h"

#include "actors/base/memory.h"

#include <string.h>

enum { ONNX_DOUBLE = 11 };

typedef struct {
  const char *name;
  size_t n_casts, n_readers;
} uses;

static px_status count_uses(void *context, px_onnx_graph *graph, px_error *err) {
  (void)err;
  uses *self = context;
  self->n_readers += px_onnx_count_readers(graph, self->name);
  for (px_onnx_node *const *node = graph->node; node < PX_END(graph->node, graph->n_node); node++)
    self->n_casts += strcmp((*node)->op_type, "Cast") == 0 && (*node)->n_input &&
                     strcmp((*node)->input[0], self->name) == 0 &&
                     px_onnx_integer(*node, "to", 0) == PX_ONNX_FLOAT;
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
    if (!found.n_casts || found.n_readers > found.n_casts) continue;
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
