/* A model as a graph of operators, each with one output. Inputs come before their users.
 *
 * Building never needs checking call by call: the first failure is kept, later calls do nothing,
 * and px_graph_check reports it. */
#pragma once

#include "actors/base/simd.h"
#include "actors/kinds/kernel.h"

typedef struct px_graph px_graph;
typedef uint32_t px_value; /* a position in the graph */

#define PX_NO_VALUE UINT32_MAX

/* Each operator says which of these it reads. */
typedef struct {
  int64_t first, count, width;
  float amount;
  uint32_t task;
  bool relu;
} px_attributes;

/* One entry of the operator table: shape, kernel, gradient. */
typedef struct {
  px_kernel kernel;
  /* Adds the operators that carry `upstream`, the gradient of value `self`, back to each input that
   * is `wanted`, and names them in `gradients`. NULL if nothing is differentiated through it. */
  void (*gradient)(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                   px_value *gradients);
  uint32_t unread; /* a bit for each input that only the gradient needs */
} px_op;

typedef enum {
  PX_VALUE_INPUT,
  PX_VALUE_CONSTANT,
  PX_VALUE_WEIGHT,
  PX_VALUE_TABLE,
  PX_VALUE_OP
} px_value_kind;

/* Uniform in [-limit, limit), plus `offset`. In a table only the first `width` columns are random.
 */
typedef struct {
  float limit, offset;
  uint32_t width;
} px_start;

typedef struct {
  px_value_kind kind;
  char name[PX_NAME_BYTES];
  px_shape shape; /* with the most rows that a step can have */
  uint32_t index; /* an input's output of the source; a table's id */
  px_start start; /* of a constant, a weight or a table's new rows */
  const px_op *op;
  px_attributes attributes;
  uint32_t n_inputs;
  px_value *inputs; /* a table's one input is its keys */
} px_graph_node;

struct px_graph {
  px_graph_node *nodes;
  size_t n_nodes, capacity;
  uint32_t n_tables;
  px_error failure;
};

/* A graph starts zeroed. */
void px_graph_free(px_graph *graph);
PX_MUST_CHECK px_status px_graph_check(const px_graph *graph, px_error *err);

px_value px_graph_input(px_graph *graph, const char *name, uint32_t index, px_shape shape);
px_value px_graph_constant(px_graph *graph, const char *name, int64_t rows, int64_t columns,
                           float value);
px_value px_graph_weight(px_graph *graph, const char *name, int64_t rows, int64_t columns,
                         px_start start);

/* The rows of a table of ids, one for each of `keys`. Tables are numbered from 1. */
px_value px_graph_table(px_graph *graph, const char *name, px_value keys, uint32_t width,
                        px_start start);

px_value px_graph_apply(px_graph *graph, const px_op *op, px_attributes attributes,
                        const px_value *inputs, uint32_t n_inputs);

/* Applies a given operator, as a gradient does with those of its own file. */
#define PX_APPLY_OWN(graph, op, attributes, ...)                                                   \
  px_graph_apply(graph, &(op), attributes, (const px_value[]){__VA_ARGS__},                        \
                 sizeof((const px_value[]){__VA_ARGS__}) / sizeof(px_value))

/* Applies the best build of an operator from ops.h. */
#define PX_APPLY_WITH(graph, name, attributes, ...)                                                \
  PX_APPLY_OWN(graph, *PX_SIMD_PICK(px_op_##name), attributes, __VA_ARGS__)
#define PX_APPLY(graph, name, ...) PX_APPLY_WITH(graph, name, (px_attributes){0}, __VA_ARGS__)

/* Items in a row of this value; 0 after a failure. */
int64_t px_graph_width(const px_graph *graph, px_value value);

/* Adds the backward operators. `gradients` has an entry for each value that the graph had before,
 * and gets the gradient of the sum of `loss` for every weight and table. */
PX_MUST_CHECK px_status px_graph_differentiate(px_graph *graph, px_value loss, px_value *gradients,
                                               px_error *err);
