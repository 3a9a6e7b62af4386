/* A typed, row-major view of memory that someone else owns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { PX_F32, PX_U32, PX_U64 } px_dtype;

enum {
  PX_MAX_RANK = 6,
  PX_UNBOUNDED = -1, /* as a plan's first dimension: no maximum is known before the run */
  PX_SHAPE_TEXT_BYTES = 160
};

/* In a plan, dims[0] is the most rows a step can have; at run time it is the rows this step has. */
typedef struct {
  px_dtype dtype;
  uint32_t rank;
  int64_t dims[PX_MAX_RANK];
} px_shape;

typedef struct {
  px_shape shape;
  void *data;
} px_tensor;

static inline px_shape px_matrix(px_dtype dtype, int64_t rows, int64_t columns) {
  return (px_shape){dtype, 2, {rows, columns}};
}

static inline int64_t px_rows(const px_tensor *tensor) { return tensor->shape.dims[0]; }

/* Items in one row: the product of all dimensions but the first. */
static inline int64_t px_shape_width(const px_shape *shape) {
  int64_t width = 1;
  for (uint32_t i = 1; i < shape->rank; i++) width *= shape->dims[i];
  return width;
}

static inline int64_t px_width(const px_tensor *tensor) { return px_shape_width(&tensor->shape); }

/* Not for a shape that is PX_UNBOUNDED. */
static inline size_t px_shape_bytes(const px_shape *shape) {
  return (size_t)(shape->dims[0] * px_shape_width(shape)) * (shape->dtype == PX_U64 ? 8 : 4);
}

bool px_shape_equal(const px_shape *a, const px_shape *b);

/* Writes "f32[256,16]", with "?" for an unbounded dimension, and returns `text`. */
const char *px_shape_text(const px_shape *shape, char text[PX_SHAPE_TEXT_BYTES]);

/* Whether none of the floats is a NaN or an infinity. */
bool px_floats_finite(const float *values, size_t count);
