/* Translates an ONNX graph, node by node, into the operators of worker/ops/tensors.h. */
#pragma once

#include "worker/models/onnx/file.h"
#include "worker/ops/tensors.h"

typedef enum { PX_TO_RUN, PX_TO_TRAIN, PX_TO_SCORE } px_purpose;

/* A value with its ONNX element type, which tells the kinds of i64 apart. */
typedef struct {
  px_value value;
  int32_t type;
} px_typed;

typedef struct {
  const char *name;
  uint64_t hash;
  px_typed typed;
} px_named;

/* A running mean or variance that training keeps: as it was pulled, and after this step. */
typedef struct {
  px_value stored, current;
} px_statistic;

/* A Sigmoid, Softmax or LogSoftmax, which the loss can fold in. */
typedef struct {
  px_value scores, result;
  bool over_classes;
} px_link;

/* Made by px_translator_for (operators.h). Its memory is the graph's. */
typedef struct {
  px_graph *graph;
  int64_t opset;
  px_purpose purpose;
  const struct px_operator *(*find_operator)(const px_onnx_node *node);

  /* The caller sets these for a model that is trained or scores. */
  px_value rng_seed;
  px_statistic *statistics;
  size_t n_statistics;
  /* Unless NULL, it may stand in for a gather on the first axis, or return PX_NO_VALUE. */
  px_value (*look_up)(void *context, px_value table, px_value indices);
  void *context;

  px_named *names; /* innermost last */
  size_t n_names, capacity;
  px_link *links;
  size_t n_links;
  uint32_t depth, n_dropouts;
  bool blamed; /* the failure already names its node */
} px_translator;

void px_translator_bind(px_translator *self, const char *name, px_typed typed);

/* Its value is PX_NO_VALUE if the name is not bound. */
px_typed px_translator_find(const px_translator *self, const char *name);

/* Binds the graph's initializers as constants, unless their names are among the last `n_bound`
 * that were bound; adds its nodes; and returns its outputs. NULL after a failure. */
px_typed *px_translator_add(px_translator *self, const px_onnx_graph *graph, size_t n_bound);

px_typed px_translator_constant(px_translator *self, const px_onnx_tensor *tensor);

/* The node that is being translated. Integer outputs get the type of input 0 unless told. */
typedef struct {
  px_translator *translator;
  px_graph *graph;
  const px_onnx_graph *source; /* which has the node */
  const px_onnx_node *node;
  uint32_t function; /* from the operator table */
  const px_typed *inputs;
  px_typed *outputs;
} px_node_in;

/* Returns output 0. */
typedef px_value px_translate_node(const px_node_in *in);

#define PX_OWN_DOMAIN "paramux"

/* A supported ONNX operator. */
typedef struct px_operator {
  const char *name; /* NULL ends a table */
  px_translate_node *translate;
  uint32_t least_inputs, most_inputs;
  const char *attributes; /* those that it understands, with commas between */
  uint32_t function;      /* tells apart the operators that share a `translate` */
  int32_t gives;          /* the type of its outputs, unless they are floats or follow input 0 */
  const char *note;       /* for the docs */
  bool own;               /* of PX_OWN_DOMAIN */
} px_operator;

enum { PX_MANY_INPUTS = 4096 };

extern const px_operator px_item_operators[], px_shape_operators[], px_layer_operators[],
    px_control_operators[], px_place_operators[], px_loss_operators[], px_einsum_operators[],
    px_recurrent_operators[];

/* PX_NO_VALUE for an input that is left out. */
static inline px_value px_input_at(const px_node_in *in, size_t input) {
  return input < in->node->n_input ? in->inputs[input].value : PX_NO_VALUE;
}

static inline bool px_wants_output(const px_node_in *in, size_t output) {
  return output < in->node->n_output && *in->node->output[output];
}

static inline int64_t px_int_attribute(const px_node_in *in, const char *name, int64_t fallback) {
  return px_onnx_integer(in->node, name, fallback);
}

float px_float_attribute(const px_node_in *in, const char *name, float fallback);

/* The position of a text attribute among `choices`, which end with NULL; 0 if it is not given. */
uint32_t px_enum_attribute(const px_node_in *in, const char *name, const char *const *choices);

/* A list that newer opsets give as an input and older ones as an attribute, or PX_NO_VALUE. */
px_value px_list_input(const px_node_in *in, size_t input, const char *name);

/* Gather, which may be a table's. */
px_value px_translator_gather(const px_node_in *in, px_value x, px_value indices, int64_t axis);
