/* The ONNX operators that make, move or reduce items. */
#include "worker/models/onnx/translator.h"

#include <math.h>
#include <string.h>

enum { MEAN = PX_REDUCTIONS, NORM_1, NORM_2, SQUARES, LOG_SUM, LOG_SUM_EXP };

static px_value constant(const px_node_in *in) {
  if (in->node->n_attribute != 1) return px_graph_fail(in->graph, "it needs exactly one value");
  const px_onnx_attribute *value = in->node->attribute[0];
  if (value->t) return (*in->outputs = px_translator_constant(in->translator, value->t)).value;
  if (strcmp(value->name, "value_float") == 0) return px_float(in->graph, value->f);
  if (strcmp(value->name, "value_int") == 0) return px_integer(in->graph, value->i);
  if (value->n_floats)
    return px_graph_tensor(in->graph, px_vector(PX_F32, (int64_t)value->n_floats), value->floats);
  return px_integers(in->graph, value->ints, value->n_ints);
}

static px_value scalar_of(px_graph *graph, px_value x) {
  return px_reshape(graph, x, px_integers(graph, NULL, 0), false);
}

static px_value constant_of_shape(const px_node_in *in) {
  const px_onnx_attribute *value = px_onnx_attribute_of(in->node, "value");
  *in->outputs = value && value->t ? px_translator_constant(in->translator, value->t)
                                   : (px_typed){px_float(in->graph, 0), PX_ONNX_FLOAT};
  return px_expand(in->graph, scalar_of(in->graph, in->outputs->value), px_input_at(in, 0));
}

static px_value shape(const px_node_in *in) {
  return px_part_along(in->graph, px_shape_of(in->graph, px_input_at(in, 0)),
                       px_int_attribute(in, "start", 0), px_int_attribute(in, "end", INT64_MAX), 0);
}

static px_value size(const px_node_in *in) { return px_count_of(in->graph, px_input_at(in, 0)); }
static px_value range(const px_node_in *in) {
  return px_range(in->graph, px_input_at(in, 0), px_input_at(in, 1), px_input_at(in, 2));
}
static px_value flatten(const px_node_in *in) {
  return px_flatten(in->graph, px_input_at(in, 0), px_int_attribute(in, "axis", 1));
}
static px_value squeeze(const px_node_in *in) {
  return px_squeeze(in->graph, px_input_at(in, 0), px_list_input(in, 1, "axes"));
}
static px_value unsqueeze(const px_node_in *in) {
  return px_unsqueeze(in->graph, px_input_at(in, 0), px_list_input(in, 1, "axes"));
}
static px_value expand(const px_node_in *in) {
  return px_expand(in->graph, px_input_at(in, 0), px_input_at(in, 1));
}
static px_value gather(const px_node_in *in) {
  return px_translator_gather(in, px_input_at(in, 0), px_input_at(in, 1),
                              px_int_attribute(in, "axis", 0));
}

static px_value reshape(const px_node_in *in) {
  return px_reshape(in->graph, px_input_at(in, 0), px_list_input(in, 1, "shape"),
                    !px_int_attribute(in, "allowzero", 0));
}

static px_value transpose(const px_node_in *in) {
  px_graph *graph = in->graph;
  px_value order = px_list_input(in, 1, "perm");
  if (order == PX_NO_VALUE)
    order = px_subtract(graph, px_integer(graph, -1), px_axes_from(graph, px_input_at(in, 0), 0));
  return PX_APPLY(graph, PX_OP_TRANSPOSE, px_input_at(in, 0), order);
}

static px_value concat(const px_node_in *in) {
  px_value parts[PX_MANY_INPUTS];
  for (size_t i = 0; i < in->node->n_input; i++) parts[i] = px_input_at(in, i);
  return px_concat(in->graph, parts, (uint32_t)in->node->n_input, px_int_attribute(in, "axis", 1));
}

static px_value slice(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value starts = px_list_input(in, 1, "starts"), ends = px_list_input(in, 2, "ends"),
                 one = px_integer(graph, 1);
  px_value axes = px_list_input(in, 3, "axes"), steps = px_input_at(in, 4);
  if (axes == PX_NO_VALUE)
    axes = px_range(graph, px_integer(graph, 0), px_count_of(graph, starts), one);
  if (steps == PX_NO_VALUE) steps = px_expand(graph, one, px_shape_of(graph, starts));
  return px_slice(graph, px_input_at(in, 0), starts, ends, axes, steps);
}

