/* The ONNX operators that treat an item by its place along some axes. */
#include "actors/base/memory.h"
#include "worker/models/onnx/axes.h"
#include "worker/models/onnx/translator.h"

/* Over the last two axes of x, compares each item's row + `offset` with its column. With
 * `swapped`, the column is the first operand. */
static px_value against_diagonal(px_graph *graph, px_binary_function comparison, px_value x,
                                 px_value offset, bool swapped) {
  const px_value shifted = px_add(graph, px_places_along(graph, x, -2), offset),
                 rows = px_unsqueeze(graph, shifted, PX_LIST_OF(graph, 1)),
                 columns = px_places_along(graph, x, -1);
  return px_binary(graph, comparison, swapped ? columns : rows, swapped ? rows : columns);
}

static px_value eye_like(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value offset = px_integer(graph, px_int_attribute(in, "k", 0)),
                 eye = against_diagonal(graph, PX_EQUAL, px_input_at(in, 0), offset, false);
  in->outputs->type = (int32_t)px_int_attribute(in, "dtype", in->inputs->type);
  return in->outputs->type == PX_ONNX_FLOAT ? px_unary(graph, PX_TO_FLOAT, eye) : eye;
}

static px_value triangle(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0),
                 offset =
                     px_input_at(in, 1) == PX_NO_VALUE ? px_integer(graph, 0) : px_input_at(in, 1),
                 inside = against_diagonal(graph, PX_LESS_EQUAL, x, offset,
                                           !px_int_attribute(in, "upper", 1));
  return px_where(graph, inside, x, px_number_like(graph, x, 0));
}

static px_value gather_elements(const px_node_in *in) {
  return px_take_along(in->graph, px_input_at(in, 0), px_input_at(in, 1),
                       px_int_attribute(in, "axis", 0));
}

/* Moves the items `distance` places along the one axis in `axes`, and fills up with zeros. */
static px_value shifted(px_graph *graph, px_value x, px_value axes, int64_t distance) {
  const px_value pads = PX_LIST_OF(graph, distance, -distance);
  return px_shaped_like(graph, px_pad(graph, x, pads, axes, PX_PAD_CONSTANT, px_float(graph, 0)),
                        x);
}

/* Each round doubles the number of items that a sum covers. */
static px_value cumulative_sum(const px_node_in *in) {
  px_graph *graph = in->graph;
  px_value sums = px_input_at(in, 0);
  if (!px_graph_knows_shape(graph, sums))
    return px_graph_fail(graph, "the shape of its input must be known");
  const px_shape shape = px_graph_at(graph, sums)->shape;
  double axis = 0;
  const bool settled = px_constant_number(graph, px_input_at(in, 1), &axis);
  if (!(axis >= -(double)shape.rank && axis < shape.rank))
    return px_graph_fail(graph, "its input does not have its axis");
  int64_t longest = 0;
  for (uint32_t i = 0; i < shape.rank; i++)
    if (!settled || i == axis || i == axis + shape.rank) longest = PX_MAX(longest, shape.dims[i]);
  const px_value axes = px_reshape(graph, px_input_at(in, 1), PX_LIST_OF(graph, 1), false);
  const int64_t way = px_int_attribute(in, "reverse", 0) ? -1 : 1;
  if (px_int_attribute(in, "exclusive", 0)) sums = shifted(graph, sums, axes, way);
  for (int64_t covered = 1; covered < longest; covered *= 2)
    sums = px_add(graph, sums, shifted(graph, sums, axes, way * covered));
  return sums;
}

const px_operator px_place_operators[] = {
    {"EyeLike", eye_like, 1, 1, .attributes = "dtype,k"},
    {"Trilu", triangle, 1, 2, .attributes = "upper"},
    {"GatherElements", gather_elements, 2, 2, .attributes = "axis"},
    {"CumSum", cumulative_sum, 2, 2, .attributes = "exclusive,reverse"},
    {0},
};
