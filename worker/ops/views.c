/* Operators that only change or read a shape. */
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"

#include <inttypes.h>
#include <math.h>

static px_shape shape_of_shape(const px_kernel_args *args) {
  return px_vector(PX_I64, args->in[0]->shape.rank);
}

static px_status run_shape_of(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin;
  memcpy(args->out->data, args->in[0]->shape.dims, (size_t)end * sizeof(int64_t));
  return PX_OK;
}

PX_DEFINE_OP(PX_OP_SHAPE, "shape", shape_of_shape, .run = run_shape_of, .typing = PX_GIVES_INTEGERS,
             .measures = true);

px_value px_shape_of(px_graph *graph, px_value x) { return PX_APPLY(graph, PX_OP_SHAPE, x); }

static long double scalar_of(const px_tensor *tensor) {
  return tensor->shape.dtype == PX_F32 ? (long double)*(const float *)tensor->data
                                       : (long double)*px_integers_of(tensor);
}

/* start, limit, step -> start, start + step, ... short of the limit. */
static px_shape range_shape(const px_kernel_args *args) {
  for (size_t i = 0; i < 3; i++)
    if (px_items(args->in[i]) != 1)
      return px_shape_error(args, "the bounds of a range are single numbers");
  long double count = (scalar_of(args->in[1]) - scalar_of(args->in[0])) / scalar_of(args->in[2]);
  if (args->in[0]->shape.dtype == PX_F32) count = (float)count;
  if (!(count <= PX_MAX_ITEMS) || scalar_of(args->in[2]) == 0)
    return px_shape_error(args, "the range is endless or too long");
  return px_vector(args->in[0]->shape.dtype, count > 0 ? (int64_t)ceill(count) : 0);
}

static px_status run_range(const px_kernel_args *args, int64_t begin, int64_t end) {
  const long double start = scalar_of(args->in[0]), step = scalar_of(args->in[2]);
  for (int64_t i = begin; i < end; i++)
    if (args->out->shape.dtype == PX_F32)
      ((float *)args->out->data)[i] = (float)(start + (long double)i * step);
    else
      ((int64_t *)args->out->data)[i] = (int64_t)(start + (long double)i * step);
  return PX_OK;
}

static px_value zero_gradient(px_graph *graph, px_backward *op) {
  (void)graph, (void)op;
  return PX_NO_VALUE;
}

PX_DEFINE_OP(PX_OP_RANGE, "range", range_shape, .run = run_range, .gradient = zero_gradient,
             .sizing = 7, .joins = true);

px_value px_range(px_graph *graph, px_value start, px_value limit, px_value step) {
  return PX_APPLY(graph, PX_OP_RANGE, start, limit, step);
}

static px_value view_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0];
  return px_shaped_like(graph, px_reshape(graph, op->dy, px_shape_of(graph, x), false), x);
}

/* A view of x, by a list of sizes or axes if it has a second input. */
#define DEFINE_VIEW(id, name, ...)                                                                 \
  PX_DEFINE_OP(id, name, __VA_ARGS__, .gradient = view_gradient, .integers = 1 << 1,               \
               .sizing = 1 << 1, .moves = true)

static px_value view(px_graph *graph, px_op_id id, px_attributes attributes, px_value x,
                     px_value how) {
  const px_value y =
      px_graph_apply(graph, id, attributes, (const px_value[]){x, how}, how == PX_NO_VALUE ? 1 : 2);
  return px_graph_same_shape(graph, x, y) ? x : y;
}

static px_shape reshape_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  px_shape shape = px_listed_shape(args, args->in[1], old->dtype);
  int64_t *open = NULL;
  for (uint32_t i = 0; i < shape.rank; i++) {
    if (shape.dims[i] == 0 && px_attributes_of(args)->zero_keeps && i < old->rank)
      shape.dims[i] = old->dims[i];
    if (shape.dims[i] == -1 && !open) *(open = &shape.dims[i]) = 1;
  }
  if (args->err->status != PX_OK || px_shape_check(&shape, args->err) != PX_OK) return *old;
  if (open && px_shape_items(&shape)) *open = px_shape_items(old) / px_shape_items(&shape);
  if (px_shape_items(&shape) == px_shape_items(old)) return shape;
  if (open) *open = -1;
  return px_shape_error(args, "%s cannot be reshaped to %s", PX_SHAPE_TEXT(old),
                        PX_SHAPE_TEXT(&shape));
}

