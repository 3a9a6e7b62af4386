/* Appends to an ONNX graph. Values are names. After running out of memory it does nothing more. */
#pragma once

#include "worker/models/onnx/file.h"

/* Start it with the members up to `graph`. */
typedef struct {
  px_heap *heap;
  px_onnx_graph *graph;
  size_t n_named;
  bool failed;
  px_onnx_node *newest;
} px_writer;

/* Empty after a failure. */
PX_PRINTF(2) char *px_writer_text(px_writer *self, const char *format, ...);

/* Adds a node with one output, and returns that. */
const char *px_write_node(px_writer *self, const char *type, const char *const *inputs,
                          size_t n_inputs);
#define PX_WRITE(self, type, ...)                                                                  \
  px_write_node(self, type, (const char *const[]){__VA_ARGS__},                                    \
                sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

/* Appends a node that exists. */
void px_write_again(px_writer *self, px_onnx_node *node);

/* Gives the newest node an attribute, and passes `value` through. */
const char *px_write_setting(px_writer *self, const char *value, const char *name, int64_t setting);

void px_write_settings(px_writer *self, const char *name, const int64_t *settings, size_t count);

/* The items are copied. */
const char *px_write_constant(px_writer *self, px_shape shape, const void *items);
#define PX_WRITE_LIST(self, ...)                                                                   \
  px_write_constant(self,                                                                          \
                    px_vector(PX_I64, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),   \
                    (const int64_t[]){__VA_ARGS__})

/* An initializer with no data yet. NULL after a failure. */
px_onnx_tensor *px_write_initializer(px_writer *self, const char *name, const px_shape *shape);

/* Says that its data is in another file. */
void px_write_external(px_writer *self, px_onnx_tensor *tensor, const char *location, size_t offset,
                       size_t size);

/* A matrix whose rows are the batch. With a `width` of PX_UNBOUNDED that is free too. */
void px_write_port(px_writer *self, bool output, const char *name, px_dtype dtype, int64_t width);

/* The place of each of `wanted` among `count` rising `keys`, or `count` if it is not there. */
const char *px_write_search(px_writer *self, const char *keys, int64_t count, const char *wanted);
