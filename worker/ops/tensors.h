/* Functions that add operators to a graph, as those of torch do to a trace.
 *
 * Items are f32 or i64; a truth value is an i64 that is 0 or 1. Shapes, axes and bounds are i64
 * tensors, so they may be known only at run time. Negative axes and indices count from the end, and
 * operands broadcast as in NumPy. */
#pragma once

#include "worker/ops/ops.h"

/* tensors.c */
px_value px_integer(px_graph *graph, int64_t value);
px_value px_integers(px_graph *graph, const int64_t *values, size_t count);
#define PX_LIST_OF(graph, ...)                                                                     \
  px_integers(graph, (const int64_t[]){__VA_ARGS__},                                               \
              sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
px_value px_float(px_graph *graph, float value);
/* The one item of a constant, or false. */
bool px_constant_number(const px_graph *graph, px_value value, double *number);
px_value px_number_like(px_graph *graph, px_value like, int64_t value);
px_value px_full_like(px_graph *graph, px_value like, int64_t value);
px_value px_unary(px_graph *graph, px_unary_function function, px_value x);
px_value px_binary(px_graph *graph, px_binary_function function, px_value a, px_value b);
px_value px_as_type_of(px_graph *graph, px_value x, px_value like);
px_value px_size_along(px_graph *graph, px_value x, int64_t axis); /* a list of one */
px_value px_count_of(px_graph *graph, px_value x);
px_value px_rank_of(px_graph *graph, px_value x);
px_value px_axes_from(px_graph *graph, px_value x, int64_t first);
px_value px_cut(px_graph *graph, px_value x, px_value start, px_value end, int64_t axis);
px_value px_reduce(px_graph *graph, px_reduction function, px_value x,
                   px_value axes); /* keeps the axes */
px_value px_mean(px_graph *graph, px_value x, px_value axes);
px_value px_sum_like(px_graph *graph, px_value x, px_value like); /* undoes a broadcast */
px_value px_gather(px_graph *graph, px_value x, px_value indices, int64_t axis);
/* Of the last two axes, each operand perhaps transposed. `bias` is a row or PX_NO_VALUE. */
px_value px_matmul(px_graph *graph, px_value a, px_value b, bool transpose_a, bool transpose_b,
                   px_value bias);

static inline px_value px_add(px_graph *graph, px_value a, px_value b) {
  return px_binary(graph, PX_ADD, a, b);
}
static inline px_value px_subtract(px_graph *graph, px_value a, px_value b) {
  return px_binary(graph, PX_SUB, a, b);
}
static inline px_value px_multiply(px_graph *graph, px_value a, px_value b) {
  return px_binary(graph, PX_MUL, a, b);
}
static inline px_value px_divide(px_graph *graph, px_value a, px_value b) {
  return px_binary(graph, PX_DIV, a, b);
}

/* choose.c */
px_value px_where(px_graph *graph, px_value condition, px_value a, px_value b);

/* views.c */
px_value px_shape_of(px_graph *graph, px_value x);
px_value px_range(px_graph *graph, px_value start, px_value limit, px_value step);
/* One size may be -1. With `zero_keeps`, a 0 stands for the old size of that axis. */
px_value px_reshape(px_graph *graph, px_value x, px_value shape, bool zero_keeps);
px_value px_flatten(px_graph *graph, px_value x, int64_t axis);  /* to a matrix, split there */
px_value px_squeeze(px_graph *graph, px_value x, px_value axes); /* PX_NO_VALUE: all of size 1 */
px_value px_unsqueeze(px_graph *graph, px_value x, px_value axes);
/* Tells shape inference that x has the shape of `like`, or that its shape is unknown. */
px_value px_shaped_like(px_graph *graph, px_value x, px_value like);
px_value px_forget_shape(px_graph *graph, px_value x);
/* Gives x, and passes no gradient back to it. */
px_value px_detach(px_graph *graph, px_value x);
/* Gives x, but fails the step with `why` if the integer `trouble` is not 0. */
px_value px_assert_zero(px_graph *graph, px_value x, px_value trouble, const char *why);

/* moves.c */
px_value px_expand(px_graph *graph, px_value x, px_value shape);
px_value px_slice(px_graph *graph, px_value x, px_value starts, px_value ends, px_value axes,
                  px_value steps);
px_value px_concat(px_graph *graph, const px_value *parts, uint32_t count, int64_t axis);

/* pad.c: `pads` lists the items to add before each of `axes`, and then those after. */
px_value px_pad(px_graph *graph, px_value x, px_value pads, px_value axes, px_pad_mode mode,
                px_value filler);

/* x[start:end] along `axis`. */
px_value px_part_along(px_graph *graph, px_value x, int64_t start, int64_t end, int64_t axis);
