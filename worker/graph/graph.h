/* A model as a graph of operators, each with one output. Inputs come before their users.
 *
 * Building never needs checking call by call: the first failure is kept, later calls do nothing,
 * and px_graph_check reports it.
 *
 * The batch size is symbolic. Every shape is worked out for the smallest, a middle and the largest
 * batch, and integers that follow from shapes are folded (fold.c). */
#pragma once

#include "actors/base/simd.h"
#include "actors/kinds/kernel.h"
#include "worker/graph/heap.h"

typedef struct px_graph px_graph;
typedef uint32_t px_value; /* a position in the graph */

#define PX_NO_VALUE UINT32_MAX

enum { PX_PROBES = 3, PX_MAX_VALUES = 100000, PX_MAX_PATCH_AXES = 3 };

typedef enum { PX_PAD_AS_GIVEN, PX_PAD_SAME_UPPER, PX_PAD_SAME_LOWER } px_padding;

/* How a convolution or a pool slides. The last `n_axes` entries of each list count. */
typedef struct {
  uint32_t n_axes;
  int32_t sizes[PX_MAX_PATCH_AXES], strides[PX_MAX_PATCH_AXES], dilations[PX_MAX_PATCH_AXES];
  int32_t before[PX_MAX_PATCH_AXES], after[PX_MAX_PATCH_AXES];
  px_padding padding;
  bool rounds_up;
} px_patch;

/* Each operator says which of these it reads. */
typedef struct {
  int64_t first, count, width, axis;
  float amount;
  uint32_t task, function;
  bool relu, flag;
  bool keeps_running; /* its results at the probes say nothing about other batch sizes */
  px_patch patch;
  const char *text;
} px_attributes;

typedef enum { PX_TYPE_OF_INPUT, PX_GIVES_FLOATS, PX_GIVES_INTEGERS } px_typing;

/* One entry of the operator table: shape, kernel, gradient. */
typedef struct {
  px_kernel kernel;
  /* Adds the operators that carry `upstream`, the gradient of value `self`, back to each input that
   * is `wanted`, and names them in `gradients`; one left out is zero. NULL if nothing is
   * differentiated through it. */
  void (*gradient)(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                   px_value *gradients);
  uint32_t unread; /* a bit for each input that only the gradient needs */
  /* Unless NULL: one operator that gives the sum of value `self` and `other`, or PX_NO_VALUE. */
  px_value (*plus)(px_graph *graph, px_value self, px_value other);

  /* It takes tensors of any shape (tensors.h). Its `shape` sees only whole shapes, and the data of
   * the inputs that have a bit in `sizing`; where the plan lacks those, the output's is unknown. */
  bool general;
  uint32_t sizing;
  uint32_t floats, integers; /* a bit for each input that must hold those */
  px_typing typing;
  size_t (*scratch_bytes)(const px_kernel_args *args);
  bool measures; /* it needs its input's shape alone */
  bool joins;    /* all its inputs have one type */
  bool moves;    /* every item is one of input 0, or of any input if it `joins` */
} px_op;

typedef enum {
  PX_VALUE_INPUT,
  PX_VALUE_CONSTANT,
  PX_VALUE_WEIGHT,
  PX_VALUE_TABLE,
  PX_VALUE_OP,
  /* Control flow (bodies.h). */
  PX_VALUE_ENTRANCE,
  PX_VALUE_EXIT,
  PX_VALUE_BRANCH,
  PX_VALUE_LOOP,
  PX_VALUE_PART
} px_value_kind;

/* Uniform in [-limit, limit), plus `offset`, unless there are `values`. In a table only the first
 * `width` columns are random. */
typedef struct {
  float limit, offset;
  uint32_t width;
  const float *values;
} px_start;

typedef struct {
  px_value_kind kind;
  char name[PX_NAME_BYTES];
  px_shape shape;               /* the largest of its probes */
  px_shape probes[PX_PROBES];   /* by rising batch size */
  const void *known[PX_PROBES]; /* its items at each, or NULL */
  bool requires_grad;           /* it holds floats, and may depend on a weight */
  uint32_t index;               /* an input's output of the source; a table's id; see bodies.h */
  px_start start;               /* of a weight or a table's new rows */
  bool averaged, bounded;       /* of a table: running statistics; it never gains or loses rows */
  const px_op *op;
  px_attributes attributes;
  uint32_t n_inputs;
  px_value *inputs; /* a table's one input is its keys */
} px_graph_node;

