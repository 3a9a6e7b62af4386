/* Strided copies: expand, transpose, slice and concat. */
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"

/* x, a shape -> x, repeated to what the two broadcast to. */
static px_shape expand_shape(const px_kernel_args *args) {
  px_shape shape = px_listed_shape(args, args->in[1], args->in[0]->shape.dtype);
  if (px_broadcast(&shape, &args->in[0]->shape)) return shape;
  return px_shape_error(args, "%s cannot be expanded to %s", PX_SHAPE_TEXT(&args->in[0]->shape),
                        PX_SHAPE_TEXT(&shape));
}

static px_status run_expand(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = px_sweep_into(args->out, args->in, 1);
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static px_value expand_gradient(px_graph *graph, px_backward *op) {
  return px_sum_like(graph, op->dy, op->in[0]);
}

PX_DEFINE_OP(PX_OP_EXPAND, "expand", expand_shape, px_streaming_tile, run_expand,
             .gradient = expand_gradient, .integers = 1 << 1, .sizing = 1 << 1, .moves = true);

px_value px_expand(px_graph *graph, px_value x, px_value shape) {
  const px_value y = PX_APPLY(graph, PX_OP_EXPAND, x, shape);
  return px_graph_same_shape(graph, x, y) ? x : y;
}

/* x, order -> axis i is the old axis order[i]; with `inverse`, the other way round. */
static bool find_order(const px_kernel_args *args, uint32_t *order) {
  const uint32_t rank = args->in[0]->shape.rank;
  const bool inverse = px_attributes_of(args)->inverse;
  uint32_t axes, axis;
  if (px_items(args->in[1]) != rank)
    return px_shape_error(args, "the order does not name all %u axes", rank), false;
  if (!px_find_axes(args, args->in[1], rank, &axes)) return false;
  for (uint32_t i = 0; i < rank && px_find_axis(args, px_integers_of(args->in[1])[i], rank, &axis);
       i++)
    order[inverse ? axis : i] = inverse ? i : axis;
  return true;
}

static px_shape transpose_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  uint32_t order[PX_MAX_RANK] = {0};
  if (!find_order(args, order)) return shape;
  for (uint32_t i = 0; i < shape.rank; i++) shape.dims[i] = args->in[0]->shape.dims[order[i]];
  return shape;
}

