/* Reverse-mode differentiation. A value with several users gets the sum of their gradients, added
 * in the graph's order, so the bits are fixed. */
#include "actors/base/memory.h"
#include "worker/ops/ops.h"

typedef struct {
  bool *learns; /* by value: a weight or table is among its ancestors */
  bool *wanted; /* by input */
  px_value *partials;
} scratch;

static px_status carry_back(px_graph *graph, px_value value, const scratch *work,
                            px_value *gradients, px_error *err) {
  const px_graph_node node = graph->nodes[value]; /* the array moves as operators are added */
  if (!node.op->gradient)
    return PX_FAIL(err, PX_INVALID, "operator \"%s\" has no gradient", node.name);
  for (uint32_t i = 0; i < node.n_inputs; i++) {
    work->wanted[i] = work->learns[node.inputs[i]];
    work->partials[i] = PX_NO_VALUE;
  }
  node.op->gradient(graph, value, gradients[value], work->wanted, work->partials);
  PX_TRY(px_graph_check(graph, err));
  for (uint32_t i = 0; i < node.n_inputs; i++) {
    if (!work->wanted[i]) continue;
    if (work->partials[i] == PX_NO_VALUE)
      return PX_FAIL(err, PX_INVALID, "operator \"%s\" has no gradient for input %u", node.name, i);
    px_value *sum = &gradients[node.inputs[i]];
    *sum = *sum == PX_NO_VALUE ? work->partials[i] : PX_APPLY(graph, add, *sum, work->partials[i]);
  }
  return px_graph_check(graph, err);
}

static px_status differentiate(px_graph *graph, px_value loss, scratch *work, px_value *gradients,
                               px_error *err) {
  const size_t n_forward = graph->n_nodes;
  PX_ALLOC(work->learns, n_forward, err);
  uint32_t most_inputs = 0;
  for (size_t value = 0; value < n_forward; value++) {
    const px_graph_node *node = &graph->nodes[value];
    work->learns[value] = node->kind == PX_VALUE_WEIGHT || node->kind == PX_VALUE_TABLE;
    for (uint32_t i = 0; i < node->n_inputs; i++)
      work->learns[value] |= work->learns[node->inputs[i]];
    most_inputs = PX_MAX(most_inputs, node->n_inputs);
    gradients[value] = PX_NO_VALUE;
  }
  PX_ALLOC(work->wanted, most_inputs, err);
  PX_ALLOC(work->partials, most_inputs, err);
  gradients[loss] = px_graph_constant(graph, "loss gradient", graph->nodes[loss].shape.dims[0],
                                      px_graph_width(graph, loss), 1);
  for (px_value value = loss + 1; value-- > 0;)
    if (graph->nodes[value].kind == PX_VALUE_OP && work->learns[value] &&
        gradients[value] != PX_NO_VALUE)
      PX_TRY(carry_back(graph, value, work, gradients, err));
  for (size_t value = 0; value < n_forward; value++)
    if (graph->nodes[value].kind != PX_VALUE_OP && work->learns[value] &&
        gradients[value] == PX_NO_VALUE)
      return PX_FAIL(err, PX_INVALID, "\"%s\" has no effect on the loss", graph->nodes[value].name);
  return px_graph_check(graph, err);
}

px_status px_graph_differentiate(px_graph *graph, px_value loss, px_value *gradients,
                                 px_error *err) {
  PX_TRY(px_graph_check(graph, err));
  scratch work = {0};
  const px_status status = differentiate(graph, loss, &work, gradients, err);
  free(work.learns);
  free(work.wanted);
  free(work.partials);
  return status;
}
