/* Elementwise functions of one tensor. Integers wrap around. */
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"

#include <math.h>

#define MAP(from_type, to_type, formula)                                                           \
  for (int64_t i = begin; i < end; i++) {                                                          \
    const from_type x = ((const from_type *)in)[i];                                                \
    ((to_type *)out)[i] = (to_type)(formula);                                                      \
  }                                                                                                \
  return

static void map_floats(px_unary_function function, const void *restrict in, void *restrict out,
                       int64_t begin, int64_t end) {
  switch (function) {
  case PX_NEG: MAP(float, float, -x);
  case PX_ABS: MAP(float, float, fabsf(x));
  case PX_SIGN: MAP(float, float, x > 0 ? 1 : x < 0 ? -1 : x);
  case PX_SQUARE: MAP(float, float, (x * x));
  case PX_RELU: MAP(float, float, x < 0 ? 0 : x);
  case PX_SIGMOID: MAP(float, float, 1 / (1 + expf(-x)));
  case PX_TANH: MAP(float, float, tanhf(x));
  case PX_EXP: MAP(float, float, expf(x));
  case PX_EXPM1: MAP(float, float, expm1f(x));
  case PX_LOG: MAP(float, float, logf(x));
  case PX_SQRT:
  case PX_NORM_ROOT: MAP(float, float, sqrtf(x));
  case PX_ERF: MAP(float, float, erff(x));
  case PX_SOFTPLUS: MAP(float, float, (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))));
  case PX_SIN: MAP(float, float, sinf(x));
  case PX_COS: MAP(float, float, cosf(x));
  case PX_FLOOR: MAP(float, float, floorf(x));
  case PX_CEIL: MAP(float, float, ceilf(x));
  case PX_TO_INTEGER: MAP(float, int64_t, fabsf(x) < 0x1p63F ? x : -0x1p63F);
  default: break; /* px_unary refuses the others */
  }
}

static void map_integers(px_unary_function function, const void *restrict in, void *restrict out,
                         int64_t begin, int64_t end) {
  switch (function) {
  case PX_NEG: MAP(uint64_t, uint64_t, -x);
  case PX_ABS: MAP(int64_t, uint64_t, x < 0 ? -(uint64_t)x : (uint64_t)x);
  case PX_SIGN: MAP(int64_t, int64_t, (x > 0) - (x < 0));
  case PX_SQUARE: MAP(uint64_t, uint64_t, (x * x));
  case PX_RELU: MAP(int64_t, int64_t, x < 0 ? 0 : x);
  case PX_TO_FLOAT: MAP(int64_t, float, x);
  case PX_WRAP_32: MAP(uint64_t, int64_t, (int32_t)(uint32_t)x);
  default: break;
  }
}

static px_status run_unary(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_tensor *x = args->in[0];
  (x->shape.dtype == PX_F32 ? map_floats : map_integers)(px_attributes_of(args)->unary, x->data,
                                                         args->out->data, begin * px_width(x),
                                                         end * px_width(x));
  return PX_OK;
}

static px_shape converted_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  shape.dtype = shape.dtype == PX_F32 ? PX_I64 : PX_F32;
  return shape;
}

static px_value erf_slope(px_graph *graph, px_value x) {
  const px_value exponent = px_unary(graph, PX_NEG, px_unary(graph, PX_SQUARE, x)),
                 bell = px_unary(graph, PX_EXP, exponent);
  return px_multiply(graph, bell, px_float(graph, (float)M_2_SQRTPI));
}

static px_value unary_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0], y = op->y, dy = op->dy;
  switch (op->attributes.unary) {
  case PX_NEG: return px_unary(graph, PX_NEG, dy);
  case PX_ABS: return px_multiply(graph, dy, px_unary(graph, PX_SIGN, x));
  case PX_SQUARE: return px_binary(graph, PX_SQUARE_BACK, dy, x);
  case PX_RELU: return px_binary(graph, PX_IF_POSITIVE, dy, y);
  case PX_SIGMOID: return px_binary(graph, PX_SIGMOID_BACK, dy, y);
  case PX_TANH: return px_binary(graph, PX_TANH_BACK, dy, y);
  case PX_EXP: return px_multiply(graph, dy, y);
  case PX_EXPM1: return px_multiply(graph, dy, px_add(graph, y, px_float(graph, 1)));
  case PX_LOG: return px_divide(graph, dy, x);
  case PX_SQRT: return px_divide(graph, dy, px_add(graph, y, y));
  case PX_NORM_ROOT:
    return px_binary(graph, PX_IF_POSITIVE, px_divide(graph, dy, px_add(graph, y, y)), y);
  case PX_ERF: return px_multiply(graph, dy, erf_slope(graph, x));
  case PX_SOFTPLUS: return px_multiply(graph, dy, px_unary(graph, PX_SIGMOID, x));
  case PX_SIN: return px_multiply(graph, dy, px_unary(graph, PX_COS, x));
  case PX_COS: return px_multiply(graph, dy, px_unary(graph, PX_NEG, px_unary(graph, PX_SIN, x)));
  default: return PX_NO_VALUE; /* a step function */
  }
}

static const char *unary_onnx(px_writer *to, const px_written_op *op) {
  const px_unary_function function = op->node->attributes.unary;
  return function == PX_SQUARE ? PX_WRITE(to, "Mul", *op->in, *op->in)
         : function == PX_SQRT ? PX_WRITE(to, "Sqrt", *op->in)
                               : NULL;
}

PX_DEFINE_SIMD_OP(PX_OP_UNARY, "unary", px_same_shape, px_streaming_tile, run_unary,
                  .gradient = unary_gradient, .onnx = unary_onnx);
PX_DEFINE_SIMD_OP(PX_OP_TO_FLOAT, "to_float", converted_shape, px_streaming_tile, run_unary,
                  .typing = PX_GIVES_FLOATS);
PX_DEFINE_SIMD_OP(PX_OP_TO_INTEGER, "to_integer", converted_shape, px_streaming_tile, run_unary,
                  .typing = PX_GIVES_INTEGERS);
