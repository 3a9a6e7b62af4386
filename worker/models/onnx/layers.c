/* The ONNX operators that are layers of a net. */
#include "worker/models/onnx/translator.h"

#include <string.h>

static px_value scaled(const px_node_in *in, px_value x, const char *name) {
  const float factor = px_float_attribute(in, name, 1);
  return factor == 1 ? x : px_multiply(in->graph, x, px_float(in->graph, factor));
}

static px_value gemm(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value a = px_input_at(in, 0), b = px_input_at(in, 1),
                 c = px_input_at(in, 2) == PX_NO_VALUE ? PX_NO_VALUE
                                                       : scaled(in, px_input_at(in, 2), "beta");
  const bool transpose_a = px_int_attribute(in, "transA", 0),
             transpose_b = px_int_attribute(in, "transB", 0);
  const px_shape weight = px_graph_at(graph, b)->shape, bias = px_graph_at(graph, c)->shape;
  if (px_float_attribute(in, "alpha", 1) == 1 && weight.rank == 2 && bias.rank == 1 &&
      bias.dims[0] == weight.dims[!transpose_b] &&
      px_graph_at(graph, c)->probes[0].dims[0] == bias.dims[0])
    return px_matmul(graph, a, b, transpose_a, transpose_b, c);
  const px_value product =
      scaled(in, px_matmul(graph, a, b, transpose_a, transpose_b, PX_NO_VALUE), "alpha");
  return c == PX_NO_VALUE ? product : px_add(graph, product, c);
}

/* A vector is a row on the left and a column on the right. */
static px_value matmul(const px_node_in *in) {
  px_graph *graph = in->graph;
  px_value sides[2];
  int64_t added[2];
  size_t n_added = 0;
  for (int64_t i = 0; i < 2; i++) {
    sides[i] = px_input_at(in, (size_t)i);
    if (px_graph_at(graph, sides[i])->shape.rank != 1) continue;
    sides[i] = px_unsqueeze(graph, sides[i], PX_LIST_OF(graph, i));
    added[n_added++] = i - 2;
  }
  const px_value product = px_matmul(graph, sides[0], sides[1], false, false, PX_NO_VALUE);
  return n_added ? px_squeeze(graph, product, px_integers(graph, added, n_added)) : product;
}

static void read_window_list(const px_node_in *in, const char *name, int32_t least,
                             px_window *window, int32_t *const *lists, size_t n_lists) {
  const px_onnx_attribute *given = px_onnx_attribute_of(in->node, name);
  for (size_t i = 0; i < n_lists * PX_MAX_WINDOW_AXES; i++)
    lists[i / PX_MAX_WINDOW_AXES][i % PX_MAX_WINDOW_AXES] = least;
  if (!given || !given->n_ints) return;
  const size_t count = given->n_ints / n_lists;
  bool valid = count * n_lists == given->n_ints && count <= PX_MAX_WINDOW_AXES &&
               (!window->n_axes || window->n_axes == count);
  for (size_t i = 0; valid && i < given->n_ints; i++)
    if ((valid = given->ints[i] >= least && given->ints[i] <= 1 << 20))
      lists[i / count][PX_MAX_WINDOW_AXES - count + i % count] = (int32_t)given->ints[i];
  window->n_axes = (uint32_t)count;
  if (!valid)
    px_graph_fail(in->graph, "its %s are out of range, or not for the same 1 to 3 axes as the rest",
                  name);
}

