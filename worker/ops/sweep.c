/* Merges contiguous axes, and hands the two innermost ones to a loop for each index of the rest. */
#include "worker/ops/sweep.h"

#include <string.h>

void px_strides_of(const px_shape *shape, int64_t strides[PX_MAX_RANK]) {
  int64_t stride = (int64_t)px_dtype_bytes(shape->dtype);
  for (uint32_t axis = shape->rank; axis--; stride *= shape->dims[axis])
    strides[axis] = shape->dims[axis] == 1 ? 0 : stride;
}

void px_sweep_add(px_sweep *sweep, const px_tensor *tensor) {
  sweep->at[sweep->count] = tensor->data;
  px_strides_of(&tensor->shape,
                sweep->strides[sweep->count++] + sweep->over.rank - tensor->shape.rank);
}

px_sweep px_sweep_into(const px_tensor *out, const px_tensor *const *in, uint32_t count) {
  px_sweep sweep = {.over = out->shape};
  for (uint32_t i = 0; i <= count; i++) px_sweep_add(&sweep, i ? in[i - 1] : out);
  return sweep;
}

/* Innermost first. Returns their number, at least 2. */
static uint32_t merge_axes(const px_sweep *sweep, int64_t n_rows, int64_t *sizes,
                           int64_t strides[][PX_MAX_SWEPT]) {
  uint32_t count = 0;
  for (uint32_t axis = sweep->over.rank; axis--;) {
    const int64_t size = axis ? sweep->over.dims[axis] : n_rows;
    if (size == 1) continue;
    bool follows = count > 0;
    for (uint32_t i = 0; follows && i < sweep->count; i++)
      follows = sweep->strides[i][axis] == strides[count - 1][i] * sizes[count - 1];
    if (follows) {
      sizes[count - 1] *= size;
      continue;
    }
    for (uint32_t i = 0; i < sweep->count; i++) strides[count][i] = sweep->strides[i][axis];
    sizes[count++] = size;
  }
  while (count < 2) sizes[count++] = 1;
  return count;
}

void px_sweep_run(const px_sweep *sweep, int64_t begin, int64_t end, px_plane_work *work) {
  if (!px_shape_items(&sweep->over)) return;
  int64_t sizes[PX_MAX_RANK], strides[PX_MAX_RANK][PX_MAX_SWEPT] = {{0}}, done[PX_MAX_RANK] = {0};
  const uint32_t n_axes = merge_axes(sweep, end - begin, sizes, strides);
  px_plane plane = {.n_inner = sizes[0], .n_outer = sizes[1], .function = sweep->function};
  memcpy(plane.inner, strides[0], sizeof plane.inner);
  memcpy(plane.outer, strides[1], sizeof plane.outer);
  for (uint32_t i = 0; i < sweep->count; i++)
    plane.at[i] = sweep->at[i] + begin * sweep->strides[i][0];
  for (uint32_t axis = 0; axis < n_axes;) {
    work(&plane);
    for (axis = 2; axis < n_axes; axis++) {
      const int64_t steps = ++done[axis] < sizes[axis] ? 1 : 1 - sizes[axis];
      for (uint32_t i = 0; i < sweep->count; i++) plane.at[i] += steps * strides[axis][i];
      if (steps == 1) break;
      done[axis] = 0;
    }
  }
}

#define COPY(name, type)                                                                           \
  static void name(const px_plane *plane) {                                                        \
    const int64_t size = sizeof(type), to = plane->inner[0] / size, from = plane->inner[1] / size, \
                  count = plane->n_inner;                                                          \
    for (int64_t line = 0; line < plane->n_outer; line++) {                                        \
      __typeof__(type) *restrict out = PX_LINE(type, plane, 0, line);                              \
      const type *restrict in = PX_LINE(type, plane, 1, line);                                     \
      if (to == 1 && from == 1 && count == 16) /* the usual embedding, without a call */           \
        memcpy(out, in, 16 * sizeof(type));                                                        \
      else if (to == 1 && from == 1)                                                               \
        memcpy(out, in, (size_t)(count * size));                                                   \
      else if (to == 1 && from == 0)                                                               \
        for (int64_t i = 0; i < count; i++) out[i] = *in;                                          \
      else                                                                                         \
        for (int64_t i = 0; i < count; i++) out[i * to] = in[i * from];                            \
    }                                                                                              \
  }

COPY(copy_floats, float)
COPY(copy_integers, int64_t)

void px_sweep_copy(const px_sweep *sweep, int64_t begin, int64_t end) {
  px_sweep_run(sweep, begin, end, sweep->over.dtype == PX_F32 ? copy_floats : copy_integers);
}