static px_value split(const px_node_in *in) {
  px_graph *graph = in->graph;
  const int64_t axis = px_int_attribute(in, "axis", 0), count = (int64_t)in->node->n_output;
  const px_value x = px_input_at(in, 0), sizes = px_list_input(in, 1, "split"),
                 whole = px_size_along(graph, x, axis),
                 share = px_divide(graph, px_add(graph, whole, px_integer(graph, count - 1)),
                                   px_integer(graph, count));
  px_value start = PX_LIST_OF(graph, 0);
  for (int64_t i = 0; i < count; i++) {
    const px_value end =
        px_add(graph, start,
               sizes == PX_NO_VALUE ? share : px_gather(graph, sizes, px_integer(graph, i), 0));
    in->outputs[i].value = px_cut(graph, x, start, end, axis);
    start = end;
  }
  if (sizes == PX_NO_VALUE) return in->outputs->value;
  const px_value excess = px_subtract(graph, start, whole);
  if (px_graph_at(graph, excess)->kind != PX_VALUE_CONSTANT)
    return px_assert_zero(graph, in->outputs->value, excess, "its sizes do not add up to the axis");
  px_assert_zero(graph, whole, excess, "its sizes do not add up to the axis");
  return in->outputs->value;
}

static px_value pad(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_pad_mode mode = px_enum_attribute(
      in, "mode", (const char *const[]){"constant", "edge", "reflect", "wrap", NULL});
  const px_value x = px_input_at(in, 0), pads = px_list_input(in, 1, "pads"),
                 filler = px_input_at(in, 2) != PX_NO_VALUE
                              ? px_input_at(in, 2)
                              : px_float(graph, px_float_attribute(in, "value", 0));
  return px_pad(graph, x, pads,
                px_input_at(in, 3) != PX_NO_VALUE ? px_input_at(in, 3) : px_axes_from(graph, x, 0),
                mode, filler);
}

static px_value tile(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0), sizes = px_shape_of(graph, x),
                 after = px_subtract(graph, px_multiply(graph, sizes, px_input_at(in, 1)), sizes),
                 before = px_full_like(graph, sizes, 0),
                 pads = px_concat(graph, PX_VALUES(before, after), 0),
                 axes = px_axes_from(graph, x, 0);
  return px_pad(graph, x, pads, axes, PX_PAD_WRAP, px_float(graph, 0));
}

/* The indexed axes, and the batch's before them, become one. */
static px_value gather_nd(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0), indices = px_input_at(in, 1), zero = px_integer(graph, 0),
                 sizes = px_shape_of(graph, x);
  const px_shape listed = px_graph_at(graph, indices)->shape;
  const int64_t n_batch = px_int_attribute(in, "batch_dims", 0),
                depth = listed.rank ? listed.dims[listed.rank - 1] : 0;
  if (n_batch < 0 || n_batch >= listed.rank || depth < 1 || depth > PX_MAX_RANK)
    return px_graph_fail(graph, "the shape of its indices must be known, and fit batch_dims");
  px_value flat = zero;
  for (int64_t axis = 0; axis < n_batch + depth; axis++) {
    const px_value count = px_gather(graph, sizes, px_integer(graph, axis), 0);
    px_value place = px_range(graph, zero, count, px_integer(graph, 1));
    if (axis >= n_batch)
      place = px_gather(graph, place,
                        px_gather(graph, indices, px_integer(graph, axis - n_batch), -1), 0);
    for (int64_t later = axis + 2; axis < n_batch && later < listed.rank; later++)
      place = px_unsqueeze(graph, place, PX_LIST_OF(graph, -1));
    flat = px_add(graph, px_multiply(graph, flat, count), place);
  }
  const px_value rest = px_part_along(graph, sizes, n_batch + depth, INT64_MAX, 0),
                 open = PX_LIST_OF(graph, -1);
  return px_gather(graph, px_reshape(graph, x, px_concat(graph, PX_VALUES(open, rest), 0), false),
                   flat, 0);
}

/* The largest item is taken out first, so that nothing overflows, unless it is infinite. */
static px_value log_sum_exp(px_graph *graph, px_value x, px_value axes) {
  const px_value largest = px_reduce(graph, PX_MAXIMUM, px_detach(graph, x), axes),
                 size = px_unary(graph, PX_ABS, largest),
                 finite = px_binary(graph, PX_LESS, size, px_float(graph, INFINITY)),
                 shift = px_where(graph, finite, largest, px_float(graph, 0)),
                 powers = px_unary(graph, PX_EXP, px_subtract(graph, x, shift));
  return px_add(graph, px_unary(graph, PX_LOG, px_reduce(graph, PX_SUM, powers, axes)), shift);
}

