/* Functions of one item. Integers wrap around. */
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

#include <math.h>

typedef void mapper(const void *from, void *to, int64_t begin, int64_t end);

#define MAP(name, from_type, to_type, formula)                                                     \
  static void name(const void *restrict from, void *restrict to, int64_t begin, int64_t end) {     \
    for (int64_t i = begin; i < end; i++) {                                                        \
      const from_type x = ((const from_type *)from)[i];                                            \
      ((to_type *)to)[i] = (to_type)(formula);                                                     \
    }                                                                                              \
  }

MAP(negate, float, float, -x)
MAP(absolute, float, float, fabsf(x))
MAP(sign, float, float, x > 0 ? 1 : x < 0 ? -1 : x)
MAP(square, float, float, x *x)
MAP(relu, float, float, x < 0 ? 0 : x)
MAP(sigmoid, float, float, 1 / (1 + expf(-x)))
MAP(hyperbolic, float, float, tanhf(x))
MAP(exponential, float, float, expf(x))
MAP(exponential_less_one, float, float, expm1f(x))
MAP(logarithm, float, float, logf(x))
MAP(root, float, float, sqrtf(x))
MAP(error_function, float, float, erff(x))
MAP(softplus, float, float, (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))))
MAP(sine, float, float, sinf(x))
MAP(cosine, float, float, cosf(x))
MAP(round_down, float, float, floorf(x))
MAP(round_up, float, float, ceilf(x))
MAP(to_integer, float, int64_t, fabsf(x) < 0x1p63F ? x : -0x1p63F)
MAP(negate_integer, uint64_t, uint64_t, -x)
MAP(absolute_integer, int64_t, uint64_t, x < 0 ? -(uint64_t)x : (uint64_t)x)
MAP(sign_integer, int64_t, int64_t, (x > 0) - (x < 0))
MAP(square_integer, uint64_t, uint64_t, x *x)
MAP(relu_integer, int64_t, int64_t, x < 0 ? 0 : x)
MAP(to_float, int64_t, float, x)
MAP(wrap_32, uint64_t, int64_t, (int32_t)(uint32_t)x)

/* For floats, and for integers. */
static mapper *const mappers[PX_MAPPINGS][2] = {
    [PX_NEGATE] = {negate, negate_integer},
    [PX_ABS] = {absolute, absolute_integer},
    [PX_SIGN] = {sign, sign_integer},
    [PX_SQUARE] = {square, square_integer},
    [PX_RELU] = {relu, relu_integer},
    [PX_SIGMOID] = {sigmoid},
    [PX_TANH] = {hyperbolic},
    [PX_EXP] = {exponential},
    [PX_EXPM1] = {exponential_less_one},
    [PX_LOG] = {logarithm},
    [PX_SQRT] = {root},
    [PX_NORM_ROOT] = {root},
    [PX_ERF] = {error_function},
    [PX_SOFTPLUS] = {softplus},
    [PX_SIN] = {sine},
    [PX_COS] = {cosine},
    [PX_FLOOR] = {round_down},
    [PX_CEIL] = {round_up},
    [PX_TO_FLOAT] = {NULL, to_float},
    [PX_TO_INTEGER] = {to_integer},
    [PX_WRAP_32] = {NULL, wrap_32},
};

static px_status run_map(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t width = px_width(args->out);
  mappers[px_attributes_of(args)->function][args->in[0]->shape.dtype != PX_F32](
      args->in[0]->data, args->out->data, begin * width, end * width);
  return PX_OK;
}

static px_shape converted_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  shape.dtype = shape.dtype == PX_F32 ? PX_I64 : PX_F32;
  return shape;
}

static px_value slope_of(px_graph *graph, px_mapping function, px_value x, px_value y) {
  switch (function) {
  case PX_ABS: return px_map(graph, PX_SIGN, x);
  case PX_EXP: return y;
  case PX_EXPM1: return px_add(graph, y, px_real(graph, 1));
  case PX_SOFTPLUS: return px_map(graph, PX_SIGMOID, x);
  case PX_SIN: return px_map(graph, PX_COS, x);
  case PX_COS: return px_map(graph, PX_NEGATE, px_map(graph, PX_SIN, x));
  default: break;
  }
  const px_value bell =
      px_map(graph, PX_EXP, px_map(graph, PX_NEGATE, px_map(graph, PX_SQUARE, x)));
  return px_multiply(graph, bell, px_real(graph, (float)M_2_SQRTPI));
}

static px_value map_back(px_graph *graph, px_mapping function, px_value x, px_value y,
                         px_value dy) {
  switch (function) {
  case PX_NEGATE: return px_map(graph, PX_NEGATE, dy);
  case PX_SQUARE: return px_zip(graph, PX_TWICE_TIMES, dy, x);
  case PX_RELU: return px_zip(graph, PX_IF_POSITIVE, dy, y);
  case PX_SIGMOID: return px_zip(graph, PX_SIGMOID_BACK, dy, y);
  case PX_TANH: return px_zip(graph, PX_TANH_BACK, dy, y);
  case PX_LOG: return px_divide(graph, dy, x);
  case PX_SQRT: return px_divide(graph, dy, px_add(graph, y, y));
  case PX_NORM_ROOT: return px_zip(graph, PX_IF_POSITIVE, map_back(graph, PX_SQRT, x, y, dy), y);
  case PX_SIGN:
  case PX_FLOOR:
  case PX_CEIL: return PX_NO_VALUE;
  default: return px_multiply(graph, dy, slope_of(graph, function, x, y));
  }
}

static void map_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                         px_value *gradients) {
  (void)wanted;
  gradients[0] = map_back(graph, graph->nodes[self].attributes.function,
                          graph->nodes[self].inputs[0], self, upstream);
}

const px_op PX_SIMD_NAME(px_op_map) = {
    {"map", px_same_shape, px_streaming_tile, run_map}, map_gradient, .general = true};
const px_op PX_SIMD_NAME(px_op_to_floats) = {
    {"to_floats", converted_shape, px_streaming_tile, run_map},
    .general = true,
    .typing = PX_GIVES_FLOATS};
const px_op PX_SIMD_NAME(px_op_to_integers) = {
    {"to_integers", converted_shape, px_streaming_tile, run_map},
    .general = true,
    .typing = PX_GIVES_INTEGERS};
