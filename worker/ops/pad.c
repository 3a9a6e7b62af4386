/* Padding, and so tiling, which is padding that wraps around. */
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

enum { IN_PADS = 1, IN_AXES, IN_FILLER, IN_INNER_SHAPE = IN_FILLER };

typedef struct {
  px_shape inner, outer;
  int64_t before[PX_MAX_RANK];
  px_border border;
} frame;

static frame frame_around(const px_kernel_args *args, px_shape inner) {
  frame self = {inner, inner, .border = px_attributes_of(args)->function};
  const int64_t count = px_items(args->in[IN_AXES]), *pads = args->in[IN_PADS]->data;
  uint32_t axes, axis;
  if (px_items(args->in[IN_PADS]) != 2 * count)
    return px_misfit(args, "it needs two pads for each axis"), self;
  if (!px_find_axes(args, args->in[IN_AXES], inner.rank, &axes)) return self;
  for (int64_t i = 0;
       i < count && px_find_axis(args, px_integers_of(args->in[IN_AXES])[i], inner.rank, &axis);
       i++) {
    const int64_t least = PX_MIN(pads[i], pads[count + i]), most = PX_MAX(pads[i], pads[count + i]);
    /* Any border but a fill needs an item to repeat. */
    const int64_t left = inner.dims[axis] + (self.border == PX_WRAP ? PX_MIN(least, 0) : 0);
    if (least < -PX_MAX_ITEMS || most > PX_MAX_ITEMS || inner.dims[axis] + least + most < 0 ||
        (self.border != PX_FILL && most > 0 && left < 1))
      return px_misfit(args, "axis %u cannot be padded that far", axis), self;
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
      if (self->border == PX_FILL) return -1;
      /* Only what a negative pad leaves wraps around. */
      const int64_t first = self->border == PX_WRAP ? PX_MAX(-self->before[axis], 0) : 0,
                    end = PX_MIN(size, self->outer.dims[axis] - self->before[axis]),
                    period = self->border == PX_WRAP ? end - first : PX_MAX(2 * size - 2, 1),
                    phase = first + ((place - first) % period + period) % period;
      place = self->border == PX_EDGE ? (place < 0 ? 0 : size - 1)
              : phase < size          ? phase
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
  float *out = memset(args->out->data, 0, px_shape_bytes(&self.inner));
  for (int64_t at = 0, count = px_items(args->in[0]); at < count; at++) {
    const int64_t source = source_of(&self, at);
    if (source >= 0) out[source] += ((const float *)args->in[0]->data)[at];
  }
  return PX_OK;
}

static px_shape pad_shape(const px_kernel_args *args) {
  if (px_items(args->in[IN_FILLER]) != 1) return px_misfit(args, "it pads with a single number");
  return frame_around(args, args->in[0]->shape).outer;
}

static px_status run_pad(const px_kernel_args *args, int64_t begin, int64_t end) {
  const frame self = frame_around(args, args->in[0]->shape);
  const int64_t size = (int64_t)px_dtype_bytes(self.inner.dtype), width = px_width(args->out);
  for (int64_t at = begin * width; at < end * width; at++) {
    const int64_t source = source_of(&self, at);
    memcpy((char *)args->out->data + at * size,
           source < 0 ? args->in[IN_FILLER]->data : (char *)args->in[0]->data + source * size,
           (size_t)size);
  }
  return PX_OK;
}

static void pad_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                         px_value *gradients) {
  static const px_op back = {{"pad_back", pad_back_shape, NULL, run_pad_back},
                             .general = true,
                             .sizing = 1 << IN_INNER_SHAPE};
  const px_graph_node node = graph->nodes[self];
  const px_value *in = node.inputs, shape = px_shape_of(graph, in[0]);
  if (wanted[0])
    gradients[0] =
        PX_APPLY_OWN(graph, back, node.attributes, upstream, in[IN_PADS], in[IN_AXES], shape);
  if (!wanted[IN_FILLER]) return;
  const px_value zeros = px_zeros_like(graph, in[0]),
                 outside = px_pad(graph, zeros, in[IN_PADS], in[IN_AXES], node.attributes.function,
                                  px_real(graph, 1));
  gradients[IN_FILLER] = px_sum_like(graph, px_multiply(graph, upstream, outside), in[IN_FILLER]);
}

px_value px_pad(px_graph *graph, px_value x, px_value pads, px_value axes, px_border border,
                px_value filler) {
  enum { LISTS = 1 << IN_PADS | 1 << IN_AXES };
  static const px_op op = {{"pad", pad_shape, px_streaming_tile, run_pad},
                           pad_gradient,
                           .general = true,
                           .sizing = LISTS,
                           .integers = LISTS};
  return PX_APPLY_OWN(graph, op, (px_attributes){.function = border}, x, pads, axes,
                      px_as_type_of(graph, filler, x));
}