static px_value reduced(px_graph *graph, uint32_t function, px_value x, px_value axes) {
  switch (function) {
  case MEAN: return px_mean(graph, x, axes);
  case NORM_1: return px_reduce(graph, PX_SUM, px_unary(graph, PX_ABS, x), axes);
  case SQUARES: return px_reduce(graph, PX_SUM, px_unary(graph, PX_SQUARE, x), axes);
  case NORM_2: return px_unary(graph, PX_NORM_ROOT, reduced(graph, SQUARES, x, axes));
  case LOG_SUM: return px_unary(graph, PX_LOG, px_reduce(graph, PX_SUM, x, axes));
  case LOG_SUM_EXP: return log_sum_exp(graph, x, axes);
  default: return px_reduce(graph, function, x, axes);
  }
}

static px_value reduce(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0);
  px_value axes = px_list_input(in, 1, "axes");
  const bool none = axes == PX_NO_VALUE || (px_graph_knows_shape(graph, axes) &&
                                            !px_shape_items(&graph->nodes[axes].shape));
  if (none)
    axes = px_int_attribute(in, "noop_with_empty_axes", 0) ? px_integers(graph, NULL, 0)
                                                           : px_axes_from(graph, x, 0);
  if (!none && !px_graph_knows_shape(graph, axes) &&
      !px_int_attribute(in, "noop_with_empty_axes", 0))
    axes = px_assert_zero(
        graph, axes, px_binary(graph, PX_EQUAL, px_count_of(graph, axes), px_integer(graph, 0)),
        "its list of axes is empty");
  const px_value kept = reduced(graph, in->function, x, axes);
  return px_int_attribute(in, "keepdims", 1) ? kept : px_squeeze(graph, kept, axes);
}

static px_value argmax(const px_node_in *in) {
  const int64_t axis = px_int_attribute(in, "axis", 0);
  const px_attributes which = {
      .argmax = {axis, in->function == PX_MINIMUM, px_int_attribute(in, "select_last_index", 0)}};
  const px_value kept = PX_APPLY_WITH(in->graph, PX_OP_ARGMAX, which, px_input_at(in, 0));
  return px_int_attribute(in, "keepdims", 1)
             ? kept
             : px_squeeze(in->graph, kept, PX_LIST_OF(in->graph, axis));
}

#define REDUCES(name, which)                                                                       \
  { name, reduce, 1, 2, "axes,keepdims,noop_with_empty_axes", .function = (which) }

const px_operator px_shape_operators[] = {
    {"Constant", constant, 0, 0, "value,value_float,value_floats,value_int,value_ints",
     .gives = PX_ONNX_INT64},
    {"ConstantOfShape", constant_of_shape, 1, 1, .attributes = "value"},
    {"Shape", shape, 1, 1, "start,end", .gives = PX_ONNX_INT64},
    {"Size", size, 1, 1, .gives = PX_ONNX_INT64},
    {"Range", range, 3, 3, "stash_type", .note = "No gradient."},
    {"Reshape", reshape, 1, 2, .attributes = "allowzero,shape"},
    {"Flatten", flatten, 1, 1, .attributes = "axis"},
    {"Squeeze", squeeze, 1, 2, .attributes = "axes"},
    {"Unsqueeze", unsqueeze, 1, 2, .attributes = "axes"},
    {"Expand", expand, 2, .most_inputs = 2},
    {"Transpose", transpose, 1, 1, .attributes = "perm"},
    {"Concat", concat, 1, PX_MANY_INPUTS, .attributes = "axis"},
    {"Slice", slice, 1, 5, .attributes = "starts,ends,axes"},
    {"Split", split, 1, 2, .attributes = "axis,split,num_outputs"},
    {"Pad", pad, 1, 4, .attributes = "mode,pads,value"},
    {"Tile", tile, 2, .most_inputs = 2},
    {"Gather", gather, 2, 2, .attributes = "axis"},
    {"GatherND", gather_nd, 2, 2, .attributes = "batch_dims"},
    REDUCES("ReduceSum", PX_SUM),
    REDUCES("ReduceProd", PX_PRODUCT),
    REDUCES("ReduceMax", PX_MAXIMUM),
    REDUCES("ReduceMin", PX_MINIMUM),
    REDUCES("ReduceMean", MEAN),
    REDUCES("ReduceL1", NORM_1),
    REDUCES("ReduceL2", NORM_2),
    REDUCES("ReduceSumSquare", SQUARES),
    REDUCES("ReduceLogSum", LOG_SUM),
    REDUCES("ReduceLogSumExp", LOG_SUM_EXP),
    {"ArgMax", argmax, 1, 1, "axis,keepdims,select_last_index", PX_MAXIMUM, .gives = PX_ONNX_INT64},
    {"ArgMin", argmax, 1, 1, "axis,keepdims,select_last_index", PX_MINIMUM, .gives = PX_ONNX_INT64},
    {0},
};
