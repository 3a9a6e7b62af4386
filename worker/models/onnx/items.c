/* The ONNX operators that work element by element. */
#include "worker/models/onnx/translator.h"

#include <math.h>
#include <string.h>

enum { ABOVE = PX_BINARY_FUNCTIONS, AT_LEAST, DIFFERS, MEAN };

static px_value map(const px_node_in *in) {
  return px_unary(in->graph, in->function, px_input_at(in, 0));
}

/* Before opset 7, the second operand lines up with `axis` of the first. */
static px_value aligned(const px_node_in *in, int64_t axis) {
  px_graph *graph = in->graph;
  const px_value b = px_input_at(in, 1), rank = px_rank_of(graph, b),
                 end = px_subtract(graph, px_rank_of(graph, px_input_at(in, 0)),
                                   px_integer(graph, axis));
  return px_unsqueeze(graph, b, px_range(graph, rank, end, px_integer(graph, 1)));
}

/* On sizes it is two orderings, which can be folded. */
static px_value equals(px_graph *graph, px_value a, px_value b) {
  if (!px_graph_at(graph, a)->known[0] || !px_graph_at(graph, b)->known[0])
    return px_binary(graph, PX_EQUAL, a, b);
  const px_value at_most = px_binary(graph, PX_LESS_EQUAL, a, b);
  return px_binary(graph, PX_SMALLER, at_most, px_binary(graph, PX_LESS_EQUAL, b, a));
}

static px_value negation(px_graph *graph, px_value truth) {
  return px_subtract(graph, px_integer(graph, 1), truth);
}

static px_value pair(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value a = px_input_at(in, 0), b = px_onnx_attribute_of(in->node, "axis")
                                                 ? aligned(in, px_int_attribute(in, "axis", 0))
                                                 : px_input_at(in, 1);
  switch (in->function) {
  case ABOVE: return px_binary(graph, PX_LESS, b, a);
  case AT_LEAST: return px_binary(graph, PX_LESS_EQUAL, b, a);
  case PX_EQUAL: return equals(graph, a, b);
  case DIFFERS: return negation(graph, equals(graph, a, b));
  case PX_MODULO:
    return px_binary(graph, px_int_attribute(in, "fmod", 0) ? PX_REMAINDER : PX_MODULO, a, b);
  default: return px_binary(graph, in->function, a, b);
  }
}

static px_value several(const px_node_in *in) {
  px_value result = px_input_at(in, 0);
  for (size_t i = 1; i < in->node->n_input; i++)
    result = px_binary(in->graph, in->function == MEAN ? PX_ADD : in->function, result,
                       px_input_at(in, i));
  return in->function == MEAN
             ? px_divide(in->graph, result, px_float(in->graph, (float)in->node->n_input))
             : result;
}

static px_value power(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value base = px_input_at(in, 0), exponent = px_input_at(in, 1);
  double number = 0;
  if (px_constant_number(graph, exponent, &number) && number == 2 &&
      !px_graph_at(graph, exponent)->shape.rank)
    return px_unary(graph, PX_SQUARE, base);
  if (px_graph_is_float(graph, base))
    return px_binary(graph, PX_POW, base, px_as_type_of(graph, exponent, base));
  return px_as_type_of(
      graph, px_binary(graph, PX_POW, px_as_type_of(graph, base, exponent), exponent), base);
}

static px_value logical_not(const px_node_in *in) {
  return negation(in->graph, px_input_at(in, 0));
}
static px_value reciprocal(const px_node_in *in) {
  return px_divide(in->graph, px_float(in->graph, 1), px_input_at(in, 0));
}

static px_value is_nan(const px_node_in *in) {
  const px_value x = px_input_at(in, 0);
  return negation(in->graph, px_binary(in->graph, PX_EQUAL, x, x));
}

