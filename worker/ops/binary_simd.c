/* Elementwise functions of two tensors, with broadcasting. Integers wrap around. */
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"

#include <math.h>

#define ZIP_LINE(in_type, out_type, formula, a_at, b_at)                                           \
  for (int64_t i = 0; i < count; i++) {                                                            \
    const in_type a = as[a_at], b = bs[b_at];                                                      \
    out[i] = (out_type)(formula);                                                                  \
  }

#define ZIP_PLANE(name, in_type, out_type, line_work)                                              \
  static void name(const px_plane *plane) {                                                        \
    const int64_t count = plane->n_inner, a_moves = plane->inner[1] != 0,                          \
                  b_moves = plane->inner[2] != 0;                                                  \
    for (int64_t line = 0; line < plane->n_outer; line++) {                                        \
      __typeof__(out_type) *restrict out = PX_LINE(out_type, plane, 0, line);                      \
      const in_type *as = PX_LINE(in_type, plane, 1, line),                                        \
                    *bs = PX_LINE(in_type, plane, 2, line);                                        \
      line_work                                                                                    \
    }                                                                                              \
  }

#define ZIP(name, in_type, out_type, formula)                                                      \
  ZIP_PLANE(name, in_type, out_type, ZIP_LINE(in_type, out_type, formula, i *a_moves, i *b_moves))

/* With a loop for each way to broadcast, so that all are vectorised. */
#define FAST_ZIP(name, formula)                                                                    \
  ZIP_PLANE(name, float, float,                                                                    \
            if (a_moves && b_moves) ZIP_LINE(float, float, formula, i, i) else if (a_moves)        \
                ZIP_LINE(float, float, formula, i, 0) else ZIP_LINE(float, float, formula, 0, i))

static uint64_t raise_integer(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1, factor = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, factor *= factor)
    if (bits & 1) result *= factor;
  return result;
}

