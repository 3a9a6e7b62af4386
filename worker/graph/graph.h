/* A model as a graph of operators, each with one output. Inputs come before their users.
 *
 * Building never needs checking call by call: the first failure is kept, later calls do nothing,
 * and px_graph_check reports it.
 *
 * The batch size is symbolic. Every shape is worked out at three batch sizes, the probes: the
 * smallest, a middle one and the largest. Operators are added by px_graph_apply, in ops/ops.h. */
#pragma once

#include "actors/kinds/kernel.h"
#include "worker/graph/heap.h"
#include "worker/graph/op.h"

typedef uint32_t px_value; /* a position in the graph */

#define PX_NO_VALUE UINT32_MAX

enum { PX_PROBES = 3, PX_MAX_VALUES = 100000 };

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

/* How a weight is initialised: uniform in [-limit, limit), plus `offset`, unless there are
 * `values`. In a table only the first `width` columns are random. */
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
  const void *known[PX_PROBES]; /* its items at each probe, if they are constant */
  bool requires_grad;           /* it holds floats, and may depend on a weight */
  uint32_t index;               /* an input's output of the source; a table's id; see bodies.h */
  px_start start;               /* of a weight or a table's new rows */
  bool averaged, bounded;       /* of a table: running statistics; it never gains or loses rows */
  px_op_id op;                  /* PX_NO_OP for any other kind of node */
  px_attributes attributes;
  uint32_t n_inputs;
  px_value *inputs; /* a table's one input is its keys */
} px_graph_node;

typedef struct {
  px_graph_node *nodes;
  size_t n_nodes, capacity;
  uint32_t n_tables;
  px_heap heap;       /* for whatever must live as long as the graph */
  px_value rows;      /* unless 0, a value whose first size is the batch's */
  const char *origin; /* unless NULL, the ONNX node that new operators are named for */
  px_error failure;
} px_graph;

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

/* From now on the first size of this input is the batch's, from `fewest_rows` to the one that it
 * has. */
void px_graph_vary(px_graph *graph, px_value input, int64_t fewest_rows);

/* `data` must live as long as the graph. */
px_value px_graph_tensor(px_graph *graph, px_shape shape, const void *data);
px_value px_graph_weight(px_graph *graph, const char *name, px_shape shape, px_start start);

/* The rows of a table of ids, one for each of `keys`. Tables are numbered from 1. */
px_value px_graph_table(px_graph *graph, const char *name, px_value keys, px_shape shape,
                        px_start start);

extern const char *const px_precision_names[];

/* Sets the precision of every matmul that the graph has so far. */
void px_graph_set_precision(px_graph *graph, px_precision precision);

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
