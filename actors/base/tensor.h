/* A typed, row-major view of memory that someone else owns. */
#pragma once

#include "actors/base/status.h"

typedef enum { PX_F32, PX_U32, PX_U64, PX_I64 } px_dtype;

enum {
  PX_MAX_RANK = 8,
  PX_UNBOUNDED = -1, /* as the first dimension of a max shape: no maximum is known */
  PX_SHAPE_TEXT_BYTES = 192
};

#define PX_MAX_ITEMS (INT64_C(1) << 36)

/* A "max shape" is the shape with the most bytes that a tensor can have in any step.
 *
 * With rank 0, dims[0] is 1 for a scalar; 0 for a tensor that this step lacks, as when a worker has
 * no rows; and PX_UNBOUNDED in a max shape of which only the type is known. */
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

static inline px_shape px_scalar(px_dtype dtype) { return (px_shape){dtype, 0, {1}}; }
static inline px_shape px_vector(px_dtype dtype, int64_t size) {
  return (px_shape){dtype, 1, {size}};
}
static inline px_shape px_absent(px_dtype dtype) { return (px_shape){dtype, 0, {0}}; }
static inline px_shape px_unknown(px_dtype dtype) { return (px_shape){dtype, 0, {PX_UNBOUNDED}}; }
static inline bool px_is_absent(const px_shape *shape) { return !shape->rank && !shape->dims[0]; }

static inline size_t px_dtype_bytes(px_dtype dtype) {
  return dtype == PX_U64 || dtype == PX_I64 ? 8 : 4;
}

static inline int64_t px_rows(const px_tensor *tensor) { return tensor->shape.dims[0]; }

/* Items in one row: the product of all dimensions but the first. */
static inline int64_t px_shape_width(const px_shape *shape) {
  int64_t width = 1;
  for (uint32_t i = 1; i < shape->rank; i++) width *= shape->dims[i];
  return width;
}

static inline int64_t px_width(const px_tensor *tensor) { return px_shape_width(&tensor->shape); }

/* These are not for a shape that is PX_UNBOUNDED. */
static inline int64_t px_shape_items(const px_shape *shape) {
  return shape->dims[0] * px_shape_width(shape);
}
static inline int64_t px_items(const px_tensor *tensor) { return px_shape_items(&tensor->shape); }
static inline size_t px_shape_bytes(const px_shape *shape) {
  return (size_t)px_shape_items(shape) * px_dtype_bytes(shape->dtype);
}

/* For an untrusted shape: fails with PX_INVALID unless its sizes are safe to multiply. */
PX_MUST_CHECK px_status px_shape_check(const px_shape *shape, px_error *err);

bool px_shape_equal(const px_shape *a, const px_shape *b);

/* Writes "f32[256,16]", with "?" for an unbounded dimension, and returns `text`. */
const char *px_shape_text(const px_shape *shape, char text[PX_SHAPE_TEXT_BYTES]);
#define PX_SHAPE_TEXT(shape) px_shape_text(shape, (char[PX_SHAPE_TEXT_BYTES]){0})

/* Whether none of the floats is a NaN or an infinity. */
bool px_floats_finite(const float *values, size_t count);

/* Added one by one, in their order. */
double px_floats_sum(const float *values, size_t count);
