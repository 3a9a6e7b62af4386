/* Constants, and short ways to apply the operators. */
#include "worker/ops/tensors.h"

#include <string.h>

static px_value copied(px_graph *graph, px_shape shape, const void *items) {
  void *copy = px_graph_take(graph, px_shape_bytes(&shape), 1);
  if (copy && px_shape_bytes(&shape)) memcpy(copy, items, px_shape_bytes(&shape));
  return px_graph_tensor(graph, shape, copy);
}

px_value px_integer(px_graph *graph, int64_t value) {
  return copied(graph, px_scalar(PX_I64), &value);
}
px_value px_real(px_graph *graph, float value) { return copied(graph, px_scalar(PX_F32), &value); }

px_value px_integers(px_graph *graph, const int64_t *values, size_t count) {
  return copied(graph, px_vector(PX_I64, (int64_t)count), values);
}

px_value px_number_like(px_graph *graph, px_value like, int64_t value) {
  return px_graph_is_float(graph, like) ? px_real(graph, (float)value) : px_integer(graph, value);
}

px_value px_zeros_like(px_graph *graph, px_value like) {
  const px_value zero = px_number_like(graph, like, 0);
  return px_expand(graph, zero, px_shape_of(graph, like));
}

px_value px_map(px_graph *graph, px_mapping function, px_value x) {
  const bool floats = px_graph_is_float(graph, x),
             of_integers = function == PX_TO_FLOAT || function == PX_WRAP_32;
  if (function > PX_RELU && floats == of_integers)
    return px_graph_fail(graph, "it takes %s", floats ? "integers" : "floats");
  const px_attributes attributes = {.function = function};
  return function == PX_TO_FLOAT     ? PX_APPLY_WITH(graph, to_floats, attributes, x)
         : function == PX_TO_INTEGER ? PX_APPLY_WITH(graph, to_integers, attributes, x)
                                     : PX_APPLY_WITH(graph, map, attributes, x);
}

/* An operand need not be expanded to the shape of the other: it broadcasts. */
static px_value unexpanded(const px_graph *graph, px_value x, px_value other) {
  const px_graph_node *node = px_graph_at(graph, x);
  return node->op == &px_op_expand && px_graph_same_shape(graph, x, other) ? node->inputs[0] : x;
}

px_value px_zip(px_graph *graph, px_pairing function, px_value a, px_value b) {
  const px_attributes attributes = {.function = function,
                                    .keeps_running =
                                        function == PX_EQUALS || function == PX_POWER ||
                                        function == PX_REMAINDER || function == PX_MODULO};
  if (function == PX_MODULO && px_graph_is_float(graph, a))
    return px_graph_fail(graph, "floats need fmod=1");
  if (function == PX_TIMES && a == b && px_graph_is_float(graph, a))
    return px_map(graph, PX_SQUARE, a);
  a = unexpanded(graph, a, b);
  b = unexpanded(graph, b, a);
  return function >= PX_BELOW ? PX_APPLY_WITH(graph, compare, attributes, a, b)
                              : PX_APPLY_WITH(graph, zip, attributes, a, b);
}

px_value px_as_type_of(px_graph *graph, px_value x, px_value like) {
  const bool floats = px_graph_is_float(graph, like);
  return px_graph_is_float(graph, x) == floats
             ? x
             : px_map(graph, floats ? PX_TO_FLOAT : PX_TO_INTEGER, x);
}

px_value px_size_along(px_graph *graph, px_value x, int64_t axis) {
  const px_value shape = px_shape_of(graph, x);
  return px_gather(graph, shape, PX_LIST_OF(graph, axis), 0);
}

px_value px_count_of(px_graph *graph, px_value x) {
  const px_value shape = px_shape_of(graph, x), first = PX_LIST_OF(graph, 0);
  return px_squeeze(graph, px_reduce(graph, PX_PRODUCT, shape, first), first);
}

px_value px_rank_of(px_graph *graph, px_value x) {
  return px_count_of(graph, px_shape_of(graph, x));
}

px_value px_axes_from(px_graph *graph, px_value x, int64_t first) {
  const px_value start = px_integer(graph, first),
                 end = first < 0 ? px_integer(graph, 0) : px_rank_of(graph, x);
  return px_range(graph, start, end, px_integer(graph, 1));
}

px_value px_cut(px_graph *graph, px_value x, px_value start, px_value end, int64_t axis) {
  const px_value axes = PX_LIST_OF(graph, axis);
  return px_slice(graph, x, start, end, axes, PX_LIST_OF(graph, 1));
}

px_value px_reduce(px_graph *graph, px_reduction function, px_value x, px_value axes) {
  return PX_APPLY_WITH(graph, reduce, (px_attributes){.function = function}, x, axes);
}

px_value px_mean(px_graph *graph, px_value x, px_value axes) {
  const px_value sum = px_reduce(graph, PX_SUM, x, axes), shape = px_shape_of(graph, x),
                 sizes = px_gather(graph, shape, axes, 0), first = px_axes_from(graph, sizes, 0),
                 count = px_squeeze(graph, px_reduce(graph, PX_PRODUCT, sizes, first), first);
  return px_divide(graph, sum, px_as_type_of(graph, count, x));
}

px_value px_sum_like(px_graph *graph, px_value x, px_value like) {
  if (px_graph_same_shape(graph, x, like)) return x;
  const px_value shape = px_shape_of(graph, like),
                 sum = PX_APPLY_WITH(graph, reduce,
                                     ((px_attributes){.function = PX_SUM, .flag = true}), x, shape);
  return px_shaped_like(graph, px_reshape(graph, sum, shape, false), like);
}

px_value px_gather(px_graph *graph, px_value x, px_value indices, int64_t axis) {
  const px_attributes along = {
      .axis = axis, .keeps_running = px_graph_at(graph, indices)->kind != PX_VALUE_CONSTANT};
  return PX_APPLY_WITH(graph, gather, along, x, indices);
}