static px_status run_transpose(const px_kernel_args *args, int64_t begin, int64_t end) {
  uint32_t order[PX_MAX_RANK] = {0};
  int64_t strides[PX_MAX_RANK] = {0};
  find_order(args, order);
  px_strides_of(&args->in[0]->shape, strides);
  px_sweep sweep = px_sweep_into(args->out, args->in, 1);
  for (uint32_t i = 0; i < sweep.over.rank; i++) sweep.strides[1][i] = strides[order[i]];
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static px_value transpose_gradient(px_graph *graph, px_backward *op) {
  const px_attributes back = {.inverse = !op->attributes.inverse};
  return PX_APPLY_WITH(graph, PX_OP_TRANSPOSE, back, op->dy, op->in[1]);
}

PX_DEFINE_OP(PX_OP_TRANSPOSE, "transpose", transpose_shape, px_streaming_tile, run_transpose,
             .gradient = transpose_gradient, .integers = 1 << 1, .sizing = 1 << 1, .moves = true);

enum { IN_STARTS = 1, IN_ENDS, IN_AXES, IN_STEPS, IN_WHOLE_SHAPE, BOUNDS = 0xf << 1 };

/* A part of a tensor: its shape, and where its items lie in the whole. */
typedef struct {
  px_shape shape;
  int64_t offset, strides[PX_MAX_RANK];
} part;

static int64_t bound_within(int64_t given, int64_t size, int64_t least, int64_t most) {
  return PX_MAX(PX_MIN(given < 0 ? given + size : given, most), least);
}

static part find_part(const px_kernel_args *args, const px_shape *whole) {
  part found = {.shape = *whole};
  uint32_t axes, axis;
  const int64_t *starts = args->in[IN_STARTS]->data, *ends = args->in[IN_ENDS]->data,
                *listed = args->in[IN_AXES]->data, *steps = args->in[IN_STEPS]->data,
                count = px_items(args->in[IN_AXES]);
  for (uint32_t i = IN_STARTS; i <= IN_STEPS; i++)
    if (px_items(args->in[i]) != count) return px_mismatch(args, i, IN_AXES), found;
  if (!px_find_axes(args, args->in[IN_AXES], whole->rank, &axes)) return found;
  px_strides_of(whole, found.strides);
  for (int64_t i = 0; i < count && px_find_axis(args, listed[i], whole->rank, &axis); i++) {
    const int64_t size = whole->dims[axis], step = PX_MAX(PX_MIN(steps[i], size + 1), -size - 1);
    if (!step) return px_shape_error(args, "a step is 0"), found;
    const int64_t back = step < 0, start = bound_within(starts[i], size, 0, size - back),
                  end = bound_within(ends[i], size, -back, size - back);
    found.shape.dims[axis] = size ? PX_MAX((end - start + step + (back ? 1 : -1)) / step, 0) : 0;
    found.offset += start * found.strides[axis];
    found.strides[axis] *= step;
  }
  return found;
}

/* Adds a part of `whole` to a sweep over that part. */
static void add_part(px_sweep *sweep, const px_tensor *whole, const part *found) {
  sweep->at[sweep->count] = (char *)whole->data + found->offset;
  memcpy(sweep->strides[sweep->count++], found->strides, sizeof found->strides);
}

void px_sweep_add_slice(px_sweep *sweep, const px_kernel_args *args, const px_tensor *whole) {
  const part found = find_part(args, &whole->shape);
  add_part(sweep, whole, &found);
}

/* dy, the bounds, the shape of x and perhaps a sum so far -> that sum or zeros, with dy added in
 * the part's place. */
static px_shape slice_back_shape(const px_kernel_args *args) {
  return px_listed_shape(args, args->in[IN_WHOLE_SHAPE], PX_F32);
}

static int64_t slice_back_tile(const px_kernel_args *args) {
  const part found = find_part(args, &args->out->shape);
  return found.shape.dims[0] == px_rows(args->out) && found.strides[0] > 0 ? px_streaming_tile(args)
                                                                           : px_rows(args->out);
}

static void add_plane(const px_plane *plane) {
  const int64_t step = plane->inner[0] / (int64_t)sizeof(float), count = plane->n_inner;
  for (int64_t line = 0; line < plane->n_outer; line++) {
    float *restrict out = PX_LINE(float, plane, 0, line);
    const float *restrict in = PX_LINE(float, plane, 1, line);
    for (int64_t i = 0; i < count; i++) out[i * step] += in[i];
  }
}

static px_status run_slice_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const part found = find_part(args, &args->out->shape);
  px_start_sum(args, PX_IN_SLICE_SUM, begin, end);
  if (!px_shape_items(&found.shape)) return PX_OK;
  px_sweep sweep = {.over = found.shape};
  add_part(&sweep, args->out, &found);
  px_sweep_add(&sweep, args->in[0]);
  px_sweep_run(&sweep, begin, PX_MIN(end, found.shape.dims[0]), add_plane);
  return PX_OK;
}

static px_value slice_back_onto(px_graph *graph, px_value self, px_value other) {
  return px_onto_sum(graph, self, PX_IN_SLICE_SUM, other);
}

PX_DEFINE_OP(PX_OP_SLICE_BACK, "slice_back", slice_back_shape, slice_back_tile, run_slice_back,
             .fuse_sum = slice_back_onto, .sizing = 1 << IN_WHOLE_SHAPE);

/* x, starts, ends, axes, steps -> x[start:end:step] along each of those axes. */
static px_shape slice_shape(const px_kernel_args *args) {
  return find_part(args, &args->in[0]->shape).shape;
}

