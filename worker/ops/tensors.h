/* Operators on tensors of any shape, which imported models and gradients are made of.
 *
 * Items are f32 or i64; a truth value is an i64 that is 0 or 1. Shapes, axes and bounds are i64
 * tensors, so they may be known only at run time. Negative axes and indices count from the end, and
 * operands broadcast as in NumPy. */
#pragma once

#include "worker/ops/ops.h"

typedef enum {
  PX_NEGATE,
  PX_ABS,
  PX_SIGN,
  PX_SQUARE,
  PX_RELU, /* these also take integers */
  PX_SIGMOID,
  PX_TANH,
  PX_EXP,
  PX_EXPM1,
  PX_LOG,
  PX_SQRT,
  PX_NORM_ROOT, /* a square root whose gradient at 0 is 0 */
  PX_ERF,
  PX_SOFTPLUS,
  PX_SIN,
  PX_COS,
  PX_FLOOR,
  PX_CEIL,
  PX_TO_FLOAT,
  PX_TO_INTEGER,
  PX_WRAP_32,
  PX_MAPPINGS
} px_mapping;

typedef enum {
  PX_PLUS,
  PX_MINUS,
  PX_TIMES,
  PX_OVER,
  PX_POWER,
  PX_LARGER,
  PX_SMALLER,
  PX_REMAINDER, /* with the dividend's sign */
  PX_MODULO,    /* with the divisor's; for integers */
  PX_IF_POSITIVE,
  PX_SIGMOID_BACK,
  PX_TANH_BACK,
  PX_TWICE_TIMES, /* for gradients */
  PX_BELOW,
  PX_AT_MOST,
  PX_EQUALS, /* these give truth values */
  PX_PAIRINGS
} px_pairing;

typedef enum { PX_SUM, PX_PRODUCT, PX_MAXIMUM, PX_MINIMUM, PX_REDUCTIONS } px_reduction;
typedef enum { PX_FILL, PX_EDGE, PX_REFLECT, PX_WRAP } px_border;
typedef enum {
  PX_POOL_MAX,
  PX_POOL_AVERAGE,
  PX_POOL_PADDED_AVERAGE,
  PX_POOL_WHERE,
  PX_POOL_WHERE_BY_COLUMN
} px_pool_kind;

/* tensors.c */
px_value px_integer(px_graph *graph, int64_t value);
px_value px_integers(px_graph *graph, const int64_t *values, size_t count);
#define PX_LIST_OF(graph, ...)                                                                     \
  px_integers(graph, (const int64_t[]){__VA_ARGS__},                                               \
              sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
px_value px_real(px_graph *graph, float value);
px_value px_number_like(px_graph *graph, px_value like, int64_t value);
px_value px_zeros_like(px_graph *graph, px_value like);
px_value px_map(px_graph *graph, px_mapping function, px_value x);
px_value px_zip(px_graph *graph, px_pairing function, px_value a, px_value b);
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

static inline px_value px_add(px_graph *graph, px_value a, px_value b) {
  return px_zip(graph, PX_PLUS, a, b);
}
static inline px_value px_subtract(px_graph *graph, px_value a, px_value b) {
  return px_zip(graph, PX_MINUS, a, b);
}
static inline px_value px_multiply(px_graph *graph, px_value a, px_value b) {
  return px_zip(graph, PX_TIMES, a, b);
}
static inline px_value px_divide(px_graph *graph, px_value a, px_value b) {
  return px_zip(graph, PX_OVER, a, b);
}

/* choose.c */
px_value px_where(px_graph *graph, px_value condition, px_value a, px_value b);
/* The place of the first largest item along an axis, which is kept; or of the smallest, or last. */
px_value px_place_of_extreme(px_graph *graph, px_value x, int64_t axis, bool smallest, bool last);

/* views.c */
px_value px_shape_of(px_graph *graph, px_value x);
px_value px_range(px_graph *graph, px_value start, px_value limit, px_value step);
/* One size may be -1. With `zero_keeps`, a 0 stands for the old size of that axis. */
px_value px_reshape(px_graph *graph, px_value x, px_value shape, bool zero_keeps);
px_value px_flatten(px_graph *graph, px_value x, int64_t axis);  /* to a matrix, split there */
px_value px_squeeze(px_graph *graph, px_value x, px_value axes); /* PX_NO_VALUE: all of size 1 */
px_value px_unsqueeze(px_graph *graph, px_value x, px_value axes);
/* Says that x has the shape of `like`, or that the plan must not rely on its shape. */
px_value px_shaped_like(px_graph *graph, px_value x, px_value like);
px_value px_forget_shape(px_graph *graph, px_value x);
/* Gives x, and passes no gradient back to it. */
extern const px_op px_op_detach;
px_value px_detach(px_graph *graph, px_value x);
/* Gives x, but fails the step with `why` if the integer `trouble` is not 0. */
px_value px_unless(px_graph *graph, px_value x, px_value trouble, const char *why);

/* moves.c */
extern const px_op px_op_expand;
px_value px_expand(px_graph *graph, px_value x, px_value shape);
px_value px_transpose(px_graph *graph, px_value x, px_value order);
px_value px_slice(px_graph *graph, px_value x, px_value starts, px_value ends, px_value axes,
                  px_value steps);
px_value px_concat(px_graph *graph, const px_value *parts, uint32_t count, int64_t axis);

/* pad.c: `pads` lists the items to add before each of `axes`, and then those after. */
px_value px_pad(px_graph *graph, px_value x, px_value pads, px_value axes, px_border border,
                px_value filler);

/* matmul.c: of the last two axes, each perhaps transposed. `bias` is a row or PX_NO_VALUE. */
extern const px_op px_op_matmul;
px_value px_matmul(px_graph *graph, px_value a, px_value b, bool flip_a, bool flip_b,
                   px_value bias);
