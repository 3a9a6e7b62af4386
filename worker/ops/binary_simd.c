/* Functions of two items, with broadcasting. Integers wrap around. */
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"
#include "worker/ops/tensors.h"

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

FAST_ZIP(plus, a + b)
FAST_ZIP(minus, a - b)
FAST_ZIP(times, a *b)
FAST_ZIP(over, a / b)
FAST_ZIP(if_positive, b > 0 ? a : 0)
FAST_ZIP(twice_times, 2 * a * b)
ZIP(larger, float, float, a < b || isnan(b) ? b : a)
ZIP(smaller, float, float, a > b || isnan(b) ? b : a)
ZIP(sigmoid_back, float, float, a *b *(1 - b))
ZIP(tanh_back, float, float, a *(1 - b * b))
ZIP(power, float, float, powf(a, b))
ZIP(left_over, float, float, fmodf(a, b))
ZIP(below, float, int64_t, a < b)
ZIP(at_most, float, int64_t, a <= b)
ZIP(equals, float, int64_t, a == b)
ZIP(plus_integer, uint64_t, uint64_t, a + b)
ZIP(minus_integer, uint64_t, uint64_t, a - b)
ZIP(times_integer, uint64_t, uint64_t, a *b)
ZIP(over_integer, int64_t, uint64_t, b == -1 ? -(uint64_t)a : (uint64_t)(a / b))
ZIP(power_integer, int64_t, uint64_t, raise_integer(a, b))
ZIP(larger_integer, int64_t, int64_t, a < b ? b : a)
ZIP(smaller_integer, int64_t, int64_t, a > b ? b : a)
ZIP(left_over_integer, int64_t, int64_t, remainder_of(a, b))
ZIP(modulo_integer, int64_t, int64_t, modulo_of(a, b))
ZIP(below_integer, int64_t, int64_t, a < b)
ZIP(at_most_integer, int64_t, int64_t, a <= b)
ZIP(equals_integer, int64_t, int64_t, a == b)

/* For floats, and for integers. */
static px_plane_work *const pairings[PX_PAIRINGS][2] = {
    [PX_PLUS] = {plus, plus_integer},          [PX_MINUS] = {minus, minus_integer},
    [PX_TIMES] = {times, times_integer},       [PX_OVER] = {over, over_integer},
    [PX_POWER] = {power, power_integer},       [PX_LARGER] = {larger, larger_integer},
    [PX_SMALLER] = {smaller, smaller_integer}, [PX_REMAINDER] = {left_over, left_over_integer},
    [PX_MODULO] = {NULL, modulo_integer},      [PX_IF_POSITIVE] = {if_positive},
    [PX_SIGMOID_BACK] = {sigmoid_back},        [PX_TANH_BACK] = {tanh_back},
    [PX_TWICE_TIMES] = {twice_times},          [PX_BELOW] = {below, below_integer},
    [PX_AT_MOST] = {at_most, at_most_integer}, [PX_EQUALS] = {equals, equals_integer},
};

static px_shape zip_shape(const px_kernel_args *args) {
  const uint32_t function = px_attributes_of(args)->function;
  const px_tensor *b = args->in[1];
  px_shape shape = args->in[0]->shape;
  if (!px_broadcast(&shape, &b->shape)) return px_mismatch(args, 0, 1);
  if (b->shape.dtype != PX_F32 &&
      (function == PX_OVER || function == PX_REMAINDER || function == PX_MODULO))
    for (int64_t i = 0, count = b->data ? px_items(b) : 0; i < count; i++)
      if (!px_integers_of(b)[i]) return px_misfit(args, "an integer is divided by zero");
  if (function >= PX_BELOW) shape.dtype = PX_I64;
  return shape;
}

static px_status run_zip(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = {.over = args->out->shape};
  px_sweep_add(&sweep, args->out);
  px_sweep_add(&sweep, args->in[0]);
  px_sweep_add(&sweep, args->in[1]);
  px_sweep_run(&sweep, begin, end,
               pairings[px_attributes_of(args)->function][args->in[0]->shape.dtype != PX_F32]);
  return PX_OK;
}

/* The gradients of y = f(a, b), in the shape of y. Where a and b tie, a gets it all, as a clamp's
 * input does. */
static px_value first_back(px_graph *graph, px_pairing function, const px_value *in, px_value y,
                           px_value dy) {
  const px_value a = in[0], b = in[1];
  if (function == PX_TIMES || function == PX_OVER) return px_zip(graph, function, dy, b);
  if (function == PX_LARGER || function == PX_SMALLER) {
    const px_value won = px_zip(graph, PX_EQUALS, y, a);
    return px_where(graph, won, dy, px_real(graph, 0));
  }
  if (function != PX_POWER) return dy;
  const px_value lower = px_zip(graph, PX_POWER, a, px_subtract(graph, b, px_real(graph, 1))),
                 slope = px_zip(graph, PX_IF_POSITIVE, px_multiply(graph, lower, b),
                                px_map(graph, PX_ABS, b));
  return px_multiply(graph, dy, slope);
}

static px_value second_back(px_graph *graph, px_pairing function, const px_value *in, px_value y,
                            px_value dy) {
  const px_value a = in[0], b = in[1];
  switch (function) {
  case PX_PLUS: return dy;
  case PX_MINUS: return px_map(graph, PX_NEGATE, dy);
  case PX_TIMES: return px_multiply(graph, dy, a);
  case PX_OVER: return px_map(graph, PX_NEGATE, px_divide(graph, px_multiply(graph, dy, y), b));
  case PX_REMAINDER: return px_multiply(graph, dy, px_divide(graph, px_subtract(graph, y, a), b));
  case PX_POWER:
    return px_multiply(
        graph, dy,
        px_zip(graph, PX_IF_POSITIVE, px_multiply(graph, y, px_map(graph, PX_LOG, a)), a));
  default: return px_subtract(graph, dy, first_back(graph, function, in, y, dy));
  }
}

static void zip_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                         px_value *gradients) {
  const px_graph_node node = graph->nodes[self];
  for (size_t i = 0; i < 2; i++)
    if (wanted[i])
      gradients[i] = px_sum_like(graph,
                                 (i ? second_back : first_back)(graph, node.attributes.function,
                                                                node.inputs, self, upstream),
                                 node.inputs[i]);
}

const px_op PX_SIMD_NAME(px_op_zip) = {
    {"zip", zip_shape, px_streaming_tile, run_zip}, zip_gradient, .general = true, .joins = true};
const px_op PX_SIMD_NAME(px_op_compare) = {{"compare", zip_shape, px_streaming_tile, run_zip},
                                           .general = true,
                                           .joins = true,
                                           .typing = PX_GIVES_INTEGERS};