static int64_t remainder_of(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

static int64_t modulo_of(int64_t a, int64_t b) {
  const int64_t left = remainder_of(a, b);
  return left && (left < 0) != (b < 0) ? left + b : left;
}

FAST_ZIP(add, a + b)
FAST_ZIP(subtract, a - b)
FAST_ZIP(multiply, a *b)
FAST_ZIP(divide, a / b)
FAST_ZIP(if_positive, b > 0 ? a : 0)
FAST_ZIP(square_back, 2 * a * b)
ZIP(larger, float, float, a < b || isnan(b) ? b : a)
ZIP(smaller, float, float, a > b || isnan(b) ? b : a)
ZIP(sigmoid_back, float, float, a *b *(1 - b))
ZIP(tanh_back, float, float, a *(1 - b * b))
ZIP(power, float, float, powf(a, b))
ZIP(float_remainder, float, float, fmodf(a, b))
ZIP(less, float, int64_t, a < b)
ZIP(less_equal, float, int64_t, a <= b)
ZIP(equals, float, int64_t, a == b)
ZIP(add_integer, uint64_t, uint64_t, a + b)
ZIP(sub_integer, uint64_t, uint64_t, a - b)
ZIP(mul_integer, uint64_t, uint64_t, a *b)
ZIP(div_integer, int64_t, uint64_t, b == -1 ? -(uint64_t)a : (uint64_t)(a / b))
ZIP(power_integer, int64_t, uint64_t, raise_integer(a, b))
ZIP(larger_integer, int64_t, int64_t, a < b ? b : a)
ZIP(smaller_integer, int64_t, int64_t, a > b ? b : a)
ZIP(remainder_integer, int64_t, int64_t, remainder_of(a, b))
ZIP(modulo_integer, int64_t, int64_t, modulo_of(a, b))
ZIP(less_integer, int64_t, int64_t, a < b)
ZIP(less_equal_integer, int64_t, int64_t, a <= b)
ZIP(equals_integer, int64_t, int64_t, a == b)

/* For floats, and for integers. */
static px_plane_work *const functions[PX_BINARY_FUNCTIONS][2] = {
    [PX_ADD] = {add, add_integer},
    [PX_SUB] = {subtract, sub_integer},
    [PX_MUL] = {multiply, mul_integer},
    [PX_DIV] = {divide, div_integer},
    [PX_POW] = {power, power_integer},
    [PX_LARGER] = {larger, larger_integer},
    [PX_SMALLER] = {smaller, smaller_integer},
    [PX_REMAINDER] = {float_remainder, remainder_integer},
    [PX_MODULO] = {NULL, modulo_integer},
    [PX_IF_POSITIVE] = {if_positive},
    [PX_SIGMOID_BACK] = {sigmoid_back},
    [PX_TANH_BACK] = {tanh_back},
    [PX_SQUARE_BACK] = {square_back},
    [PX_LESS] = {less, less_integer},
    [PX_LESS_EQUAL] = {less_equal, less_equal_integer},
    [PX_EQUAL] = {equals, equals_integer},
};

static px_shape binary_shape(const px_kernel_args *args) {
  const px_binary_function function = px_attributes_of(args)->binary;
  const px_tensor *b = args->in[1];
  px_shape shape = args->in[0]->shape;
  if (!px_broadcast(&shape, &b->shape)) return px_mismatch(args, 0, 1);
  if (b->shape.dtype != PX_F32 &&
      (function == PX_DIV || function == PX_REMAINDER || function == PX_MODULO))
    for (int64_t i = 0, count = b->data ? px_items(b) : 0; i < count; i++)
      if (!px_integers_of(b)[i]) return px_shape_error(args, "an integer is divided by zero");
  if (function >= PX_LESS) shape.dtype = PX_I64;
  return shape;
}

static px_status run_binary(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = {.over = args->out->shape};
  px_sweep_add(&sweep, args->out);
  px_sweep_add(&sweep, args->in[0]);
  px_sweep_add(&sweep, args->in[1]);
  px_sweep_run(&sweep, begin, end,
               functions[px_attributes_of(args)->binary][args->in[0]->shape.dtype != PX_F32]);
  return PX_OK;
}

/* The gradients of y = f(a, b), in the shape of y. Where a and b tie, a gets it all, as a clamp's
 * input does. */
static px_value first_back(px_graph *graph, const px_backward *op) {
  const px_value a = op->in[0], b = op->in[1], y = op->y, dy = op->dy;
  const px_binary_function function = op->attributes.binary;
  if (function == PX_MUL || function == PX_DIV) return px_binary(graph, function, dy, b);
  if (function == PX_LARGER || function == PX_SMALLER) {
    const px_value won = px_binary(graph, PX_EQUAL, y, a);
    return px_where(graph, won, dy, px_float(graph, 0));
  }
  if (function != PX_POW) return dy;
  const px_value lower = px_binary(graph, PX_POW, a, px_subtract(graph, b, px_float(graph, 1))),
                 slope = px_binary(graph, PX_IF_POSITIVE, px_multiply(graph, lower, b),
                                   px_unary(graph, PX_ABS, b));
  return px_multiply(graph, dy, slope);
}

static px_value second_back(px_graph *graph, const px_backward *op) {
  const px_value a = op->in[0], b = op->in[1], y = op->y, dy = op->dy;
  switch (op->attributes.binary) {
  case PX_ADD: return dy;
  case PX_SUB: return px_unary(graph, PX_NEG, dy);
  case PX_MUL: return px_multiply(graph, dy, a);
  case PX_DIV: return px_unary(graph, PX_NEG, px_divide(graph, px_multiply(graph, dy, y), b));
  case PX_REMAINDER: return px_multiply(graph, dy, px_divide(graph, px_subtract(graph, y, a), b));
  case PX_POW:
    return px_multiply(
        graph, dy,
        px_binary(graph, PX_IF_POSITIVE, px_multiply(graph, y, px_unary(graph, PX_LOG, a)), a));
  default: return px_subtract(graph, dy, first_back(graph, op));
  }
}

static px_value binary_gradient(px_graph *graph, px_backward *op) {
  return px_sum_like(graph, (op->input ? second_back : first_back)(graph, op), op->in[op->input]);
}

static const char *binary_onnx(px_writer *to, const px_written_op *op) {
  static const char *const types[PX_BINARY_FUNCTIONS] = {
      [PX_ADD] = "Add", [PX_SUB] = "Sub", [PX_MUL] = "Mul", [PX_DIV] = "Div"};
  const char *type = types[op->node->attributes.binary];
  return type ? px_write_node(to, type, op->in, 2) : NULL;
}

PX_DEFINE_SIMD_OP(PX_OP_BINARY, "binary", binary_shape, px_streaming_tile, run_binary,
                  .gradient = binary_gradient, .onnx = binary_onnx, .joins = true);
PX_DEFINE_SIMD_OP(PX_OP_COMPARE, "compare", binary_shape, px_streaming_tile, run_binary,
                  .typing = PX_GIVES_INTEGERS, .joins = true);
