/* Operators that only change or read a shape. */
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

#include <math.h>

static px_shape shape_of_shape(const px_kernel_args *args) {
  return px_vector(PX_I64, args->in[0]->shape.rank);
}

static px_status run_shape_of(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin;
  memcpy(args->out->data, args->in[0]->shape.dims, (size_t)end * sizeof(int64_t));
  return PX_OK;
}

px_value px_shape_of(px_graph *graph, px_value x) {
  static const px_op op = {{"shape", shape_of_shape, NULL, run_shape_of},
                           .general = true,
                           .typing = PX_GIVES_INTEGERS,
                           .measures = true};
  return PX_APPLY_OWN(graph, op, (px_attributes){0}, x);
}

static long double scalar_of(const px_tensor *tensor) {
  return tensor->shape.dtype == PX_F32 ? (long double)*(const float *)tensor->data
                                       : (long double)*px_integers_of(tensor);
}

/* start, limit, step -> start, start + step, ... short of the limit. */
static px_shape range_shape(const px_kernel_args *args) {
  for (size_t i = 0; i < 3; i++)
    if (px_items(args->in[i]) != 1)
      return px_misfit(args, "the bounds of a range are single numbers");
  long double count = (scalar_of(args->in[1]) - scalar_of(args->in[0])) / scalar_of(args->in[2]);
  if (args->in[0]->shape.dtype == PX_F32) count = (float)count;
  if (!(count <= PX_MAX_ITEMS) || scalar_of(args->in[2]) == 0)
    return px_misfit(args, "the range is endless or too long");
  return px_vector(args->in[0]->shape.dtype, count > 0 ? (int64_t)ceill(count) : 0);
}

static px_status run_range(const px_kernel_args *args, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++) {
    const long double item = scalar_of(args->in[0]) + (long double)i * scalar_of(args->in[2]);
    if (args->out->shape.dtype == PX_F32)
      ((float *)args->out->data)[i] = (float)item;
    else
      ((int64_t *)args->out->data)[i] = (int64_t)item;
  }
  return PX_OK;
}

static void no_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                        px_value *gradients) {
  (void)graph, (void)self, (void)upstream, (void)wanted;
  gradients[0] = PX_NO_VALUE;
}

px_value px_range(px_graph *graph, px_value start, px_value limit, px_value step) {
  static const px_op op = {{"range", range_shape, NULL, run_range},
                           no_gradient,
                           .general = true,
                           .sizing = 7,
                           .joins = true};
  return PX_APPLY_OWN(graph, op, (px_attributes){0}, start, limit, step);
}

static void view_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                          px_value *gradients) {
  (void)wanted;
  const px_value x = graph->nodes[self].inputs[0];
  gradients[0] =
      px_shaped_like(graph, px_reshape(graph, upstream, px_shape_of(graph, x), false), x);
}

#define VIEW(name, shape)                                                                          \
  {                                                                                                \
    {name, shape, NULL, NULL}, view_gradient, .general = true, .sizing = 1 << 1,                   \
                                              .integers = 1 << 1, .moves = true                    \
  }

static px_value view(px_graph *graph, const px_op *op, px_attributes attributes, px_value x,
                     px_value how) {
  const px_value y =
      px_graph_apply(graph, op, attributes, (const px_value[]){x, how}, how == PX_NO_VALUE ? 1 : 2);
  return px_graph_same_shape(graph, x, y) ? x : y;
}

static px_shape reshape_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  px_shape shape = px_listed_shape(args, args->in[1], old->dtype);
  int64_t *open = NULL;
  for (uint32_t i = 0; i < shape.rank; i++) {
    if (shape.dims[i] == 0 && px_attributes_of(args)->flag && i < old->rank)
      shape.dims[i] = old->dims[i];
    if (shape.dims[i] == -1 && !open) *(open = &shape.dims[i]) = 1;
  }
  if (args->err->status != PX_OK || px_shape_check(&shape, args->err) != PX_OK) return *old;
  if (open && px_shape_items(&shape)) *open = px_shape_items(old) / px_shape_items(&shape);
  if (px_shape_items(&shape) == px_shape_items(old)) return shape;
  char from[PX_SHAPE_TEXT_BYTES], to[PX_SHAPE_TEXT_BYTES];
  if (open) *open = -1;
  return px_misfit(args, "%s cannot be reshaped to %s", px_shape_text(old, from),
                   px_shape_text(&shape, to));
}

px_value px_reshape(px_graph *graph, px_value x, px_value shape, bool zero_keeps) {
  static const px_op op = VIEW("reshape", reshape_shape);
  if (shape == PX_NO_VALUE) return px_graph_fail(graph, "it lacks a shape");
  return view(graph, &op, (px_attributes){.flag = zero_keeps}, x, shape);
}

