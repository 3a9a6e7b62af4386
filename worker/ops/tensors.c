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
px_value px_float(px_graph *graph, float value) { return copied(graph, px_scalar(PX_F32), &value); }

px_value px_integers(px_graph *graph, const int64_t *values, size_t count) {
  return copied(graph, px_vector(PX_I64, (int64_t)count), values);
}

bool px_constant_number(const px_graph *graph, px_value value, double *number) {
  const px_graph_node *node = px_graph_at(graph, value);
  if (node->kind != PX_VALUE_CONSTANT || !node->known[0] || px_shape_items(&node->shape) != 1)
    return false;
  *number = node->shape.dtype == PX_F32 ? *(const float *)node->known[0]
                                        : (double)*(const int64_t *)node->known[0];
  return true;
}

px_value px_number_like(px_graph *graph, px_value like, int64_t value) {
  return px_graph_is_float(graph, like) ? px_float(graph, (float)value) : px_integer(graph, value);
}

px_value px_full_like(px_graph *graph, px_value like, int64_t value) {
  const px_value number = px_number_like(graph, like, value);
  return px_expand(graph, number, px_shape_of(graph, like));
}

px_value px_unary(px_graph *graph, px_unary_function function, px_value x) {
  const bool floats = px_graph_is_float(graph, x),
             of_integers = function == PX_TO_FLOAT || function == PX_WRAP_32;
  if (function > PX_RELU && floats == of_integers)
    return px_graph_fail(graph, "it takes %s", floats ? "integers" : "floats");
  const px_op_id id = function == PX_TO_FLOAT     ? PX_OP_TO_FLOAT
                      : function == PX_TO_INTEGER ? PX_OP_TO_INTEGER
                                                  : PX_OP_UNARY;
  return PX_APPLY_WITH(graph, id, (px_attributes){.unary = function}, x);
}

/* An operand need not be expanded to the shape of the other: it broadcasts. */
static px_value unexpanded(const px_graph *graph, px_value x, px_value other) {
  const px_graph_node *node = px_graph_at(graph, x);
  return node->op == PX_OP_EXPAND && px_graph_same_shape(graph, x, other) ? node->inputs[0] : x;
}

px_value px_binary(px_graph *graph, px_binary_function function, px_value a, px_value b) {
  if (function == PX_MODULO && px_graph_is_float(graph, a))
    return px_graph_fail(graph, "floats need fmod=1");
  if (function == PX_MUL && a == b && px_graph_is_float(graph, a))
    return px_unary(graph, PX_SQUARE, a);
  a = unexpanded(graph, a, b);
  b = unexpanded(graph, b, a);
  return PX_APPLY_WITH(graph, function >= PX_LESS ? PX_OP_COMPARE : PX_OP_BINARY,
                       (px_attributes){.binary = function}, a, b);
}

px_value px_as_type_of(px_graph *graph, px_value x, px_value like) {
  const bool floats = px_graph_is_float(graph, like);
  return px_graph_is_float(graph, x) == floats
             ? x
             : px_unary(graph, floats ? PX_TO_FLOAT : PX_TO_INTEGER, x);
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

px_value px_part_along(px_graph *graph, px_value x, int64_t start, int64_t end, int64_t axis) {
  const px_value first = PX_LIST_OF(graph, start);
  return px_cut(graph, x, first, PX_LIST_OF(graph, end), axis);
}

px_value px_reduce(px_graph *graph, px_reduction function, px_value x, px_value axes) {
  return PX_APPLY_WITH(graph, PX_OP_REDUCE, (px_attributes){.reduce.function = function}, x, axes);
}

px_value px_mean(px_graph *graph, px_value x, px_value axes) {
  const px_value sum = px_reduce(graph, PX_SUM, x, axes), shape = px_shape_of(graph, x),
                 sizes = px_gather(graph, shape, axes, 0), first = px_axes_from(graph, sizes, 0),
                 count = px_squeeze(graph, px_reduce(graph, PX_PRODUCT, sizes, first), first);
  return px_divide(graph, sum, px_as_type_of(graph, count, x));
}

px_value px_sum_like(px_graph *graph, px_value x, px_value like) {
  if (px_graph_same_shape(graph, x, like)) return x;
  const px_attributes sum_to = {.reduce = {PX_SUM, .to_shape = true}};
  const px_value shape = px_shape_of(graph, like),
                 sum = PX_APPLY_WITH(graph, PX_OP_REDUCE, sum_to, x, shape);
  return px_shaped_like(graph, px_reshape(graph, sum, shape, false), like);
}

px_value px_gather(px_graph *graph, px_value x, px_value indices, int64_t axis) {
  return PX_APPLY_WITH(graph, PX_OP_GATHER, (px_attributes){.gather.axis = axis}, x, indices);
}

px_value px_matmul(px_graph *graph, px_value a, px_value b, bool transpose_a, bool transpose_b,
                   px_value bias) {
  const px_attributes attributes = {.matmul = {transpose_a, transpose_b, .relu = false}};
  return px_graph_apply(graph, PX_OP_MATMUL, attributes, (const px_value[]){a, b, bias},
                        bias == PX_NO_VALUE ? 2 : 3);
}