struct px_graph {
  px_graph_node *nodes;
  size_t n_nodes, capacity;
  uint32_t n_tables;
  px_heap heap;       /* for whatever must live as long as the graph */
  px_value rows;      /* unless 0, a value whose first size is the batch's */
  const char *origin; /* unless NULL, it joins the names of new operators */
  px_error failure;
};

/* A graph starts zeroed. */
void px_graph_free(px_graph *graph);
PX_MUST_CHECK px_status px_graph_check(const px_graph *graph, px_error *err);

/* Keeps the failure, if it is the first, and returns PX_NO_VALUE. */
PX_PRINTF(2) px_value px_graph_fail(px_graph *graph, const char *format, ...);

/* Memory that lives as long as the graph; NULL after a failure. */
void *px_graph_take(px_graph *graph, size_t count, size_t item_bytes);

/* Adds a node as it is. Without probes it has its shape at each; without a name it gets `stem` and
 * its number. */
px_value px_graph_add(px_graph *graph, const char *stem, px_graph_node node,
                      const px_value *inputs);

px_value px_graph_input(px_graph *graph, const char *name, uint32_t index, px_shape shape);

/* From now on the first size of this input is the batch's, from 1 to the one that it has. */
void px_graph_vary(px_graph *graph, px_value input);

/* `data` must live as long as the graph. */
px_value px_graph_tensor(px_graph *graph, px_shape shape, const void *data);
px_value px_graph_constant(px_graph *graph, int64_t rows, int64_t columns, float value);
px_value px_graph_weight(px_graph *graph, const char *name, px_shape shape, px_start start);

/* The rows of a table of ids, one for each of `keys`. Tables are numbered from 1. */
px_value px_graph_table(px_graph *graph, const char *name, px_value keys, px_shape shape,
                        px_start start);

px_value px_graph_apply(px_graph *graph, const px_op *op, px_attributes attributes,
                        const px_value *inputs, uint32_t n_inputs);

#define PX_VALUES(...)                                                                             \
  (const px_value[]){__VA_ARGS__}, sizeof((const px_value[]){__VA_ARGS__}) / sizeof(px_value)

/* Applies a given operator, as a gradient does with those of its own file. */
#define PX_APPLY_OWN(graph, op, attributes, ...)                                                   \
  px_graph_apply(graph, &(op), attributes, PX_VALUES(__VA_ARGS__))

/* Applies the best build of an operator from ops.h. */
#define PX_APPLY_WITH(graph, name, attributes, ...)                                                \
  PX_APPLY_OWN(graph, *PX_SIMD_PICK(px_op_##name), attributes, __VA_ARGS__)
#define PX_APPLY(graph, name, ...) PX_APPLY_WITH(graph, name, (px_attributes){0}, __VA_ARGS__)

/* After a failure, a blank node of unknown shape. It moves when the graph grows. */
const px_graph_node *px_graph_at(const px_graph *graph, px_value value);

/* Items in a row of this value. */
static inline int64_t px_graph_width(const px_graph *graph, px_value value) {
  return px_shape_width(&px_graph_at(graph, value)->shape);
}

static inline bool px_graph_knows_shape(const px_graph *graph, px_value value) {
  return px_graph_at(graph, value)->shape.dims[0] != PX_UNBOUNDED;
}

static inline bool px_graph_is_float(const px_graph *graph, px_value value) {
  return px_graph_at(graph, value)->shape.dtype == PX_F32;
}

/* Whether both are known to have one shape, for any batch. */
bool px_graph_same_shape(const px_graph *graph, px_value a, px_value b);

/* Adds the backward operators. `gradients` has an entry for each value that the graph had before,
 * and gets the gradient of the sum of `loss`: PX_NO_VALUE where that is zero. */
PX_MUST_CHECK px_status px_graph_differentiate(px_graph *graph, px_value loss, px_value *gradients,
                                               px_error *err);
