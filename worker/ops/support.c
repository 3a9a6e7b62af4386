/* Checks of shapes and axes, and sums of gradients. */
#include "worker/ops/support.h"

#include <inttypes.h>
#include <stdarg.h>

px_shape px_shape_error(const px_kernel_args *args, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(args->err->text, sizeof args->err->text, format, values);
  va_end(values);
  args->err->status = PX_INVALID;
  return px_scalar(PX_F32);
}

px_shape px_mismatch(const px_kernel_args *args, uint32_t a, uint32_t b) {
  return px_shape_error(args, "%s and %s do not fit each other", PX_SHAPE_TEXT(&args->in[a]->shape),
                        PX_SHAPE_TEXT(&args->in[b]->shape));
}

bool px_find_axis(const px_kernel_args *args, int64_t given, uint32_t rank, uint32_t *axis) {
  *axis = 0;
  if (given < -(int64_t)rank || given >= rank)
    return px_shape_error(args, "there is no axis %" PRId64 " among %u", given, rank), false;
  *axis = (uint32_t)(given < 0 ? given + rank : given);
  return true;
}

px_axis_view px_view_around(const px_kernel_args *args, const px_shape *shape, int64_t axis) {
  px_axis_view view = {0};
  if (!px_find_axis(args, axis, shape->rank, &view.axis)) return view;
  return (px_axis_view){view.axis, px_items_in_axes(shape, 0, view.axis), shape->dims[view.axis],
                        px_items_in_axes(shape, view.axis + 1, shape->rank)};
}

bool px_find_axes(const px_kernel_args *args, const px_tensor *given, uint32_t rank,
                  uint32_t *axes) {
  *axes = 0;
  for (int64_t i = 0; i < px_items(given); i++) {
    uint32_t axis;
    if (!px_find_axis(args, px_integers_of(given)[i], rank, &axis)) return false;
    if (*axes >> axis & 1) return px_shape_error(args, "axis %u is named twice", axis), false;
    *axes |= 1U << axis;
  }
  return true;
}

px_shape px_listed_shape(const px_kernel_args *args, const px_tensor *sizes, px_dtype dtype) {
  if (px_items(sizes) > PX_MAX_RANK)
    return px_shape_error(args, "a tensor has at most %d axes", PX_MAX_RANK);
  px_shape shape = {dtype, (uint32_t)px_items(sizes), {1}};
  for (uint32_t i = 0; i < shape.rank; i++) shape.dims[i] = px_integers_of(sizes)[i];
  return shape;
}

bool px_broadcast(px_shape *shape, const px_shape *other) {
  px_shape wide = {shape->dtype, PX_MAX(shape->rank, other->rank), {1}};
  for (uint32_t back = 1; back <= wide.rank; back++) {
    const int64_t a = back <= shape->rank ? shape->dims[shape->rank - back] : 1,
                  b = back <= other->rank ? other->dims[other->rank - back] : 1;
    if (a != b && a != 1 && b != 1) return false;
    wide.dims[wide.rank - back] = a == 1 ? b : a;
  }
  *shape = wide;
  return true;
}

px_value px_onto_sum(px_graph *graph, px_value self, uint32_t slot, px_value sum) {
  const px_graph_node node = graph->nodes[self];
  if (node.n_inputs > slot || !px_graph_same_shape(graph, self, sum)) return PX_NO_VALUE;
  px_value *inputs = px_graph_take(graph, slot + 1, sizeof *inputs);
  for (uint32_t i = 0; inputs && i <= slot; i++) inputs[i] = i < slot ? node.inputs[i] : sum;
  return px_graph_apply(graph, node.op, node.attributes, inputs, slot + 1);
}

void px_start_sum(const px_kernel_args *args, uint32_t slot, int64_t begin, int64_t end) {
  const size_t size_bytes = (size_t)((end - begin) * px_width(args->out)) * sizeof(float);
  if (args->n_in > slot)
    memcpy(px_row_of(args->out, begin), px_row_of(args->in[slot], begin), size_bytes);
  else
    memset(px_row_of(args->out, begin), 0, size_bytes);
}
