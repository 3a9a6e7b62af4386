/* Appends to an ONNX graph. Values are names. After running out of memory it does nothing more. */
#pragma once

#include "worker/graph/graph.h"

#include <onnx.pb-c.h>

typedef struct px_writer {
  px_heap *heap;           /* set by the caller: holds all that is written */
  Onnx__GraphProto *graph; /* set by the caller */
  size_t n_named;
  bool failed;
  Onnx__NodeProto *newest;
} px_writer;

/* What an operator's `onnx` function writes. It returns NULL if this node has no ONNX form. */
typedef struct px_written_op {
  const px_graph *graph;
  const px_graph_node *node;
  const char *const *in; /* its inputs' names */
  /* If ids are ragged: the names of each id's field and value, (batch, ids), and of its row of the
   * table before that value scales it. */
  const char *fields, *values, *embeddings;
} px_written_op;

/* Empty after a failure. */
PX_PRINTF(2) char *px_writer_text(px_writer *self, const char *format, ...);

/* Adds a node with one output, and returns that. */
const char *px_write_node(px_writer *self, const char *type, const char *const *inputs,
                          size_t n_inputs);
#define PX_WRITE(self, type, ...)                                                                  \
  px_write_node(self, type, (const char *const[]){__VA_ARGS__},                                    \
                sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

/* Appends a node that exists. */
void px_write_again(px_writer *self, Onnx__NodeProto *node);

/* Gives the newest node an attribute, and passes `value` through. */
const char *px_write_attribute(px_writer *self, const char *value, const char *name,
                               int64_t integer);

void px_write_list_attribute(px_writer *self, const char *name, const int64_t *integers,
                             size_t count);

/* The items are copied. */
const char *px_write_constant(px_writer *self, px_shape shape, const void *items);
#define PX_WRITE_LIST(self, ...)                                                                   \
  px_write_constant(self,                                                                          \
                    px_vector(PX_I64, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),   \
                    (const int64_t[]){__VA_ARGS__})

const char *px_write_integer(px_writer *self, int64_t value);
const char *px_write_float(px_writer *self, float value);

/* x[first:end] along an axis, and two matrices side by side. */
const char *px_write_slice(px_writer *self, const char *x, int64_t axis, int64_t first,
                           int64_t end);
const char *px_write_concat(px_writer *self, const char *a, const char *b);

/* An initializer with no data yet. NULL after a failure. */
Onnx__TensorProto *px_write_initializer(px_writer *self, const char *name, const px_shape *shape);

/* Says that its data is in another file. */
void px_write_external(px_writer *self, Onnx__TensorProto *tensor, const char *location,
                       size_t offset, size_t size);

/* A matrix whose rows are the batch. With a `width` of PX_UNBOUNDED that is free too. */
void px_write_port(px_writer *self, bool output, const char *name, px_dtype dtype, int64_t width);

/* The place of each of `wanted` among `count` rising `keys`, or `count` if it is not there. */
const char *px_write_search(px_writer *self, const char *keys, int64_t count, const char *wanted);
