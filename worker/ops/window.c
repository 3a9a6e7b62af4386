/* The sizes of a slide, and its stretches. */
#include "worker/ops/window.h"

enum { LAST = PX_MAX_PATCH_AXES - 1, MAX_PLANE = 1 << 28 };

static int64_t settle_axis(px_patch *patch, size_t axis, int64_t size) {
  const int64_t stride = patch->strides[axis],
                reach = (int64_t)(patch->sizes[axis] - 1) * patch->dilations[axis] + 1;
  if (reach > MAX_PLANE) return 0;
  if (patch->padding != PX_PAD_AS_GIVEN) {
    const int64_t total = PX_MAX((PX_CEIL_DIV(size, stride) - 1) * stride + reach - size, 0);
    patch->before[axis] = (int32_t)((total + (patch->padding == PX_PAD_SAME_LOWER)) / 2);
    patch->after[axis] = (int32_t)total - patch->before[axis];
  }
  const int64_t room = size + patch->before[axis] + patch->after[axis] - reach;
  if (room < 0) return 0;
  const int64_t steps = patch->rounds_up ? PX_CEIL_DIV(room, stride) : room / stride;
  return steps + !(patch->rounds_up && steps * stride >= size + patch->before[axis]);
}

px_slide px_slide_over(const px_kernel_args *args, const px_shape *x, const px_shape *weight) {
  px_slide self = {px_attributes_of(args)->patch, .n_in = 1, .n_out = 1, .n_taps = 1};
  px_patch *patch = &self.patch;
  if (x->rank < 3 || x->rank > 2 + PX_MAX_PATCH_AXES ||
      (patch->n_axes && patch->n_axes != x->rank - 2) || (weight && weight->rank != x->rank))
    return px_misfit(args,
                     "it takes a batch, channels and 1 to 3 more axes, as many as its patch has"),
           self;
  patch->n_axes = x->rank - 2;
  for (uint32_t back = 0; back < PX_MAX_PATCH_AXES; back++) {
    const size_t axis = LAST - back;
    self.in[axis] = back < patch->n_axes ? x->dims[x->rank - 1 - back] : 1;
    if (weight && back < patch->n_axes)
      patch->sizes[axis] = (int32_t)PX_MIN(weight->dims[x->rank - 1 - back], MAX_PLANE + 1);
    self.out[axis] = patch->sizes[axis] > 0 ? settle_axis(patch, axis, self.in[axis]) : 0;
    if (self.out[axis] < 1) return px_misfit(args, "its patch does not fit in its input"), self;
    if (self.in[axis] > MAX_PLANE || self.out[axis] > MAX_PLANE ||
        (self.n_in *= self.in[axis]) > MAX_PLANE || (self.n_out *= self.out[axis]) > MAX_PLANE ||
        (self.n_taps *= patch->sizes[axis]) > MAX_PLANE / self.n_out)
      return px_misfit(args, "its patches would hold more than 2^28 items of one channel"), self;
  }
  self.stride = patch->strides[LAST];
  return self;
}

px_shape px_slide_shape(const px_slide *slide, const px_shape *x, int64_t channels) {
  px_shape shape = {PX_F32, x->rank, {x->dims[0], channels}};
  for (uint32_t back = 0; back < slide->patch.n_axes && back + 2 < x->rank; back++)
    shape.dims[x->rank - 1 - back] = slide->out[LAST - back];
  return shape;
}

static int64_t seen_by(const px_slide *slide, size_t axis, int64_t output, int64_t tap) {
  return output * slide->patch.strides[axis] + tap * slide->patch.dilations[axis] -
         slide->patch.before[axis];
}

const px_stretch *px_stretches_list(const px_slide *slide, px_stretch *stretches) {
  const int32_t *sizes = slide->patch.sizes;
  for (int32_t tap = 0; tap < slide->n_taps; tap++) {
    const int64_t left = seen_by(slide, LAST, 0, tap % sizes[LAST]),
                  first = PX_MAX(PX_CEIL_DIV(-left, slide->stride), 0),
                  end =
                      PX_MIN(PX_CEIL_DIV(slide->in[LAST] - left, slide->stride), slide->out[LAST]);
    for (int64_t line = 0; first < end && line < slide->out[0] * slide->out[1]; line++) {
      const int64_t z = seen_by(slide, 0, line / slide->out[1], tap / sizes[LAST] / sizes[1]),
                    y = seen_by(slide, 1, line % slide->out[1], tap / sizes[LAST] % sizes[1]);
      if (z >= 0 && z < slide->in[0] && y >= 0 && y < slide->in[1])
        *stretches++ = (px_stretch){
            tap, (int32_t)(line * slide->out[LAST] + first),
            (int32_t)((z * slide->in[1] + y) * slide->in[LAST] + left + first * slide->stride),
            (int32_t)(end - first)};
    }
  }
  return stretches;
}
