/* Operators that copy items to other places by strides. */
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"
#include "worker/ops/tensors.h"

/* A sweep over the output, to which the input is still to be added. */
static px_sweep filling(const px_kernel_args *args) {
  px_sweep sweep = {.over = args->out->shape};
  px_sweep_add(&sweep, args->out);
  return sweep;
}

static px_shape expand_shape(const px_kernel_args *args) {
  px_shape shape = px_listed_shape(args, args->in[1], args->in[0]->shape.dtype);
  char from[PX_SHAPE_TEXT_BYTES], to[PX_SHAPE_TEXT_BYTES];
  if (px_broadcast(&shape, &args->in[0]->shape)) return shape;
  return px_misfit(args, "%s cannot be expanded to %s", px_shape_text(&args->in[0]->shape, from),
                   px_shape_text(&shape, to));
}

static px_status run_expand(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = filling(args);
  px_sweep_add(&sweep, args->in[0]);
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static void expand_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                            px_value *gradients) {
  (void)wanted;
  gradients[0] = px_sum_like(graph, upstream, graph->nodes[self].inputs[0]);
}

const px_op px_op_expand = {{"expand", expand_shape, px_streaming_tile, run_expand},
                            expand_gradient,
                            .general = true,
                            .sizing = 1 << 1,
                            .integers = 1 << 1,
                            .moves = true};

px_value px_expand(px_graph *graph, px_value x, px_value shape) {
  const px_value y = PX_APPLY_OWN(graph, px_op_expand, (px_attributes){0}, x, shape);
  return px_graph_same_shape(graph, x, y) ? x : y;
}

/* x, order -> axis i is the old axis order[i]; with `flag`, the other way round. */
static bool find_order(const px_kernel_args *args, uint32_t *order) {
  const uint32_t rank = args->in[0]->shape.rank;
  uint32_t axes, axis;
  if (px_items(args->in[1]) != rank)
    return px_misfit(args, "the order does not name all %u axes", rank), false;
  if (!px_find_axes(args, args->in[1], rank, &axes)) return false;
  for (uint32_t i = 0; i < rank && px_find_axis(args, px_integers_of(args->in[1])[i], rank, &axis);
       i++)
    order[px_attributes_of(args)->flag ? axis : i] = px_attributes_of(args)->flag ? i : axis;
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
  px_sweep sweep = filling(args);
  px_sweep_add(&sweep, args->in[0]);
  for (uint32_t i = 0; i < sweep.over.rank; i++) sweep.strides[1][i] = strides[order[i]];
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static void transpose_gradient(px_graph *graph, px_value self, px_value upstream,
                               const bool *wanted, px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  gradients[0] = PX_APPLY_OWN(graph, *node.op, (px_attributes){.flag = !node.attributes.flag},
                              upstream, node.inputs[1]);
}

px_value px_transpose(px_graph *graph, px_value x, px_value order) {
  static const px_op op = {{"transpose", transpose_shape, px_streaming_tile, run_transpose},
                           transpose_gradient,
                           .general = true,
                           .sizing = 1 << 1,
                           .integers = 1 << 1,
                           .moves = true};
  return PX_APPLY_OWN(graph, op, (px_attributes){0}, x, order);
}

enum {
  IN_STARTS = 1,
  IN_ENDS,
  IN_AXES,
  IN_STEPS,
  IN_WHOLE_SHAPE,
  IN_ONTO,
  BOUNDS = 0xf << IN_STARTS
};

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
  const int64_t count = px_items(args->in[IN_AXES]);
  for (uint32_t i = IN_STARTS; i <= IN_STEPS; i++)
    if (px_items(args->in[i]) != count) return px_mismatch(args, i, IN_AXES), found;
  if (!px_find_axes(args, args->in[IN_AXES], whole->rank, &axes)) return found;
  px_strides_of(whole, found.strides);
  for (int64_t i = 0;
       i < count && px_find_axis(args, px_integers_of(args->in[IN_AXES])[i], whole->rank, &axis);
       i++) {
    const int64_t size = whole->dims[axis],
                  step = PX_MAX(PX_MIN(px_integers_of(args->in[IN_STEPS])[i], size + 1), -size - 1);
    if (!step) return px_misfit(args, "a step is 0"), found;
    const int64_t back = step < 0,
                  start =
                      bound_within(px_integers_of(args->in[IN_STARTS])[i], size, 0, size - back),
                  end =
                      bound_within(px_integers_of(args->in[IN_ENDS])[i], size, -back, size - back);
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

/* dy, the bounds, the shape of x -> zeros or a last input, with dy added in the part's place. */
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
  const size_t size = (size_t)((end - begin) * px_width(args->out)) * sizeof(float);
  if (args->n_in > IN_ONTO)
    memcpy(px_row_of(args->out, begin), px_row_of(args->in[IN_ONTO], begin), size);
  else
    memset(px_row_of(args->out, begin), 0, size);
  if (!px_shape_items(&found.shape)) return PX_OK;
  px_sweep sweep = {.over = found.shape};
  add_part(&sweep, args->out, &found);
  px_sweep_add(&sweep, args->in[0]);
  px_sweep_run(&sweep, begin, PX_MIN(end, found.shape.dims[0]), add_plane);
  return PX_OK;
}

static px_value slice_back_onto(px_graph *graph, px_value self, px_value other) {
  const px_graph_node node = graph->nodes[self];
  if (node.n_inputs > IN_ONTO || !px_graph_same_shape(graph, self, other)) return PX_NO_VALUE;
  px_value inputs[IN_ONTO + 1] = {[IN_ONTO] = other};
  memcpy(inputs, node.inputs, IN_ONTO * sizeof *inputs);
  return px_graph_apply(graph, node.op, node.attributes, inputs, IN_ONTO + 1);
}

static px_shape slice_shape(const px_kernel_args *args) {
  return find_part(args, &args->in[0]->shape).shape;
}

static px_status run_slice(const px_kernel_args *args, int64_t begin, int64_t end) {
  const part found = find_part(args, &args->in[0]->shape);
  px_sweep sweep = filling(args);
  add_part(&sweep, args->in[0], &found);
  px_sweep_copy(&sweep, begin, end);
  return PX_OK;
}

static void slice_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                           px_value *gradients) {
  static const px_op back = {{"slice_back", slice_back_shape, slice_back_tile, run_slice_back},
                             .plus = slice_back_onto,
                             .general = true,
                             .sizing = 1 << IN_WHOLE_SHAPE};
  (void)wanted;
  const px_value *in = graph->nodes[self].inputs, shape = px_shape_of(graph, in[0]);
  gradients[0] =
      px_shaped_like(graph,
                     PX_APPLY_OWN(graph, back, (px_attributes){0}, upstream, in[IN_STARTS],
                                  in[IN_ENDS], in[IN_AXES], in[IN_STEPS], shape),
                     in[0]);
}

