/* What the operators' files share. */
#pragma once

#include "actors/base/memory.h"
#include "worker/ops/sweep.h"
#include "worker/ops/tensors.h"

#include <string.h>

static inline const px_attributes *px_attributes_of(const px_kernel_args *args) {
  return &((const px_graph_node *)args->attributes)->attributes;
}

static inline float *px_row_of(const px_tensor *tensor, int64_t row) {
  return (float *)tensor->data + row * px_width(tensor);
}

/* As many rows as input 0. */
static inline px_shape px_rows_by(const px_kernel_args *args, int64_t width) {
  return px_matrix(PX_F32, px_rows(args->in[0]), width);
}

/* For `shape`: says why the inputs do not fit, and returns a shape that is not used. */
PX_PRINTF(2) px_shape px_shape_error(const px_kernel_args *args, const char *format, ...);

/* The same for two inputs that do not go together. */
px_shape px_mismatch(const px_kernel_args *args, uint32_t a, uint32_t b);

/* Counts a negative axis from the end. Returns false after a shape error. */
bool px_find_axis(const px_kernel_args *args, int64_t given, uint32_t rank, uint32_t *axis);

/* The axes that an input lists, as bits. */
bool px_find_axes(const px_kernel_args *args, const px_tensor *given, uint32_t rank,
                  uint32_t *axes);

/* The shape that an input lists. */
px_shape px_listed_shape(const px_kernel_args *args, const px_tensor *sizes, px_dtype dtype);

/* Widens `shape` to what it and `other` broadcast to. Returns false if they do not. */
bool px_broadcast(px_shape *shape, const px_shape *other);

/* The product of the sizes of axes [first, end). */
static inline int64_t px_items_in_axes(const px_shape *shape, uint32_t first, uint32_t end) {
  int64_t product = 1;
  for (uint32_t i = first; i < end; i++) product *= shape->dims[i];
  return product;
}

/* A tensor seen as (outer, size, inner), where `size` is that of one axis. */
typedef struct {
  uint32_t axis;
  int64_t outer, size, inner;
} px_axis_view;

px_axis_view px_view_around(const px_kernel_args *args, const px_shape *shape, int64_t axis);

/* The first of the `outer` slices that a tile has if it starts at this row of the output. */
static inline int64_t px_outer_at(const px_kernel_args *args, px_axis_view view, int64_t row) {
  return row * view.outer / px_rows(args->out);
}

static inline const int64_t *px_integers_of(const px_tensor *tensor) { return tensor->data; }

static inline px_shape px_same_shape(const px_kernel_args *args) { return args->in[0]->shape; }

static inline px_shape px_one_by_one(const px_kernel_args *args) {
  (void)args;
  return px_matrix(PX_F32, 1, 1);
}

/* For a gradient that can be added onto a sum so far, which is then input `slot`: the `fuse_sum`
 * that gives it that input, and how its kernel starts a tile, from that sum or from zeros. */
px_value px_onto_sum(px_graph *graph, px_value self, uint32_t slot, px_value sum);
void px_start_sum(const px_kernel_args *args, uint32_t slot, int64_t begin, int64_t end);

/* Adds to a sweep the part of `whole` that the bounds of a slice or a slice_back name. */
void px_sweep_add_slice(px_sweep *sweep, const px_kernel_args *args, const px_tensor *whole);

enum { PX_IN_SLICE_SUM = 6 }; /* slice_back's sum so far */

/* For operators that only stream memory: about 128 KB of output, which is worth a hand-off. */
static inline int64_t px_streaming_tile(const px_kernel_args *args) {
  return 32768 / PX_MAX(px_width(args->out), 1) + 1;
}

/* The same by the size of input 0. */
static inline int64_t px_reading_tile(const px_kernel_args *args) {
  return px_rows(args->out) * 32768 / PX_MAX(px_items(args->in[0]), 1) + 1;
}