static const char *reshape_onnx(px_writer *to, const px_written_op *op) {
  return op->node->attributes.zero_keeps ? px_write_node(to, "Reshape", op->in, 2) : NULL;
}

DEFINE_VIEW(PX_OP_RESHAPE, "reshape", reshape_shape, .onnx = reshape_onnx);

px_value px_reshape(px_graph *graph, px_value x, px_value shape, bool zero_keeps) {
  if (shape == PX_NO_VALUE) return px_graph_fail(graph, "it lacks a shape");
  return view(graph, PX_OP_RESHAPE, (px_attributes){.zero_keeps = zero_keeps}, x, shape);
}

static px_shape flatten_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  uint32_t axis = old->rank;
  if (px_attributes_of(args)->axis != old->rank)
    px_find_axis(args, px_attributes_of(args)->axis, old->rank, &axis);
  return px_matrix(old->dtype, px_items_in_axes(old, 0, axis),
                   px_items_in_axes(old, axis, old->rank));
}

DEFINE_VIEW(PX_OP_FLATTEN, "flatten", flatten_shape);

px_value px_flatten(px_graph *graph, px_value x, int64_t axis) {
  return view(graph, PX_OP_FLATTEN, (px_attributes){.axis = axis}, x, PX_NO_VALUE);
}

static px_shape squeeze_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  px_shape shape = px_scalar(old->dtype);
  uint32_t axes = 0;
  if (args->n_in > 1 && !px_find_axes(args, args->in[1], old->rank, &axes)) return shape;
  for (uint32_t i = 0; i < old->rank; i++) {
    if (axes >> i & 1 && old->dims[i] != 1)
      return px_shape_error(args, "axis %u is not of size 1", i);
    if (args->n_in > 1 ? !(axes >> i & 1) : old->dims[i] != 1)
      shape.dims[shape.rank++] = old->dims[i];
  }
  return shape;
}

DEFINE_VIEW(PX_OP_SQUEEZE, "squeeze", squeeze_shape);

px_value px_squeeze(px_graph *graph, px_value x, px_value axes) {
  /* By the largest shape, so that a batch of one row keeps its axis. */
  if (axes == PX_NO_VALUE && px_graph_knows_shape(graph, x)) {
    int64_t ones[PX_MAX_RANK];
    size_t count = 0;
    for (uint32_t i = 0; i < graph->nodes[x].shape.rank; i++)
      if (graph->nodes[x].shape.dims[i] == 1) ones[count++] = i;
    axes = px_integers(graph, ones, count);
  }
  return view(graph, PX_OP_SQUEEZE, (px_attributes){0}, x, axes);
}

static px_shape unsqueeze_shape(const px_kernel_args *args) {
  const px_shape *old = &args->in[0]->shape;
  if (px_items(args->in[1]) > PX_MAX_RANK - old->rank)
    return px_shape_error(args, "a tensor has at most %d axes", PX_MAX_RANK);
  px_shape shape = {old->dtype, old->rank + (uint32_t)px_items(args->in[1]), {1}};
  uint32_t axes;
  if (!px_find_axes(args, args->in[1], shape.rank, &axes)) return *old;
  for (uint32_t i = 0, from = 0; i < shape.rank; i++)
    shape.dims[i] = axes >> i & 1 ? 1 : old->dims[from++];
  return shape;
}

DEFINE_VIEW(PX_OP_UNSQUEEZE, "unsqueeze", unsqueeze_shape);

px_value px_unsqueeze(px_graph *graph, px_value x, px_value axes) {
  if (axes == PX_NO_VALUE) return px_graph_fail(graph, "it lacks its axes");
  return view(graph, PX_OP_UNSQUEEZE, (px_attributes){0}, x, axes);
}

