/* Padding, and so tiling, which is padding that wraps around. */
#include "worker/ops/support.h"

enum { IN_PADS = 1, IN_AXES, IN_FILLER, IN_INNER_SHAPE = IN_FILLER };
enum { LISTS = 1 << IN_PADS | 1 << IN_AXES };

typedef struct {
  px_shape inner, outer;
  int64_t before[PX_MAX_RANK];
  px_pad_mode mode;
} frame;

static frame frame_around(const px_kernel_args *args, px_shape inner) {
  frame self = {inner, inner, .mode = px_attributes_of(args)->pad_mode};
  const int64_t count = px_items(args->in[IN_AXES]), *pads = args->in[IN_PADS]->data,
                *listed = args->in[IN_AXES]->data;
  uint32_t axes, axis;
  if (px_items(args->in[IN_PADS]) != 2 * count)
    return px_shape_error(args, "it needs two pads for each axis"), self;
  if (!px_find_axes(args, args->in[IN_AXES], inner.rank, &axes)) return self;
  for (int64_t i = 0; i < count && px_find_axis(args, listed[i], inner.rank, &axis); i++) {
    const int64_t least = PX_MIN(pads[i], pads[count + i]), most = PX_MAX(pads[i], pads[count + i]);
    /* Any mode but a constant needs an item to repeat. */
    const int64_t left = inner.dims[axis] + (self.mode == PX_PAD_WRAP ? PX_MIN(least, 0) : 0);
    if (least < -PX_MAX_ITEMS || most > PX_MAX_ITEMS || inner.dims[axis] + least + most < 0 ||
        (self.mode != PX_PAD_CONSTANT && most > 0 && left < 1))
      return px_shape_error(args, "axis %u cannot be padded that far", axis), self;
    self.before[axis] = pads[i];
    self.outer.dims[axis] += pads[i] + pads[count + i];
  }
  return self;
}

/* The inner item that an outer one shows, or -1. */
static int64_t source_of(const frame *self, int64_t at) {
  int64_t source = 0, stride = 1;
  for (uint32_t axis = self->inner.rank; axis--;
       at /= self->outer.dims[axis], stride *= self->inner.dims[axis]) {
    const int64_t size = self->inner.dims[axis];
    int64_t place = at % self->outer.dims[axis] - self->before[axis];
    if (place < 0 || place >= size) {
      if (self->mode == PX_PAD_CONSTANT) return -1;
      /* Only what a negative pad leaves wraps around. */
      const int64_t first = self->mode == PX_PAD_WRAP ? PX_MAX(-self->before[axis], 0) : 0,
                    end = PX_MIN(size, self->outer.dims[axis] - self->before[axis]),
                    period = self->mode == PX_PAD_WRAP ? end - first : PX_MAX(2 * size - 2, 1),
                    phase = first + ((place - first) % period + period) % period;
      place = self->mode == PX_PAD_EDGE ? (place < 0 ? 0 : size - 1)
              : phase < size            ? phase
                                        : period - phase;
    }
    source += place * stride;
  }
  return source;
}

/* dy, pads, axes, the shape of x -> for each item of x, the sum over the places that show it. */
static px_shape pad_back_shape(const px_kernel_args *args) {
  return px_listed_shape(args, args->in[IN_INNER_SHAPE], PX_F32);
}

static px_status run_pad_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const frame self = frame_around(args, args->out->shape);
  const float *dy = args->in[0]->data;
  float *dx = memset(args->out->data, 0, px_shape_bytes(&self.inner));
  for (int64_t at = 0, count = px_items(args->in[0]); at < count; at++) {
    const int64_t source = source_of(&self, at);
    if (source >= 0) dx[source] += dy[at];
  }
  return PX_OK;
}

PX_DEFINE_OP(PX_OP_PAD_BACK, "pad_back", pad_back_shape, .run = run_pad_back,
             .sizing = 1 << IN_INNER_SHAPE);

/* x, pads, axes, the constant -> x with those pads; a negative one cuts items off. */
static px_shape pad_shape(const px_kernel_args *args) {
  if (px_items(args->in[IN_FILLER]) != 1)
    return px_shape_error(args, "it pads with a single number");
  return frame_around(args, args->in[0]->shape).outer;
}

static px_status run_pad(const px_kernel_args *args, int64_t begin, int64_t end) {
  const char *x = args->in[0]->data, *filler = args->in[IN_FILLER]->data;
  const frame self = frame_around(args, args->in[0]->shape);
  const int64_t size = (int64_t)px_dtype_bytes(self.inner.dtype), width = px_width(args->out);
  for (int64_t at = begin * width; at < end * width; at++) {
    const int64_t source = source_of(&self, at);
    memcpy((char *)args->out->data + at * size, source < 0 ? filler : x + source * size,
           (size_t)size);
  }
  return PX_OK;
}

static px_value pad_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0], pads = op->in[IN_PADS], axes = op->in[IN_AXES];
  if (op->input == 0)
    return PX_APPLY_WITH(graph, PX_OP_PAD_BACK, op->attributes, op->dy, pads, axes,
                         px_shape_of(graph, x));
  const px_value zeros = px_full_like(graph, x, 0),
                 outside =
                     px_pad(graph, zeros, pads, axes, op->attributes.pad_mode, px_float(graph, 1));
  return px_sum_like(graph, px_multiply(graph, op->dy, outside), op->in[IN_FILLER]);
}

PX_DEFINE_OP(PX_OP_PAD, "pad", pad_shape, px_streaming_tile, run_pad, .gradient = pad_gradient,
             .integers = LISTS, .sizing = LISTS);

px_value px_pad(px_graph *graph, px_value x, px_value pads, px_value axes, px_pad_mode mode,
                px_value filler) {
  return PX_APPLY_WITH(graph, PX_OP_PAD, (px_attributes){.pad_mode = mode}, x, pads, axes,
                       px_as_type_of(graph, filler, x));
}
