/* Works out a window's padding and output sizes, and lists the inputs that each tap sees. */
#include "worker/ops/window.h"

enum { LAST = PX_MAX_WINDOW_AXES - 1, MAX_PLANE = 1 << 28 };

static int64_t settle_axis(px_window *window, size_t axis, int64_t size) {
  const int64_t stride = window->strides[axis],
                reach = (int64_t)(window->sizes[axis] - 1) * window->dilations[axis] + 1;
  if (reach > MAX_PLANE) return 0;
  if (window->auto_pad != PX_AUTO_PAD_NONE) {
    const int64_t total = PX_MAX((PX_CEIL_DIV(size, stride) - 1) * stride + reach - size, 0);
    window->before[axis] = (int32_t)((total + (window->auto_pad == PX_AUTO_PAD_LOWER)) / 2);
    window->after[axis] = (int32_t)total - window->before[axis];
  }
  const int64_t room = size + window->before[axis] + window->after[axis] - reach;
  if (room < 0) return 0;
  const int64_t steps = window->ceil_mode ? PX_CEIL_DIV(room, stride) : room / stride;
  return steps + !(window->ceil_mode && steps * stride >= size + window->before[axis]);
}

px_slide px_slide_over(const px_kernel_args *args, const px_shape *weight) {
  const px_shape *x = &args->in[0]->shape;
  px_slide self = {px_attributes_of(args)->window, .n_in = 1, .n_out = 1, .n_taps = 1};
  px_window *window = &self.window;
  if (x->rank < 3 || x->rank > 2 + PX_MAX_WINDOW_AXES ||
      (window->n_axes && window->n_axes != x->rank - 2) || (weight && weight->rank != x->rank))
    return px_shape_error(
               args, "it takes a batch, channels and 1 to 3 more axes, as many as its kernel has"),
           self;
  window->n_axes = x->rank - 2;
  for (uint32_t back = 0; back < PX_MAX_WINDOW_AXES; back++) {
    const size_t axis = LAST - back;
    self.in[axis] = back < window->n_axes ? x->dims[x->rank - 1 - back] : 1;
    if (weight && back < window->n_axes)
      window->sizes[axis] = (int32_t)PX_MIN(weight->dims[x->rank - 1 - back], MAX_PLANE + 1);
    self.out[axis] = window->sizes[axis] > 0 ? settle_axis(window, axis, self.in[axis]) : 0;
    if (self.out[axis] < 1)
      return px_shape_error(args, "its kernel does not fit in its input"), self;
    if (self.in[axis] > MAX_PLANE || self.out[axis] > MAX_PLANE ||
        (self.n_in *= self.in[axis]) > MAX_PLANE || (self.n_out *= self.out[axis]) > MAX_PLANE ||
        (self.n_taps *= window->sizes[axis]) > MAX_PLANE / self.n_out)
      return px_shape_error(args, "its windows would hold more than 2^28 items of one channel"),
             self;
  }
  self.stride = window->strides[LAST];
  return self;
}

px_shape px_slide_shape(const px_slide *slide, const px_shape *x, int64_t channels) {
  px_shape shape = {PX_F32, x->rank, {x->dims[0], channels}};
  for (uint32_t back = 0; back < slide->window.n_axes && back + 2 < x->rank; back++)
    shape.dims[x->rank - 1 - back] = slide->out[LAST - back];
  return shape;
}

static int64_t seen_by(const px_slide *slide, size_t axis, int64_t output, int64_t tap) {
  return output * slide->window.strides[axis] + tap * slide->window.dilations[axis] -
         slide->window.before[axis];
}

const px_stretch *px_stretches_list(const px_slide *slide, px_stretch *stretches) {
  const int32_t *sizes = slide->window.sizes;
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
