/* Sums, products and extremes along axes. The order of a sum follows from the shapes alone. */
#include "worker/ops/lanes.h"
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"

#include <math.h>

#define FOLD(name, type, formula)                                                                  \
  static void name(const px_plane *plane) {                                                        \
    const int64_t step = plane->inner[0] != 0;                                                     \
    for (int64_t line = 0; line < plane->n_outer; line++)                                          \
      for (int64_t i = 0; i < plane->n_inner; i++) {                                               \
        const type a = PX_LINE(type, plane, 0, line)[i * step],                                    \
                   b = PX_LINE(type, plane, 1, line)[i];                                           \
        PX_LINE(type, plane, 0, line)[i * step] = (formula);                                       \
      }                                                                                            \
  }

FOLD(sum_in_order, float, a + b)
FOLD(product, float, a *b)
FOLD(maximum, float, a < b || isnan(b) ? b : a)
FOLD(minimum, float, a > b || isnan(b) ? b : a)
FOLD(sum_integer, uint64_t, a + b)
FOLD(product_integer, uint64_t, a *b)
FOLD(maximum_integer, int64_t, a < b ? b : a)
FOLD(minimum_integer, int64_t, a > b ? b : a)

static void sum(const px_plane *plane) {
  const int64_t count = plane->n_inner;
  for (int64_t line = 0; line < plane->n_outer; line++) {
    float *restrict out = PX_LINE(float, plane, 0, line);
    const float *restrict in = PX_LINE(float, plane, 1, line);
    if (plane->inner[0])
      for (int64_t i = 0; i < count; i++) out[i] += in[i];
    else
      *out += (float)px_sum_of(in, count);
  }
}

static const struct {
  px_plane_work *of_floats, *of_integers;
  float first_float;
  int64_t first_integer;
} reductions[PX_REDUCTIONS] = {
    [PX_SUM] = {sum, sum_integer, 0, 0},
    [PX_PRODUCT] = {product, product_integer, 1, 1},
    [PX_MAXIMUM] = {maximum, maximum_integer, -INFINITY, INT64_MIN},
    [PX_MINIMUM] = {minimum, minimum_integer, INFINITY, INT64_MAX},
};

/* x, axes -> x with those axes at size 1. With `to_shape`, input 1 is instead a shape that
 * broadcasts to that of x. */
static px_shape reduce_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  uint32_t axes = 0;
  if (px_attributes_of(args)->reduce.to_shape) {
    const px_shape wanted = px_listed_shape(args, args->in[1], shape.dtype);
    for (uint32_t back = 1; back <= shape.rank; back++)
      axes |= (uint32_t)(back > wanted.rank || wanted.dims[wanted.rank - back] == 1)
              << (shape.rank - back);
  } else if (!px_find_axes(args, args->in[1], shape.rank, &axes)) {
    return shape;
  }
  for (uint32_t i = 0; i < shape.rank; i++)
    if (axes >> i & 1) shape.dims[i] = 1;
  return shape;
}

static px_status run_reduce(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_reduction function = px_attributes_of(args)->reduce.function;
  const px_tensor *x = args->in[0], *out = args->out;
  const int64_t first = begin * px_width(out), stop = end * px_width(out);
  const bool floats = out->shape.dtype == PX_F32;
  for (int64_t i = first; floats && i < stop; i++)
    ((float *)out->data)[i] = reductions[function].first_float;
  for (int64_t i = first; !floats && i < stop; i++)
    ((int64_t *)out->data)[i] = reductions[function].first_integer;
  px_plane_work *work = floats ? reductions[function].of_floats : reductions[function].of_integers;
  /* A matrix's rows are added in order, even if it has a single column. */
  if (work == sum && x->shape.rank == 2 && px_width(x) == 1) work = sum_in_order;
  px_sweep sweep = {.over = x->shape};
  px_sweep_add(&sweep, out);
  px_sweep_add(&sweep, x);
  px_sweep_run(&sweep, begin, px_rows(out) == 1 ? px_rows(x) : end, work);
  return PX_OK;
}

/* The product of the other items, without dividing by a zero. */
static px_value product_back(px_graph *graph, px_value x, px_value axes, px_value dy) {
  const px_value zero = px_float(graph, 0), one = px_float(graph, 1),
                 is_zero = px_binary(graph, PX_EQUAL, x, zero),
                 safe = px_where(graph, is_zero, one, x),
                 others = px_divide(graph, px_reduce(graph, PX_PRODUCT, safe, axes), safe),
                 other_zeros = px_subtract(graph, px_reduce(graph, PX_SUM, is_zero, axes), is_zero);
  return px_multiply(graph, dy, px_where(graph, other_zeros, zero, others));
}

/* Items that tie share it. */
static px_value extreme_back(px_graph *graph, px_value x, px_value axes, px_value y, px_value dy) {
  const px_value won = px_unary(graph, PX_TO_FLOAT, px_binary(graph, PX_EQUAL, x, y));
  return px_multiply(graph, won, px_divide(graph, dy, px_reduce(graph, PX_SUM, won, axes)));
}

static px_value reduce_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0], axes = op->in[1];
  switch (op->attributes.reduce.function) {
  case PX_SUM: return px_expand(graph, op->dy, px_shape_of(graph, x));
  case PX_PRODUCT: return product_back(graph, x, axes, op->dy);
  default: return extreme_back(graph, x, axes, op->y, op->dy);
  }
}

static const char *reduce_onnx(px_writer *to, const px_written_op *op) {
  const px_attributes *given = &op->node->attributes;
  return given->reduce.function == PX_SUM && !given->reduce.to_shape
             ? px_write_node(to, "ReduceSum", op->in, 2)
             : NULL;
}

PX_DEFINE_SIMD_OP(PX_OP_REDUCE, "reduce", reduce_shape, px_reading_tile, run_reduce,
                  .gradient = reduce_gradient, .onnx = reduce_onnx, .integers = 1 << 1,
                  .sizing = 1 << 1);
