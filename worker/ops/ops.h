/* The operator registry: one entry for each id in graph/op.h. Built-in models, imported models and
 * all gradients are made of these operators. tensors.h has a function to apply most of them.
 *
 * A tensor may be absent in a step, as when a worker has no rows. Then so is all that is computed
 * from it, up to an operator that `takes_absent`. */
#pragma once

#include "actors/base/simd.h"
#include "worker/graph/graph.h"

/* One node on the way back, while the gradient of one of its inputs is built. */
typedef struct {
  px_attributes attributes;
  const px_value *in;
  uint32_t input;  /* the one whose gradient is wanted */
  px_value y, dy;  /* the node's output, and the gradient of that */
  px_value shared; /* free for what the inputs' gradients share; at first PX_NO_VALUE */
} px_backward;

struct px_writer;
struct px_written_op;

typedef enum { PX_TYPE_OF_INPUT, PX_GIVES_FLOATS, PX_GIVES_INTEGERS } px_typing;

typedef struct {
  px_op_id id;
  const char *name;
  /* The kernel; px_kernel describes its parts. `shape` is also called while the graph is built,
   * when only the `sizing` inputs are sure to have data. */
  px_shape (*shape)(const px_kernel_args *args);
  int64_t (*tile_rows)(const px_kernel_args *args);
  px_status (*run)(const px_kernel_args *args, int64_t begin, int64_t end);
  size_t (*scratch_bytes)(const px_kernel_args *args);

  /* Adds the operators for one input's gradient and returns it, or PX_NO_VALUE for zero. */
  px_value (*gradient)(px_graph *graph, px_backward *op);
  /* Or: the operator that gives the gradient of input 0 from all the inputs and then dy. */
  px_op_id backward;
  /* May be NULL. Returns one operator for the sum of value `self` and `other`, or PX_NO_VALUE. */
  px_value (*fuse_sum)(px_graph *graph, px_value self, px_value other);
  /* Writes it as ONNX nodes and returns their output. NULL if no built-in model may use it. */
  const char *(*onnx)(struct px_writer *to, const struct px_written_op *op);

  /* These have a bit for each input. */
  uint32_t floats, integers; /* it must hold those */
  uint32_t sizing;           /* its items decide the output's shape */
  uint32_t selecting;        /* its items choose among others, so the output is not linear in it */
  uint32_t unread;           /* only the gradient needs it */

  px_typing typing;
  bool takes_absent;    /* it has an output even if inputs are absent */
  bool takes_unbounded; /* `shape` copes with inputs of PX_UNBOUNDED rows */
  bool measures;        /* it needs its input's shape alone */
  bool joins;           /* all its inputs have one type */
  bool moves;           /* every item is one of input 0, or of any input if it `joins` */
} px_op;

/* An entry, as its members in order. A *_simd.c file has one for each CPU build (base/simd.h). */
#define PX_DEFINE_SIMD_OP(id, ...) const px_op PX_SIMD_NAME(id) = {id, __VA_ARGS__}
#define PX_DEFINE_OP(id, ...)                                                                      \
  PX_DEFINE_SIMD_OP(id, __VA_ARGS__);                                                              \
  extern const px_op id##_avx2 __attribute__((alias(#id "_portable")))

/* PX_NO_OP has a blank entry. */
const px_op *px_op_of(px_op_id id);

/* The fastest build that this CPU runs; another device finds its own by the kernel's `id`. The
 * kernel's attributes are its px_graph_node. */
px_kernel px_op_kernel(px_op_id id);

/* Adds an operator, after checking its inputs. What is constant is worked out at once. */
px_value px_graph_apply(px_graph *graph, px_op_id id, px_attributes attributes,
                        const px_value *inputs, uint32_t n_inputs);

#define PX_VALUES(...)                                                                             \
  (const px_value[]){__VA_ARGS__}, sizeof((const px_value[]){__VA_ARGS__}) / sizeof(px_value)
#define PX_APPLY_WITH(graph, id, attributes, ...)                                                  \
  px_graph_apply(graph, id, attributes, PX_VALUES(__VA_ARGS__))
#define PX_APPLY(graph, id, ...) PX_APPLY_WITH(graph, id, (px_attributes){0}, __VA_ARGS__)

/* Adds the backward operators. `gradients` has an entry for each value that the graph had before,
 * and gets the gradient of the sum of `loss`: PX_NO_VALUE where that is zero. */
PX_MUST_CHECK px_status px_graph_differentiate(px_graph *graph, px_value loss, px_value *gradients,
                                               px_error *err);