static px_window window_of(const px_node_in *in) {
  static const char *const paddings[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
  const uint32_t padding = px_enum_attribute(in, "auto_pad", paddings);
  px_window window = {.auto_pad = padding > PX_AUTO_PAD_LOWER ? PX_AUTO_PAD_NONE : padding,
                      .ceil_mode = px_int_attribute(in, "ceil_mode", 0) && !padding};
  read_window_list(in, "kernel_shape", 1, &window, (int32_t *[]){window.sizes}, 1);
  read_window_list(in, "strides", 1, &window, (int32_t *[]){window.strides}, 1);
  read_window_list(in, "dilations", 1, &window, (int32_t *[]){window.dilations}, 1);
  read_window_list(in, "pads", 0, &window, (int32_t *[]){window.before, window.after}, 2);
  return window;
}

static px_value convolve(const px_node_in *in) {
  px_attributes attributes = {.window = window_of(in)};
  attributes.window.n_groups = px_int_attribute(in, "group", 1);
  if (attributes.window.n_groups < 1 || attributes.window.n_groups > 1 << 20)
    return px_graph_fail(in->graph, "its number of groups is out of range");
  const px_value operands[] = {px_input_at(in, 0), px_input_at(in, 1), px_input_at(in, 2)};
  return px_graph_apply(in->graph, PX_OP_CONV, attributes, operands,
                        operands[2] == PX_NO_VALUE ? 2 : 3);
}

static px_value pool(const px_node_in *in) {
  px_attributes attributes = {.window = window_of(in)};
  if (!px_onnx_attribute_of(in->node, "kernel_shape"))
    return px_graph_fail(in->graph, "it has no kernel_shape");
  attributes.window.pool =
      px_int_attribute(in, "count_include_pad", 0) ? PX_POOL_PADDED_AVERAGE : in->function;
  /* A ReLU gives the same after a maximum as before it, and has less to do there. */
  const px_graph_node before = *px_graph_at(in->graph, px_input_at(in, 0));
  const int32_t none[PX_MAX_WINDOW_AXES] = {0};
  if (in->function == PX_POOL_MAX && !px_wants_output(in, 1) && before.op == PX_OP_UNARY &&
      before.attributes.unary == PX_RELU && !attributes.window.auto_pad &&
      memcmp(attributes.window.before, none, sizeof none) == 0 &&
      memcmp(attributes.window.after, none, sizeof none) == 0)
    return px_unary(in->graph, PX_RELU,
                    PX_APPLY_WITH(in->graph, PX_OP_POOL, attributes, before.inputs[0]));
  const px_value y = PX_APPLY_WITH(in->graph, PX_OP_POOL, attributes, px_input_at(in, 0));
  attributes.window.pool =
      px_int_attribute(in, "storage_order", 0) ? PX_POOL_COLUMN_MAJOR_INDICES : PX_POOL_INDICES;
  if (in->function == PX_POOL_MAX && px_wants_output(in, 1))
    in->outputs[1].value =
        PX_APPLY_WITH(in->graph, PX_OP_POOL_INDICES, attributes, px_input_at(in, 0));
  return y;
}

static px_value pool_all(const px_node_in *in) {
  const px_value x = px_input_at(in, 0), axes = px_axes_from(in->graph, x, 2);
  return in->function == PX_POOL_MAX ? px_reduce(in->graph, PX_MAXIMUM, x, axes)
                                     : px_mean(in->graph, x, axes);
}

static px_statistic *kept_statistic(const px_translator *translator, px_value value) {
  for (size_t i = 0; translator->purpose == PX_TO_TRAIN && i < translator->n_statistics; i++)
    if (translator->statistics[i].stored == value) return &translator->statistics[i];
  return NULL;
}

static px_value blended(const px_node_in *in, px_value old, px_value seen) {
  const float momentum = px_float_attribute(in, "momentum", 0.9F);
  const px_value step = px_subtract(in->graph, seen, old);
  return px_add(in->graph, old, px_multiply(in->graph, step, px_float(in->graph, 1 - momentum)));
}

/* Training keeps the unbiased variance, as PyTorch does. The node's own outputs follow ONNX. */
static px_value unbiased(px_graph *graph, px_value variance, px_value x) {
  const px_value all = px_count_of(graph, x), one = px_float(graph, 1),
                 count = px_unary(graph, PX_TO_FLOAT,
                                  px_divide(graph, all, px_size_along(graph, x, 1)));
  return px_multiply(
      graph, variance,
      px_divide(graph, count, px_binary(graph, PX_LARGER, px_subtract(graph, count, one), one)));
}

static px_value batch_normalise(const px_node_in *in) {
  enum { IN_MEAN = 3 };
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0), last = PX_LIST_OF(graph, 1);
  px_statistic *kept[] = {kept_statistic(in->translator, px_input_at(in, IN_MEAN)),
                          kept_statistic(in->translator, px_input_at(in, IN_MEAN + 1))};
  const bool in_training_mode = px_int_attribute(in, "training_mode", in->node->n_output > 1),
             by_batch =
                 in->translator->purpose == PX_TO_RUN ? in_training_mode : kept[0] && kept[1];
  if (!px_int_attribute(in, "spatial", 1))
    return px_graph_fail(graph, "spatial=0 is not supported");
  if (in->translator->purpose == PX_TO_TRAIN && in_training_mode && in->translator->depth)
    return px_graph_fail(graph, "its running statistics cannot be kept inside an If or a Loop");
  px_value columns[2],
      moments = by_batch ? PX_APPLY(graph, PX_OP_BATCH_STATISTICS, x) : PX_NO_VALUE;
  for (size_t i = 0; i < 2; i++) {
    const px_value old = px_input_at(in, IN_MEAN + i),
                   seen =
                       by_batch ? px_gather(graph, moments, px_integer(graph, (int64_t)i), 1) : old;
    columns[i] = px_unsqueeze(graph, old, last);
    if (px_wants_output(in, 1 + i)) in->outputs[1 + i].value = blended(in, old, seen);
    if (px_wants_output(in, 3 + i)) in->outputs[3 + i].value = seen;
    if (by_batch && kept[i] && !in->translator->depth)
      kept[i]->current = blended(in, kept[i]->current, i ? unbiased(graph, seen, x) : seen);
  }
  if (!by_batch) moments = px_concat(graph, columns, 2, 1);
  const px_attributes attributes = {
      .batch_norm = {px_float_attribute(in, "epsilon", 1e-5F), by_batch}};
  return PX_APPLY_WITH(graph, PX_OP_BATCH_NORM, attributes, x, moments, px_input_at(in, 1),
                       px_input_at(in, 2));
}

