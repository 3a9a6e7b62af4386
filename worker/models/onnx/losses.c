/* The ONNX operators that are losses over classes. */
#include "worker/models/onnx/axes.h"
#include "worker/models/onnx/translator.h"

enum { IN_LABELS = 1, IN_CLASS_WEIGHTS };
enum { MEAN, SUM, NONE };

static px_value total_of(px_graph *graph, px_value x) {
  const px_value axes = px_axes_from(graph, x, 0);
  return px_squeeze(graph, px_reduce(graph, PX_SUM, x, axes), axes);
}

/* x (rows, classes, ...), labels (rows, ...) -> the item of each label's class (rows, ...). It
 * needs no shape while the graph is built. */
static px_value at_labels(px_graph *graph, px_value x, px_value labels) {
  const px_value second = PX_LIST_OF(graph, 1), zero = px_integer(graph, 0),
                 shape = px_shape_of(graph, labels),
                 others = px_concat(
                     graph,
                     PX_VALUES(px_size_along(graph, x, 0),
                               px_part_along(graph, px_shape_of(graph, x), 2, INT64_MAX, 0)),
                     0);
  labels = px_assert_zero(graph, labels, px_subtract(graph, shape, others),
                          "its labels need the shape of its scores, without the classes");
  labels = px_assert_zero(graph, labels, px_binary(graph, PX_LESS, labels, zero),
                          "a label is negative, and is not the ignore_index");
  /* Looking a class up among all of them checks it. */
  const px_value classes = px_gather(graph, px_places_along(graph, x, 1), labels, 0),
                 by_row = px_flatten(graph, classes, 1),
                 rows = px_unsqueeze(graph, px_places_along(graph, x, 0), second),
                 lines =
                     px_add(graph, px_multiply(graph, rows, px_size_along(graph, x, 1)), by_row),
                 starts = px_multiply(graph, lines, px_size_along(graph, by_row, 1)),
                 places = px_add(graph, starts, px_places_along(graph, by_row, 1)),
                 listed = px_reshape(graph, x, PX_LIST_OF(graph, -1), false);
  return px_reshape(graph, px_gather(graph, listed, places, 0), shape, false);
}

/* A mean is over the weights of the labels that count. As in PyTorch, they get no gradient. */
static px_value negative_likelihood(const px_node_in *in, px_value log_probabilities) {
  px_graph *graph = in->graph;
  const uint32_t reduction =
      px_enum_attribute(in, "reduction", (const char *const[]){"mean", "sum", "none", NULL});
  const px_onnx_attribute *ignore = px_onnx_attribute_of(in->node, "ignore_index");
  px_value labels = px_input_at(in, IN_LABELS), ignored = PX_NO_VALUE;
  if (px_graph_is_float(graph, labels))
    return px_graph_fail(graph, "its labels must be integers\n  paramux.torch.export writes a loss "
                                "against probabilities in another way.");
  if (ignore) {
    ignored = px_binary(graph, PX_EQUAL, labels, px_integer(graph, ignore->i));
    labels = px_where(graph, ignored, px_integer(graph, 0), labels);
  }
  px_value losses = px_unary(graph, PX_NEG, at_labels(graph, log_probabilities, labels)),
           weights = px_input_at(in, IN_CLASS_WEIGHTS);
  if (weights != PX_NO_VALUE) {
    weights = px_gather(graph, px_detach(graph, weights), labels, 0);
    losses = px_multiply(graph, losses, weights);
  }
  if (ignore) losses = px_where(graph, ignored, px_float(graph, 0), losses);
  if (reduction != MEAN) return reduction == SUM ? total_of(graph, losses) : losses;
  if (weights == PX_NO_VALUE) weights = px_full_like(graph, losses, 1);
  if (ignore) weights = px_where(graph, ignored, px_float(graph, 0), weights);
  const px_value total = total_of(graph, losses);
  return px_divide(graph, total, total_of(graph, weights));
}

static px_value likelihood_loss(const px_node_in *in) {
  return negative_likelihood(in, px_input_at(in, 0));
}

static px_value cross_entropy(const px_node_in *in) {
  const px_attributes over_classes = {.softmax = {1, .log = true}};
  const px_value log_probabilities =
      PX_APPLY_WITH(in->graph, PX_OP_SOFTMAX, over_classes, px_input_at(in, 0));
  if (px_wants_output(in, 1)) in->outputs[1].value = log_probabilities;
  return negative_likelihood(in, log_probabilities);
}

#define LOSS(name, translate)                                                                      \
  {                                                                                                \
    name, translate, 2, 3, "ignore_index,reduction",                                               \
        .note = "The classes' weights get no gradient."                                            \
  }

const px_operator px_loss_operators[] = {
    LOSS("NegativeLogLikelihoodLoss", likelihood_loss),
    LOSS("SoftmaxCrossEntropyLoss", cross_entropy),
    {0},
};