static px_value is_infinite(const px_node_in *in) {
  px_graph *graph = in->graph;
  const bool negative = px_int_attribute(in, "detect_negative", 1),
             positive = px_int_attribute(in, "detect_positive", 1);
  const px_value x = px_input_at(in, 0), sought = px_float(graph, positive   ? INFINITY
                                                                  : negative ? -INFINITY
                                                                             : NAN);
  return px_binary(graph, PX_EQUAL, positive && negative ? px_unary(graph, PX_ABS, x) : x, sought);
}

static px_value identity(const px_node_in *in) {
  const char *mark = in->node->doc_string;
  return mark && strcmp(mark, PX_MARK "detach") == 0 ? px_detach(in->graph, px_input_at(in, 0))
                                                     : px_input_at(in, 0);
}

static px_value where(const px_node_in *in) {
  in->outputs->type = in->inputs[1].type;
  return px_where(in->graph, px_input_at(in, 0), px_input_at(in, 1), px_input_at(in, 2));
}

static px_value cast(const px_node_in *in) {
  px_graph *graph = in->graph;
  const int32_t from = in->inputs->type, to = in->node->n_input > 1
                                                  ? in->inputs[1].type
                                                  : (int32_t)px_int_attribute(in, "to", 0);
  px_value x = px_input_at(in, 0);
  in->outputs->type = to;
  if (!to) return px_graph_fail(graph, "it names no type");
  if (from == to) return x;
  if (to == PX_ONNX_FLOAT) return px_unary(graph, PX_TO_FLOAT, x);
  if (to == PX_ONNX_BOOL) return negation(graph, equals(graph, x, px_number_like(graph, x, 0)));
  if (from == PX_ONNX_FLOAT) x = px_unary(graph, PX_TO_INTEGER, x);
  return to == PX_ONNX_INT32 && from != PX_ONNX_BOOL ? px_unary(graph, PX_WRAP_32, x) : x;
}

static px_value clip(const px_node_in *in) {
  px_value x = px_input_at(in, 0);
  for (size_t side = 0; side < 2; side++) {
    const px_onnx_attribute *old = px_onnx_attribute_of(in->node, side ? "max" : "min");
    const px_value bound = old ? px_float(in->graph, old->f) : px_input_at(in, 1 + side);
    if (bound != PX_NO_VALUE) x = px_binary(in->graph, side ? PX_SMALLER : PX_LARGER, x, bound);
  }
  return x;
}

static px_value where_positive(px_graph *graph, px_value x, px_value otherwise) {
  return px_where(graph, px_binary(graph, PX_LESS, px_number_like(graph, x, 0), x), x, otherwise);
}

static px_value leaky(const px_node_in *in) {
  px_value slope = px_input_at(in, 1);
  if (slope == PX_NO_VALUE)
    slope = px_float(in->graph, px_float_attribute(in, "alpha", 0.01F));
  else if (in->translator->opset < 7)
    slope = aligned(in, 1);
  return where_positive(in->graph, px_input_at(in, 0),
                        px_multiply(in->graph, px_input_at(in, 0), slope));
}

static px_value exponential_below_zero(const px_node_in *in, float usual_alpha) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0),
                 curve =
                     px_unary(graph, PX_EXPM1, px_binary(graph, PX_SMALLER, x, px_float(graph, 0)));
  return where_positive(
      graph, x,
      px_multiply(graph, curve, px_float(graph, px_float_attribute(in, "alpha", usual_alpha))));
}

static px_value elu(const px_node_in *in) { return exponential_below_zero(in, 1); }

static px_value times(px_graph *graph, px_value x, double factor) {
  return px_multiply(graph, x, px_float(graph, (float)factor));
}

static px_value selu(const px_node_in *in) {
  return times(in->graph, exponential_below_zero(in, 1.67326319F),
               px_float_attribute(in, "gamma", 1.05070102F));
}

