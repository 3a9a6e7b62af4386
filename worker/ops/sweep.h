/* Strided iteration over several tensors at once, as in NumPy's nditer. */
#pragma once

#include "actors/base/tensor.h"

enum { PX_MAX_SWEPT = 4 };

/* The two innermost axes, after merging those that can be. Strides are in bytes. */
typedef struct {
  char *at[PX_MAX_SWEPT];
  int64_t inner[PX_MAX_SWEPT], outer[PX_MAX_SWEPT];
  int64_t n_inner, n_outer;
  uint32_t function; /* the sweep's */
} px_plane;

typedef void px_plane_work(const px_plane *plane);

typedef struct {
  px_shape over;
  uint32_t count, function; /* the latter is for the work to read */
  char *at[PX_MAX_SWEPT];
  int64_t strides[PX_MAX_SWEPT][PX_MAX_RANK];
} px_sweep;

/* In bytes; 0 along an axis of one item. */
void px_strides_of(const px_shape *shape, int64_t strides[PX_MAX_RANK]);

/* Adds a tensor that broadcasts to the sweep's shape. */
void px_sweep_add(px_sweep *sweep, const px_tensor *tensor);

/* A sweep over `out`, and then `count` inputs that broadcast to it. */
px_sweep px_sweep_into(const px_tensor *out, const px_tensor *const *in, uint32_t count);

/* Visits [begin, end) of the first axis, in row-major order. */
void px_sweep_run(const px_sweep *sweep, int64_t begin, int64_t end, px_plane_work *work);

/* Copies the second tensor to the first. */
void px_sweep_copy(const px_sweep *sweep, int64_t begin, int64_t end);

#define PX_LINE(type, plane, operand, line)                                                        \
  ((type *)(void *)((plane)->at[operand] + (line) * (plane)->outer[operand]))