static px_status run_slice(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = px_sweep_into(args->out, NULL, 0);
  px_sweep_add_slice(&sweep, args, args->in[0]);
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static px_value slice_gradient(px_graph *graph, px_backward *op) {
  const px_value *in = op->in, shape = px_shape_of(graph, in[0]),
                 dx = PX_APPLY(graph, PX_OP_SLICE_BACK, op->dy, in[IN_STARTS], in[IN_ENDS],
                               in[IN_AXES], in[IN_STEPS], shape);
  return px_shaped_like(graph, dx, in[0]);
}

static const char *slice_onnx(px_writer *to, const px_written_op *op) {
  return px_write_node(to, "Slice", op->in, op->node->n_inputs);
}

PX_DEFINE_OP(PX_OP_SLICE, "slice", slice_shape, px_streaming_tile, run_slice,
             .gradient = slice_gradient, .onnx = slice_onnx, .integers = BOUNDS, .sizing = BOUNDS,
             .selecting = 1 << IN_STARTS, .moves = true);

static bool all_rise(const px_graph_node *steps) {
  for (int64_t i = 0; steps->kind == PX_VALUE_CONSTANT && i < px_shape_items(&steps->shape); i++)
    if (((const int64_t *)steps->known[0])[i] < 0) return false;
  return steps->kind == PX_VALUE_CONSTANT;
}

/* Some columns of the rows looked up in a table are a narrower lookup. Then the whole rows are
 * never copied, and the gradient goes straight to the table. */
static px_value narrowed_lookup(px_graph *graph, px_value slice) {
  const px_graph_node *node = px_graph_at(graph, slice);
  if (node->op != PX_OP_SLICE) return slice;
  double bounds[IN_STEPS + 1];
  for (uint32_t i = IN_STARTS; i <= IN_STEPS; i++)
    if (!px_constant_number(graph, node->inputs[i], &bounds[i])) return slice;
  px_graph_node lookup = graph->nodes[node->inputs[0]];
  const int last = (int)node->shape.rank - 1;
  if (lookup.op != PX_OP_GATHER || !lookup.attributes.gather.n_columns || last < 0 ||
      !node->shape.dims[last] || bounds[IN_STARTS] < 0 || bounds[IN_STEPS] != 1 ||
      (bounds[IN_AXES] != last && bounds[IN_AXES] != -1))
    return slice;
  lookup.attributes.gather.first_column += (int64_t)bounds[IN_STARTS];
  lookup.attributes.gather.n_columns = node->shape.dims[last];
  return px_graph_apply(graph, lookup.op, lookup.attributes, lookup.inputs, lookup.n_inputs);
}

px_value px_slice(px_graph *graph, px_value x, px_value starts, px_value ends, px_value axes,
                  px_value steps) {
  const px_value y = PX_APPLY(graph, PX_OP_SLICE, x, starts, ends, axes, steps);
  if (px_graph_same_shape(graph, x, y) && all_rise(px_graph_at(graph, steps))) return x;
  return narrowed_lookup(graph, y);
}

/* Any tensors -> all of them, one after another along `axis`. */
static px_shape concat_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  uint32_t axis;
  if (!px_find_axis(args, px_attributes_of(args)->axis, shape.rank, &axis)) return shape;
  for (uint32_t i = 1; i < args->n_in; i++) {
    px_shape other = args->in[i]->shape;
    other.dims[axis] = shape.dims[axis];
    if (!px_shape_equal(&shape, &other)) return px_mismatch(args, 0, i);
    shape.dims[axis] += args->in[i]->shape.dims[axis];
  }
  return shape;
}

static px_status run_concat(const px_kernel_args *args, int64_t begin, int64_t end) {
  const uint32_t axis = px_view_around(args, &args->out->shape, px_attributes_of(args)->axis).axis;
  part place = {0};
  px_strides_of(&args->out->shape, place.strides);
  for (int64_t i = 0, at = 0; i < args->n_in; at += args->in[i++]->shape.dims[axis]) {
    const px_tensor *x = args->in[i];
    const int64_t shift = axis ? 0 : at, first = PX_MAX(begin - shift, 0),
                  stop = PX_MIN(end - shift, px_rows(x));
    if (first >= stop) continue;
    px_sweep sweep = {.over = x->shape};
    place.offset = at * place.strides[axis];
    add_part(&sweep, args->out, &place);
    px_sweep_add(&sweep, x);
    px_sweep_copy(&sweep, first, stop);
  }
  return PX_OK;
}

static px_value concat_gradient(px_graph *graph, px_backward *op) {
  const int64_t axis = op->attributes.axis;
  /* The sizes add up from the last input before this one that had a gradient, whose end is kept. */
  uint32_t from = op->input;
  while (from && !px_graph_at(graph, op->in[from - 1])->requires_grad) from--;
  px_value start = from ? op->shared : PX_LIST_OF(graph, 0);
  for (; from < op->input; from++)
    start = px_add(graph, start, px_size_along(graph, op->in[from], axis));
  op->shared = px_add(graph, start, px_size_along(graph, op->in[op->input], axis));
  return px_cut(graph, op->dy, start, op->shared, axis);
}

static const char *concat_onnx(px_writer *to, const px_written_op *op) {
  return px_write_attribute(to, px_write_node(to, "Concat", op->in, op->node->n_inputs), "axis",
                            op->node->attributes.axis);
}

PX_DEFINE_OP(PX_OP_CONCAT, "concat", concat_shape, px_streaming_tile, run_concat,
             .gradient = concat_gradient, .onnx = concat_onnx, .joins = true, .moves = true);

px_value px_concat(px_graph *graph, const px_value *parts, uint32_t count, int64_t axis) {
  return px_graph_apply(graph, PX_OP_CONCAT, (px_attributes){.axis = axis}, parts, count);
}