static px_value gelu(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value x = px_input_at(in, 0);
  px_value curve;
  if (px_enum_attribute(in, "approximate", (const char *const[]){"none", "tanh", NULL})) {
    const px_value cube = px_multiply(graph, px_unary(graph, PX_SQUARE, x), x);
    curve = px_unary(graph, PX_TANH,
                     times(graph, px_add(graph, x, times(graph, cube, 0.044715)), sqrt(M_2_PI)));
  } else {
    curve = px_unary(graph, PX_ERF, times(graph, x, M_SQRT1_2));
  }
  return px_multiply(graph, x, times(graph, px_add(graph, curve, px_float(graph, 1)), 0.5));
}

#define MAPS(name, which)                                                                          \
  { name, map, 1, 1, .function = (which) }
#define PAIRS(name, which, type)                                                                   \
  { name, pair, 2, 2, "axis,broadcast", which, .gives = (type) }

const px_operator px_item_operators[] = {
    MAPS("Abs", PX_ABS),
    MAPS("Ceil", PX_CEIL),
    MAPS("Cos", PX_COS),
    MAPS("Erf", PX_ERF),
    MAPS("Exp", PX_EXP),
    MAPS("Floor", PX_FLOOR),
    MAPS("Log", PX_LOG),
    MAPS("Neg", PX_NEG),
    MAPS("Sign", PX_SIGN),
    MAPS("Sin", PX_SIN),
    MAPS("Softplus", PX_SOFTPLUS),
    MAPS("Sqrt", PX_SQRT),
    MAPS("Tanh", PX_TANH),
    PAIRS("Add", PX_ADD, 0),
    PAIRS("Sub", PX_SUB, 0),
    PAIRS("Mul", PX_MUL, 0),
    PAIRS("Div", PX_DIV, 0),
    PAIRS("And", PX_SMALLER, 0),
    PAIRS("Or", PX_LARGER, 0),
    PAIRS("Xor", DIFFERS, 0),
    PAIRS("Equal", PX_EQUAL, PX_ONNX_BOOL),
    PAIRS("Less", PX_LESS, PX_ONNX_BOOL),
    PAIRS("LessOrEqual", PX_LESS_EQUAL, PX_ONNX_BOOL),
    PAIRS("Greater", ABOVE, PX_ONNX_BOOL),
    PAIRS("GreaterOrEqual", AT_LEAST, PX_ONNX_BOOL),
    {"Mod", pair, 2, 2, "fmod", .function = PX_MODULO},
    {"Pow", power, 2, .most_inputs = 2},
    {"Sum", several, 1, PX_MANY_INPUTS, .function = PX_ADD},
    {"Mean", several, 1, PX_MANY_INPUTS, .function = MEAN},
    {"Max", several, 1, PX_MANY_INPUTS, .function = PX_LARGER,
     .note = "In a tie the first input gets the gradient."},
    {"Min", several, 1, PX_MANY_INPUTS, .function = PX_SMALLER,
     .note = "In a tie the first input gets the gradient."},
    {"Not", logical_not, 1, .most_inputs = 1},
    {"IsNaN", is_nan, 1, 1, .gives = PX_ONNX_BOOL},
    {"IsInf", is_infinite, 1, 1, "detect_negative,detect_positive", .gives = PX_ONNX_BOOL},
    {"Reciprocal", reciprocal, 1, .most_inputs = 1},
    {"Identity", identity, 1, 1, .note = "No gradient if it is [marked](onnx.md#marks) `detach`."},
    {"Where", where, 3, .most_inputs = 3},
    {"Cast", cast, 1, 1, "to,saturate,round_mode",
     .note = "Arithmetic on int32 is done in 64 bits."},
    {"CastLike", cast, 2, 2, .attributes = "saturate,round_mode"},
    {"Clip", clip, 1, 3, .attributes = "min,max"},
    {"LeakyRelu", leaky, 1, 1, .attributes = "alpha"},
    {"PRelu", leaky, 2, .most_inputs = 2},
    {"Elu", elu, 1, 1, .attributes = "alpha"},
    {"Selu", selu, 1, 1, .attributes = "alpha,gamma"},
    {"Gelu", gelu, 1, 1, .attributes = "approximate"},
    {0},
};