static bool all_rise(const px_graph_node *steps) {
  for (int64_t i = 0; steps->kind == PX_VALUE_CONSTANT && i < px_shape_items(&steps->shape); i++)
    if (((const int64_t *)steps->known[0])[i] < 0) return false;
  return steps->kind == PX_VALUE_CONSTANT;
}

px_value px_slice(px_graph *graph, px_value x, px_value starts, px_value ends, px_value axes,
                  px_value steps) {
  static const px_op op = {{"slice", slice_shape, px_streaming_tile, run_slice},
                           slice_gradient,
                           .general = true,
                           .sizing = BOUNDS,
                           .integers = BOUNDS,
                           .moves = true};
  const px_attributes attributes = {.keeps_running =
                                        px_graph_at(graph, starts)->kind != PX_VALUE_CONSTANT};
  const px_value y = PX_APPLY_OWN(graph, op, attributes, x, starts, ends, axes, steps);
  return px_graph_same_shape(graph, x, y) && all_rise(px_graph_at(graph, steps)) ? x : y;
}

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
  uint32_t axis;
  px_find_axis(args, px_attributes_of(args)->axis, args->out->shape.rank, &axis);
  part place = {0};
  px_strides_of(&args->out->shape, place.strides);
  for (int64_t i = 0, at = 0; i < args->n_in; at += args->in[i++]->shape.dims[axis]) {
    const int64_t shift = axis ? 0 : at, first = PX_MAX(begin - shift, 0),
                  stop = PX_MIN(end - shift, px_rows(args->in[i]));
    if (first >= stop) continue;
    px_sweep sweep = {.over = args->in[i]->shape};
    place.offset = at * place.strides[axis];
    add_part(&sweep, args->out, &place);
    px_sweep_add(&sweep, args->in[i]);
    px_sweep_copy(&sweep, first, stop);
  }
  return PX_OK;
}

static void concat_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                            px_value *gradients) {
  const px_graph_node node = graph->nodes[self];
  px_value start = PX_LIST_OF(graph, 0);
  for (uint32_t i = 0; i < node.n_inputs; i++) {
    const px_value end =
        px_add(graph, start, px_size_along(graph, node.inputs[i], node.attributes.axis));
    if (wanted[i]) gradients[i] = px_cut(graph, upstream, start, end, node.attributes.axis);
    start = end;
  }
}

px_value px_concat(px_graph *graph, const px_value *parts, uint32_t count, int64_t axis) {
  static const px_op op = {{"concat", concat_shape, px_streaming_tile, run_concat},
                           concat_gradient,
                           .general = true,
                           .joins = true,
                           .moves = true};
  return px_graph_apply(graph, &op, (px_attributes){.axis = axis}, parts, count);
}
