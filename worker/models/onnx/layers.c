/* The ONNX operators that are layers of a net. */
#include "worker/models/onnx/operators.h"

#include <string.h>

static px_value scaled(const px_step_in *in, px_value x, const char *name) {
  const float factor = px_real_setting(in, name, 1);
  return factor == 1 ? x : px_multiply(in->graph, x, px_real(in->graph, factor));
}

static px_value gemm(const px_step_in *in) {
  px_graph *graph = in->graph;
  const px_value a = px_given(in, 0), b = px_given(in, 1),
                 c = px_given(in, 2) == PX_NO_VALUE ? PX_NO_VALUE
                                                    : scaled(in, px_given(in, 2), "beta");
  const bool flip_a = px_setting(in, "transA", 0), flip_b = px_setting(in, "transB", 0);
  const px_shape weight = px_graph_at(graph, b)->shape, bias = px_graph_at(graph, c)->shape;
  if (px_real_setting(in, "alpha", 1) == 1 && weight.rank == 2 && bias.rank == 1 &&
      bias.dims[0] == weight.dims[!flip_b] &&
      px_graph_at(graph, c)->probes[0].dims[0] == bias.dims[0])
    return px_matmul(graph, a, b, flip_a, flip_b, c);
  const px_value product = scaled(in, px_matmul(graph, a, b, flip_a, flip_b, PX_NO_VALUE), "alpha");
  return c == PX_NO_VALUE ? product : px_add(graph, product, c);
}

/* A vector is a row on the left and a column on the right. */
static px_value matmul(const px_step_in *in) {
  px_graph *graph = in->graph;
  px_value sides[2];
  int64_t added[2];
  size_t n_added = 0;
  for (int64_t i = 0; i < 2; i++) {
    sides[i] = px_given(in, (size_t)i);
    if (px_graph_at(graph, sides[i])->shape.rank != 1) continue;
    sides[i] = px_unsqueeze(graph, sides[i], PX_LIST_OF(graph, i));
    added[n_added++] = i - 2;
  }
  const px_value product = px_matmul(graph, sides[0], sides[1], false, false, PX_NO_VALUE);
  return n_added ? px_squeeze(graph, product, px_integers(graph, added, n_added)) : product;
}

static void read_patch_list(const px_step_in *in, const char *name, int32_t least, px_patch *patch,
                            int32_t *const *lists, size_t n_lists) {
  const px_onnx_attribute *given = px_onnx_attribute_of(in->node, name);
  for (size_t i = 0; i < n_lists * PX_MAX_PATCH_AXES; i++)
    lists[i / PX_MAX_PATCH_AXES][i % PX_MAX_PATCH_AXES] = least;
  if (!given || !given->n_ints) return;
  const size_t count = given->n_ints / n_lists;
  bool valid = count * n_lists == given->n_ints && count <= PX_MAX_PATCH_AXES &&
               (!patch->n_axes || patch->n_axes == count);
  for (size_t i = 0; valid && i < given->n_ints; i++)
    if ((valid = given->ints[i] >= least && given->ints[i] <= 1 << 20))
      lists[i / count][PX_MAX_PATCH_AXES - count + i % count] = (int32_t)given->ints[i];
  patch->n_axes = (uint32_t)count;
  if (!valid)
    px_graph_fail(in->graph, "its %s are out of range, or not for the same 1 to 3 axes as the rest",
                  name);
}

