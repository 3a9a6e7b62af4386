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

/* With a loop for each way to broadcast, so that all are vectorised. */
#define ZIP(in_type, out_type, formula)                                                            \
  for (int64_t line = 0; line < plane->n_outer; line++) {                                          \
    __typeof__(out_type) *restrict out = PX_LINE(out_type, plane, 0, line);                        \
    const in_type *as = PX_LINE(in_type, plane, 1, line), *bs = PX_LINE(in_type, plane, 2, line);  \
    if (plane->inner[1] && plane->inner[2]) ZIP_LINE(in_type, out_type, formula, i, i)             \
    if (plane->inner[1] && !plane->inner[2]) ZIP_LINE(in_type, out_type, formula, i, 0)            \
    if (!plane->inner[1]) ZIP_LINE(in_type, out_type, formula, 0, i)                               \
  }                                                                                                \
  return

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

static void zip_floats(const px_plane *plane) {
  const int64_t count = plane->n_inner;
  switch (plane->function) {
  case PX_ADD: ZIP(float, float, a + b);
  case PX_SUB: ZIP(float, float, a - b);
  case PX_MUL: ZIP(float, float, (a * b));
  case PX_DIV: ZIP(float, float, a / b);
  case PX_POW: ZIP(float, float, powf(a, b));
  case PX_LARGER: ZIP(float, float, a < b || isnan(b) ? b : a);
  case PX_SMALLER: ZIP(float, float, a > b || isnan(b) ? b : a);
  case PX_REMAINDER: ZIP(float, float, fmodf(a, b));
  case PX_IF_POSITIVE: ZIP(float, float, b > 0 ? a : 0);
  case PX_SIGMOID_BACK: ZIP(float, float, (a * b) * (1 - b));
  case PX_TANH_BACK: ZIP(float, float, (1 - b * b) * a);
  case PX_SQUARE_BACK: ZIP(float, float, 2 * a * b);
  case PX_LESS: ZIP(float, int64_t, a < b);
  case PX_LESS_EQUAL: ZIP(float, int64_t, a <= b);
  default: ZIP(float, int64_t, a == b);
  }
}

static void zip_integers(const px_plane *plane) {
  const int64_t count = plane->n_inner;
  switch (plane->function) {
  case PX_ADD: ZIP(uint64_t, uint64_t, a + b);
  case PX_SUB: ZIP(uint64_t, uint64_t, a - b);
  case PX_MUL: ZIP(uint64_t, uint64_t, (a * b));
  case PX_DIV: ZIP(int64_t, uint64_t, b == -1 ? -(uint64_t)a : (uint64_t)(a / b));
  case PX_POW: ZIP(int64_t, uint64_t, raise_integer(a, b));
  case PX_LARGER: ZIP(int64_t, int64_t, a < b ? b : a);
  case PX_SMALLER: ZIP(int64_t, int64_t, a > b ? b : a);
  case PX_REMAINDER: ZIP(int64_t, int64_t, remainder_of(a, b));
  case PX_MODULO: ZIP(int64_t, int64_t, modulo_of(a, b));
  case PX_LESS: ZIP(int64_t, int64_t, a < b);
  case PX_LESS_EQUAL: ZIP(int64_t, int64_t, a <= b);
  default: ZIP(int64_t, int64_t, a == b);
  }
}

/* a, b -> f(a, b), in the shape that they broadcast to. */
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
  px_sweep sweep = px_sweep_into(args->out, args->in, 2);
  sweep.function = px_attributes_of(args)->binary;
  px_sweep_run(&sweep, begin, end, args->in[0]->shape.dtype == PX_F32 ? zip_floats : zip_integers);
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