static px_shape flatten_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  uint32_t axis = old->rank;
  if (px_attributes_of(args)->axis != old->rank)
    px_find_axis(args, px_attributes_of(args)->axis, old->rank, &axis);
  return px_matrix(old->dtype, px_span_of_axes(old, 0, axis),
                   px_span_of_axes(old, axis, old->rank));
}

px_value px_flatten(px_graph *graph, px_value x, int64_t axis) {
  static const px_op op = VIEW("flatten", flatten_shape);
  return view(graph, &op, (px_attributes){.axis = axis}, x, PX_NO_VALUE);
}

static px_shape squeeze_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  px_shape shape = px_scalar(old->dtype);
  uint32_t axes = 0;
  if (args->n_in > 1 && !px_find_axes(args, args->in[1], old->rank, &axes)) return shape;
  for (uint32_t i = 0; i < old->rank; i++) {
    if (axes >> i & 1 && old->dims[i] != 1) return px_misfit(args, "axis %u is not of size 1", i);
    if (args->n_in > 1 ? !(axes >> i & 1) : old->dims[i] != 1)
      shape.dims[shape.rank++] = old->dims[i];
  }
  return shape;
}

px_value px_squeeze(px_graph *graph, px_value x, px_value axes) {
  static const px_op op = VIEW("squeeze", squeeze_shape);
  if (axes == PX_NO_VALUE &&
      px_graph_knows_shape(graph, x)) { /* a batch of one row keeps its axis */
    int64_t ones[PX_MAX_RANK];
    size_t count = 0;
    for (uint32_t i = 0; i < graph->nodes[x].shape.rank; i++)
      if (graph->nodes[x].shape.dims[i] == 1) ones[count++] = i;
    axes = px_integers(graph, ones, count);
  }
  return view(graph, &op, (px_attributes){0}, x, axes);
}

static px_shape unsqueeze_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  if (px_items(args->in[1]) > PX_MAX_RANK - old->rank)
    return px_misfit(args, "a tensor has at most %d axes", PX_MAX_RANK);
  px_shape shape = {old->dtype, old->rank + (uint32_t)px_items(args->in[1]), {1}};
  uint32_t axes;
  if (!px_find_axes(args, args->in[1], shape.rank, &axes)) return *old;
  for (uint32_t i = 0, from = 0; i < shape.rank; i++)
    shape.dims[i] = axes >> i & 1 ? 1 : old->dims[from++];
  return shape;
}

px_value px_unsqueeze(px_graph *graph, px_value x, px_value axes) {
  static const px_op op = VIEW("unsqueeze", unsqueeze_shape);
  if (axes == PX_NO_VALUE) return px_graph_fail(graph, "it lacks its axes");
  return view(graph, &op, (px_attributes){0}, x, axes);
}

static px_value replanned(px_graph *graph, px_value x, px_graph_node node) {
  static const px_op op = VIEW("same", px_same_shape);
  if (x == PX_NO_VALUE) return px_graph_fail(graph, "it lacks an input");
  node.kind = PX_VALUE_OP;
  node.op = &op;
  node.n_inputs = 1;
  return px_graph_add(graph, op.kernel.name, node, &x);
}

px_value px_shaped_like(px_graph *graph, px_value x, px_value like) {
  if (px_graph_knows_shape(graph, x) || !px_graph_knows_shape(graph, like)) return x;
  px_graph_node node = {0};
  memcpy(node.probes, graph->nodes[like].probes, sizeof node.probes);
  return replanned(graph, x, node);
}

px_value px_forget_shape(px_graph *graph, px_value x) {
  return replanned(graph, x,
                   (px_graph_node){.shape = px_unknown(px_graph_at(graph, x)->shape.dtype)});
}

const px_op px_op_detach = {{"detach", px_same_shape, NULL, NULL}, no_gradient, .general = true};

px_value px_detach(px_graph *graph, px_value x) {
  if (!px_graph_at(graph, x)->requires_grad) return x;
  const px_value y = PX_APPLY_OWN(graph, px_op_detach, (px_attributes){0}, x);
  if (y != PX_NO_VALUE) graph->nodes[y].requires_grad = false;
  return y;
}

static px_shape unless_shape(const px_kernel_args *args) {
  for (int64_t i = 0; args->in[1]->data && i < px_items(args->in[1]); i++)
    if (px_integers_of(args->in[1])[i]) return px_misfit(args, "%s", px_attributes_of(args)->text);
  return args->in[0]->shape;
}

px_value px_unless(px_graph *graph, px_value x, px_value trouble, const char *why) {
  static const px_op op = {
      {"unless", unless_shape, NULL, NULL}, view_gradient, .general = true, .integers = 1 << 1};
  return PX_APPLY_OWN(graph, op, (px_attributes){.text = why}, x, trouble);
}