static px_attributes patch_of(const px_step_in *in) {
  static const char *const paddings[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
  const uint32_t padding = px_chosen_setting(in, "auto_pad", paddings);
  px_patch patch = {.padding = padding > PX_PAD_SAME_LOWER ? PX_PAD_AS_GIVEN : padding,
                    .rounds_up = px_setting(in, "ceil_mode", 0) && !padding};
  read_patch_list(in, "kernel_shape", 1, &patch, (int32_t *[]){patch.sizes}, 1);
  read_patch_list(in, "strides", 1, &patch, (int32_t *[]){patch.strides}, 1);
  read_patch_list(in, "dilations", 1, &patch, (int32_t *[]){patch.dilations}, 1);
  read_patch_list(in, "pads", 0, &patch, (int32_t *[]){patch.before, patch.after}, 2);
  return (px_attributes){.patch = patch, .function = in->function};
}

static px_value convolve(const px_step_in *in) {
  px_attributes attributes = patch_of(in);
  attributes.count = px_setting(in, "group", 1);
  if (attributes.count < 1 || attributes.count > 1 << 20)
    return px_graph_fail(in->graph, "its number of groups is out of range");
  const px_value operands[] = {px_given(in, 0), px_given(in, 1), px_given(in, 2)};
  return px_graph_apply(in->graph, PX_SIMD_PICK(px_op_convolve), attributes, operands,
                        operands[2] == PX_NO_VALUE ? 2 : 3);
}

static px_value pool(const px_step_in *in) {
  px_attributes attributes = patch_of(in);
  if (!px_onnx_attribute_of(in->node, "kernel_shape"))
    return px_graph_fail(in->graph, "it has no kernel_shape");
  if (px_setting(in, "count_include_pad", 0)) attributes.function = PX_POOL_PADDED_AVERAGE;
  /* A ReLU gives the same after a maximum as before it, and has less to do there. */
  const px_graph_node before = *px_graph_at(in->graph, px_given(in, 0));
  const int32_t none[PX_MAX_PATCH_AXES] = {0};
  if (in->function == PX_POOL_MAX && !px_wanted(in, 1) && before.op == PX_SIMD_PICK(px_op_map) &&
      before.attributes.function == PX_RELU && !attributes.patch.padding &&
      memcmp(attributes.patch.before, none, sizeof none) == 0 &&
      memcmp(attributes.patch.after, none, sizeof none) == 0)
    return px_map(in->graph, PX_RELU, PX_APPLY_WITH(in->graph, pool, attributes, before.inputs[0]));
  const px_value y = PX_APPLY_WITH(in->graph, pool, attributes, px_given(in, 0));
  attributes.function =
      px_setting(in, "storage_order", 0) ? PX_POOL_WHERE_BY_COLUMN : PX_POOL_WHERE;
  if (in->function == PX_POOL_MAX && px_wanted(in, 1))
    in->outputs[1].value = PX_APPLY_WITH(in->graph, pool_places, attributes, px_given(in, 0));
  return y;
}

static px_value pool_all(const px_step_in *in) {
  const px_value x = px_given(in, 0), axes = px_axes_from(in->graph, x, 2);
  return in->function == PX_POOL_MAX ? px_reduce(in->graph, PX_MAXIMUM, x, axes)
                                     : px_mean(in->graph, x, axes);
}

static px_statistic *kept_statistic(const px_translator *translator, px_value value) {
  for (size_t i = 0; translator->purpose == PX_TO_TRAIN && i < translator->n_statistics; i++)
    if (translator->statistics[i].stored == value) return &translator->statistics[i];
  return NULL;
}

static px_value blended(const px_step_in *in, px_value old, px_value seen) {
  const float momentum = px_real_setting(in, "momentum", 0.9F);
  const px_value step = px_subtract(in->graph, seen, old);
  return px_add(in->graph, old, px_multiply(in->graph, step, px_real(in->graph, 1 - momentum)));
}

/* Training keeps the unbiased variance, as PyTorch does. The node's own outputs follow ONNX. */
static px_value unbiased(px_graph *graph, px_value variance, px_value x) {
  const px_value all = px_count_of(graph, x), one = px_real(graph, 1),
                 count =
                     px_map(graph, PX_TO_FLOAT, px_divide(graph, all, px_size_along(graph, x, 1)));
  return px_multiply(
      graph, variance,
      px_divide(graph, count, px_zip(graph, PX_LARGER, px_subtract(graph, count, one), one)));
}

static px_value batch_normalise(const px_step_in *in) {
  enum { IN_MEAN = 3 };
  px_graph *graph = in->graph;
  const px_value x = px_given(in, 0), last = PX_LIST_OF(graph, 1);
  px_statistic *kept[] = {kept_statistic(in->translator, px_given(in, IN_MEAN)),
                          kept_statistic(in->translator, px_given(in, IN_MEAN + 1))};
  const bool in_training_mode = px_setting(in, "training_mode", in->node->n_output > 1),
             by_batch =
                 in->translator->purpose == PX_TO_RUN ? in_training_mode : kept[0] && kept[1];
  if (!px_setting(in, "spatial", 1)) return px_graph_fail(graph, "spatial=0 is not supported");
  if (in->translator->purpose == PX_TO_TRAIN && in_training_mode && in->translator->depth)
    return px_graph_fail(graph, "its running statistics cannot be kept inside an If or a Loop");
  px_value columns[2], moments = by_batch ? PX_APPLY(graph, channel_moments, x) : PX_NO_VALUE;
  for (size_t i = 0; i < 2; i++) {
    const px_value old = px_given(in, IN_MEAN + i),
                   seen =
                       by_batch ? px_gather(graph, moments, px_integer(graph, (int64_t)i), 1) : old;
    columns[i] = px_unsqueeze(graph, old, last);
    if (px_wanted(in, 1 + i)) in->outputs[1 + i].value = blended(in, old, seen);
    if (px_wanted(in, 3 + i)) in->outputs[3 + i].value = seen;
    if (by_batch && kept[i] && !in->translator->depth)
      kept[i]->current = blended(in, kept[i]->current, i ? unbiased(graph, seen, x) : seen);
  }
  if (!by_batch) moments = px_concat(graph, columns, 2, 1);
  const px_attributes attributes = {.amount = px_real_setting(in, "epsilon", 1e-5F),
                                    .flag = by_batch};
  return PX_APPLY_WITH(graph, normalise, attributes, x, moments, px_given(in, 1), px_given(in, 2));
}

static px_value layer_normalise(const px_step_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_given(in, 0), axes = px_axes_from(graph, x, px_setting(in, "axis", -1)),
                 mean = px_mean(graph, x, axes), centred = px_subtract(graph, x, mean),
                 variance = px_mean(graph, px_map(graph, PX_SQUARE, centred), axes),
                 deviation = px_map(graph, PX_SQRT,
                                    px_add(graph, variance,
                                           px_real(graph, px_real_setting(in, "epsilon", 1e-5F)))),
                 sharpness = px_divide(graph, px_real(graph, 1), deviation),
                 y = px_multiply(graph, px_multiply(graph, centred, sharpness), px_given(in, 1));
  if (px_wanted(in, 1)) in->outputs[1].value = mean;
  if (px_wanted(in, 2)) in->outputs[2].value = sharpness;
  return px_given(in, 2) == PX_NO_VALUE ? y : px_add(graph, y, px_given(in, 2));
}

static px_value linked(const px_step_in *in, px_value result, bool over_classes) {
  px_translator *self = in->translator;
  if (self->depth) return result;
  if (!self->links) self->links = px_graph_take(in->graph, PX_MAX_ONNX_NODES, sizeof *self->links);
  if (self->links) self->links[self->n_links++] = (px_link){px_given(in, 0), result, over_classes};
  return result;
}

static px_value sigmoid(const px_step_in *in) {
  return linked(in, px_map(in->graph, PX_SIGMOID, px_given(in, 0)), false);
}

/* Before opset 13 it is over all axes from `axis` on. */
static px_value softmax(const px_step_in *in) {
  px_graph *graph = in->graph;
  const bool old = in->translator->opset < 13;
  const int64_t axis = px_setting(in, "axis", old ? 1 : -1),
                rank = px_graph_at(graph, px_given(in, 0))->shape.rank;
  const px_value x = px_given(in, 0),
                 axes = old ? px_axes_from(graph, x, axis) : PX_LIST_OF(graph, axis),
                 highest = px_reduce(graph, PX_MAXIMUM, x, axes);
  if (highest != PX_NO_VALUE && highest != x)
    graph->nodes[highest].requires_grad = false; /* the shift changes nothing */
  const px_value shifted = px_subtract(graph, x, highest), powers = px_map(graph, PX_EXP, shifted),
                 total = px_reduce(graph, PX_SUM, powers, axes),
                 y = in->function ? px_subtract(graph, shifted, px_map(graph, PX_LOG, total))
                                  : px_divide(graph, powers, total);
  return axis == 1 || (axis == -1 && rank <= 2) ? linked(in, y, true) : y;
}

static px_value dropped(const px_step_in *in, px_value x, px_value ratio) {
  double share = 0;
  if (!px_constant_number(in->graph, ratio, &share) || !(share >= 0 && share < 1))
    return px_graph_fail(in->graph, "for training, its ratio must be a constant from 0 to below 1");
  const px_attributes layer = {.first = in->translator->n_dropouts, .amount = (float)share};
  return share > 0 ? PX_APPLY_WITH(in->graph, dropout, layer, x, in->translator->rng_seed) : x;
}

static px_value dropout(const px_step_in *in) {
  px_graph *graph = in->graph;
  px_translator *self = in->translator;
  const px_value x = px_given(in, 0), mode = px_given(in, 2), zero = px_real(graph, 0),
                 ratio = px_given(in, 1) != PX_NO_VALUE
                             ? px_given(in, 1)
                             : px_real(graph, px_real_setting(in, "ratio", 0.5F));
  double active = self->opset < 12 && !px_setting(in, "is_test", 0);
  if (self->purpose == PX_TO_TRAIN && mode != PX_NO_VALUE &&
      !px_constant_number(graph, mode, &active))
    return px_graph_fail(graph, "for training, its training_mode must be a constant");
  const bool drops = self->purpose == PX_TO_TRAIN && active != 0;
  self->n_dropouts++;
  if (px_wanted(in, 1)) {
    const px_value ones = px_expand(graph, px_real(graph, 1), px_shape_of(graph, x));
    in->outputs[1].value = px_zip(graph, PX_BELOW, zero, drops ? dropped(in, ones, ratio) : ones);
  }
  if (self->purpose != PX_TO_RUN || mode == PX_NO_VALUE) return drops ? dropped(in, x, ratio) : x;
  return px_unless(
      graph, x, px_multiply(graph, mode, px_zip(graph, PX_BELOW, zero, ratio)),
      "Dropout in training mode is random, so it is not run; export the model in evaluation mode");
}

#define PATCH "auto_pad,dilations,kernel_shape,pads,strides"

const px_operator px_layer_operators[] = {
    {"Gemm", gemm, 2, 3, "alpha,beta,broadcast,transA,transB", .note = "Floats."},
    {"MatMul", matmul, 2, 2, .note = "Floats."},
    {"Conv", convolve, 2, 3, PATCH ",group", .note = "1 to 3 spatial axes, as for the pools."},
    {"MaxPool", pool, 1, 1, PATCH ",ceil_mode,storage_order", PX_POOL_MAX, .gives = PX_ONNX_INT64},
    {"AveragePool", pool, 1, 1, PATCH ",ceil_mode,count_include_pad", .function = PX_POOL_AVERAGE},
    {"GlobalMaxPool", pool_all, 1, 1, .function = PX_POOL_MAX},
    {"GlobalAveragePool", pool_all, 1, 1, .function = PX_POOL_AVERAGE},
    {"BatchNormalization", batch_normalise, 5, 5, "epsilon,is_test,momentum,spatial,training_mode",
     .note = "Not trained inside If or Loop."},
    {"LayerNormalization", layer_normalise, 2, 3, .attributes = "axis,epsilon,stash_type"},
    {"Sigmoid", sigmoid, 1, .most_inputs = 1},
    {"Softmax", softmax, 1, 1, .attributes = "axis"},
    {"LogSoftmax", softmax, 1, 1, "axis", .function = 1},
    {"Dropout", dropout, 1, 3, "is_test,ratio,seed", .gives = PX_ONNX_BOOL,
     .note = "`train` draws from `--seed`. `run` refuses training mode with a ratio above 0."},
    {0},
};