/* Whether `weight` has just the sizes that x has from `axis` on, for any batch. */
static bool spans_line(const px_graph *graph, px_value weight, px_value x, int64_t axis) {
  bool spans = px_graph_knows_shape(graph, x) && px_graph_knows_shape(graph, weight);
  for (size_t p = 0; spans && p < PX_PROBES; p++) {
    const px_shape *whole = &graph->nodes[x].probes[p], *line = &graph->nodes[weight].probes[p];
    spans =
        line->rank <= whole->rank && line->rank == (axis < 0 ? 0 : whole->rank) - (uint64_t)axis &&
        memcmp(line->dims, whole->dims + whole->rank - line->rank, line->rank * sizeof(int64_t)) ==
            0;
  }
  return spans;
}

/* A scale or a bias that has to broadcast is applied afterwards. */
static px_value layer_normalise(const px_node_in *in) {
  px_graph *graph = in->graph;
  const int64_t axis = px_int_attribute(in, "axis", -1);
  const px_attributes attributes = {.layer_norm = {axis, px_float_attribute(in, "epsilon", 1e-5F)}};
  const px_value x = px_input_at(in, 0), inputs[] = {x, px_input_at(in, 1), px_input_at(in, 2)};
  if (in->node->n_output > 1) {
    const px_value axes = px_axes_from(graph, x, axis),
                   mean = in->outputs[1].value = px_mean(graph, x, axes),
                   variance = px_mean(
                       graph, px_unary(graph, PX_SQUARE, px_subtract(graph, x, mean)), axes),
                   padded = px_add(graph, variance, px_float(graph, attributes.layer_norm.epsilon));
    in->outputs[2].value = px_binary(graph, PX_POW, padded, px_float(graph, -0.5F));
  }
  uint32_t n_fused = 1;
  while (n_fused < 3 && spans_line(graph, inputs[n_fused], x, axis)) n_fused++;
  px_value y = px_graph_apply(graph, PX_OP_LAYER_NORM, attributes, inputs, n_fused);
  if (n_fused < 2) y = px_multiply(graph, y, inputs[1]);
  return n_fused < 3 && inputs[2] != PX_NO_VALUE ? px_add(graph, y, inputs[2]) : y;
}

/* It joins the product just before it, unless another node reads that too. */
static px_value relu(const px_node_in *in) {
  const px_value x = px_input_at(in, 0);
  px_graph_node product = *px_graph_at(in->graph, x);
  if (product.op != PX_OP_MATMUL || x + 1 != in->graph->n_nodes ||
      px_onnx_count_readers(in->source, in->node->input[0]) > 1)
    return px_unary(in->graph, PX_RELU, x);
  product.attributes.matmul.relu = true;
  return px_graph_apply(in->graph, product.op, product.attributes, product.inputs,
                        product.n_inputs);
}

static px_value linked(const px_node_in *in, px_value result, bool over_classes) {
  px_translator *self = in->translator;
  if (self->depth) return result;
  if (!self->links) self->links = px_graph_take(in->graph, PX_MAX_ONNX_NODES, sizeof *self->links);
  if (self->links)
    self->links[self->n_links++] = (px_link){px_input_at(in, 0), result, over_classes};
  return result;
}

static px_value sigmoid(const px_node_in *in) {
  return linked(in, px_unary(in->graph, PX_SIGMOID, px_input_at(in, 0)), false);
}