DEFINE_VIEW(PX_OP_IDENTITY, "identity", px_same_shape);

/* An identity with the shapes that `node` has, whatever was inferred for x. */
static px_value with_shape(px_graph *graph, px_value x, px_graph_node node) {
  if (x == PX_NO_VALUE) return px_graph_fail(graph, "it lacks an input");
  node.kind = PX_VALUE_OP;
  node.op = PX_OP_IDENTITY;
  node.n_inputs = 1;
  return px_graph_add(graph, "identity", node, &x);
}

px_value px_shaped_like(px_graph *graph, px_value x, px_value like) {
  if (px_graph_knows_shape(graph, x) || !px_graph_knows_shape(graph, like)) return x;
  px_graph_node node = {0};
  memcpy(node.probes, graph->nodes[like].probes, sizeof node.probes);
  return with_shape(graph, x, node);
}

px_value px_forget_shape(px_graph *graph, px_value x) {
  return with_shape(graph, x,
                    (px_graph_node){.shape = px_unknown(px_graph_at(graph, x)->shape.dtype)});
}

PX_DEFINE_OP(PX_OP_DETACH, "detach", px_same_shape, .gradient = zero_gradient);

px_value px_detach(px_graph *graph, px_value x) {
  if (!px_graph_at(graph, x)->requires_grad) return x;
  const px_value y = PX_APPLY(graph, PX_OP_DETACH, x);
  if (y != PX_NO_VALUE) graph->nodes[y].requires_grad = false;
  return y;
}

static px_shape assert_zero_shape(const px_kernel_args *args) {
  for (int64_t i = 0; args->in[1]->data && i < px_items(args->in[1]); i++)
    if (px_integers_of(args->in[1])[i])
      return px_shape_error(args, "%s", px_attributes_of(args)->message);
  return args->in[0]->shape;
}

PX_DEFINE_OP(PX_OP_ASSERT_ZERO, "assert_zero", assert_zero_shape, .gradient = view_gradient,
             .integers = 1 << 1);

px_value px_assert_zero(px_graph *graph, px_value x, px_value trouble, const char *why) {
  return PX_APPLY_WITH(graph, PX_OP_ASSERT_ZERO, (px_attributes){.message = why}, x, trouble);
}

/* x, like -> the first items of x, in the shape that `like` has in this step. */
static px_shape view_as_shape(const px_kernel_args *args) { return args->in[1]->shape; }

PX_DEFINE_OP(PX_OP_VIEW_AS, "view_as", view_as_shape, .takes_unbounded = true);

/* x, or absent if it has no rows. An imported model need not be able to run on no rows. */
static px_shape present_shape(const px_kernel_args *args) {
  return px_rows(args->in[0]) ? args->in[0]->shape : px_absent(args->in[0]->shape.dtype);
}

PX_DEFINE_OP(PX_OP_PRESENT, "present", .shape = present_shape);

/* An imported model's output x, the rows' weights -> x as (rows, width), even if it is absent. */
static px_shape scores_shape(const px_kernel_args *args) {
  const px_tensor *x = args->in[0];
  const int64_t rows = px_rows(args->in[1]), width = px_attributes_of(args)->scores.width;
  if (px_is_absent(&x->shape) || px_rows(x) == PX_UNBOUNDED ||
      (px_rows(x) == rows && px_width(x) == width))
    return px_matrix(PX_F32, rows, width);
  return px_shape_error(args,
                        "%s is %s, but should have %" PRId64 " item%s for each of %" PRId64 " rows",
                        px_attributes_of(args)->scores.what, PX_SHAPE_TEXT(&x->shape), width,
                        width == 1 ? "" : "s", rows);
}

static px_value scores_gradient(px_graph *graph, px_backward *op) {
  return PX_APPLY(graph, PX_OP_VIEW_AS, op->dy, op->in[0]);
}

PX_DEFINE_OP(PX_OP_SCORES, "scores", scores_shape, .gradient = scores_gradient, .floats = 1,
             .takes_absent = true, .takes_unbounded = true);