/* Before opset 13 it is over all axes from `axis` on. */
static px_value softmax(const px_node_in *in) {
  px_graph *graph = in->graph;
  const bool old = in->translator->opset < 13;
  const int64_t axis = px_int_attribute(in, "axis", old ? 1 : -1),
                rank = px_graph_at(graph, px_input_at(in, 0))->shape.rank;
  const px_attributes attributes = {.softmax = {axis, .to_last_axis = old, .log = in->function}};
  const px_value y = PX_APPLY_WITH(graph, PX_OP_SOFTMAX, attributes, px_input_at(in, 0));
  return axis == 1 || (axis == -1 && rank <= 2) ? linked(in, y, true) : y;
}

static px_value dropped(const px_node_in *in, px_value x, px_value ratio) {
  double share = 0;
  if (!px_constant_number(in->graph, ratio, &share) || !(share >= 0 && share < 1))
    return px_graph_fail(in->graph, "for training, its ratio must be a constant from 0 to below 1");
  const px_attributes layer = {.dropout = {(float)share, in->translator->n_dropouts}};
  return share > 0 ? PX_APPLY_WITH(in->graph, PX_OP_DROPOUT, layer, x, in->translator->rng_seed)
                   : x;
}

static px_value dropout(const px_node_in *in) {
  px_graph *graph = in->graph;
  px_translator *self = in->translator;
  const px_value x = px_input_at(in, 0), mode = px_input_at(in, 2), zero = px_float(graph, 0),
                 ratio = px_input_at(in, 1) != PX_NO_VALUE
                             ? px_input_at(in, 1)
                             : px_float(graph, px_float_attribute(in, "ratio", 0.5F));
  double active = self->opset < 12 && !px_int_attribute(in, "is_test", 0);
  if (self->purpose == PX_TO_TRAIN && mode != PX_NO_VALUE &&
      !px_constant_number(graph, mode, &active))
    return px_graph_fail(graph, "for training, its training_mode must be a constant");
  const bool drops = self->purpose == PX_TO_TRAIN && active != 0;
  self->n_dropouts++;
  if (px_wants_output(in, 1)) {
    const px_value ones = px_full_like(graph, x, 1);
    in->outputs[1].value = px_binary(graph, PX_LESS, zero, drops ? dropped(in, ones, ratio) : ones);
  }
  if (self->purpose != PX_TO_RUN || mode == PX_NO_VALUE) return drops ? dropped(in, x, ratio) : x;
  return px_assert_zero(
      graph, x, px_multiply(graph, mode, px_binary(graph, PX_LESS, zero, ratio)),
      "Dropout in training mode is random, so it is not run; export the model in evaluation mode");
}

#define WINDOW "auto_pad,dilations,kernel_shape,pads,strides"

const px_operator px_layer_operators[] = {
    {"Gemm", gemm, 2, 3, "alpha,beta,broadcast,transA,transB", .note = "Floats."},
    {"MatMul", matmul, 2, 2, .note = "Floats."},
    {"Conv", convolve, 2, 3, WINDOW ",group", .note = "1 to 3 spatial axes, as for the pools."},
    {"MaxPool", pool, 1, 1, WINDOW ",ceil_mode,storage_order", PX_POOL_MAX, .gives = PX_ONNX_INT64},
    {"AveragePool", pool, 1, 1, WINDOW ",ceil_mode,count_include_pad", .function = PX_POOL_AVERAGE},
    {"GlobalMaxPool", pool_all, 1, 1, .function = PX_POOL_MAX},
    {"GlobalAveragePool", pool_all, 1, 1, .function = PX_POOL_AVERAGE},
    {"BatchNormalization", batch_normalise, 5, 5, "epsilon,is_test,momentum,spatial,training_mode",
     .note = "Not trained inside If or Loop."},
    {"LayerNormalization", layer_normalise, 2, 3, .attributes = "axis,epsilon,stash_type"},
    {"Relu", relu, 1, .most_inputs = 1},
    {"Sigmoid", sigmoid, 1, .most_inputs = 1},
    {"Softmax", softmax, 1, 1, .attributes = "axis"},
    {"LogSoftmax", softmax, 1, 1, "axis", .function = 1},
    {"Dropout", dropout, 1, 3, "is_test,ratio,seed", .gives = PX_ONNX_BOOL,
     .note = "`train` draws from `--seed`. `run` refuses training mode with a ratio above 0."},
    {0},
};
