/* Operators that read items by index. Their gradients add in the order of the indices. */
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

#include <inttypes.h>

/* A tensor as (outer, size, stride) around an axis. Of each stride, `inner` items from `first` on
 * are read: all, unless the attributes' `count` names some of a table's columns. */
typedef struct {
  uint32_t axis;
  int64_t outer, size, stride, first, inner;
} layout;

static layout layout_of(const px_kernel_args *args, const px_shape *shape) {
  const px_attributes *attributes = px_attributes_of(args);
  layout self = {.first = attributes->first};
  if (!px_find_axis(args, attributes->axis, shape->rank, &self.axis)) return self;
  self.outer = px_span_of_axes(shape, 0, self.axis);
  self.size = shape->dims[self.axis];
  self.stride = px_span_of_axes(shape, self.axis + 1, shape->rank);
  self.inner = attributes->count ? attributes->count : self.stride;
  return self;
}

PX_INLINE int64_t offset_of(const layout *self, int64_t index) {
  return (index < 0 ? index + self->size : index) * self->stride + self->first;
}

static void check_indices(const px_kernel_args *args, const px_tensor *indices, int64_t size) {
  const int64_t *items = indices->data, count = items ? px_items(indices) : 0;
  int64_t n_bad = 0;
  for (int64_t i = 0; i < count; i++) n_bad += items[i] < -size || items[i] >= size;
  for (int64_t i = 0; n_bad && i < count; i++)
    if (items[i] < -size || items[i] >= size) {
      px_misfit(args, "index %" PRId64 " is not among the %" PRId64 " that there are", items[i],
                size);
      return;
    }
}

PX_INLINE void add_floats(float *restrict to, const float *restrict from, int64_t count) {
  if (count == 1)
    *to += *from;
  else
    for (int64_t i = 0; i < count; i++) to[i] += from[i];
}

/* dy, indices, x or its shape -> zeros, with dy added where it came from. */
static px_shape gather_back_shape(const px_kernel_args *args) {
  return px_attributes_of(args)->count ? args->in[2]->shape
                                       : px_listed_shape(args, args->in[2], PX_F32);
}

static px_value source_shape(px_graph *graph, const px_graph_node *node) {
  return node->attributes.count ? node->inputs[0] : px_shape_of(graph, node->inputs[0]);
}

static int64_t gather_back_tile(const px_kernel_args *args) {
  return layout_of(args, &args->out->shape).axis ? px_streaming_tile(args) : px_rows(args->out);
}

static px_status run_gather_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args, &args->out->shape);
  const int64_t count = px_items(args->in[1]), *indices = args->in[1]->data,
                rows = px_rows(args->out);
  memset(px_row_of(args->out, begin), 0,
         (size_t)((end - begin) * px_width(args->out)) * sizeof(float));
  for (int64_t outer = begin * self.outer / rows; outer < end * self.outer / rows; outer++) {
    float *out = (float *)args->out->data + outer * self.size * self.stride;
    const float *upstream = (const float *)args->in[0]->data + outer * count * self.inner;
    for (int64_t i = 0; i < count; i++)
      add_floats(out + offset_of(&self, indices[i]), upstream + i * self.inner, self.inner);
  }
  return PX_OK;
}

static const px_op gather_back = {{"gather_back", gather_back_shape, gather_back_tile,
                                   run_gather_back},
                                  .general = true,
                                  .sizing = 1 << 2},
                   lookup_back = {{"lookup_back", gather_back_shape, NULL, run_gather_back},
                                  .general = true};

/* x, indices -> x with `axis` replaced by the indices' axes. */
static px_shape gather_shape(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape, *indices = &args->in[1]->shape;
  const layout self = layout_of(args, x);
  if (args->err->status != PX_OK) return *x;
  if (x->rank - 1 + indices->rank > PX_MAX_RANK)
    return px_misfit(args, "a tensor has at most %d axes", PX_MAX_RANK);
  check_indices(args, args->in[1], self.size);
  px_shape shape = px_scalar(x->dtype);
  for (uint32_t i = 0; i < x->rank; i++)
    if (i != self.axis)
      shape.dims[shape.rank++] = px_attributes_of(args)->count ? self.inner : x->dims[i];
    else
      for (uint32_t j = 0; j < indices->rank; j++) shape.dims[shape.rank++] = indices->dims[j];
  return shape;
}

/* Pieces of the commonest sizes are copied without a call. */
PX_INLINE void copy_pieces(const px_kernel_args *args, const layout *self, int64_t begin,
                           int64_t end, size_t piece_bytes) {
  const int64_t count = px_items(args->in[1]), *indices = args->in[1]->data,
                item_bytes = (int64_t)px_dtype_bytes(args->out->shape.dtype);
  char *out = (char *)args->out->data + (size_t)begin * piece_bytes;
  for (int64_t outer = begin / count; outer * count < end; outer++) {
    const char *in =
        (const char *)args->in[0]->data + outer * self->size * self->stride * item_bytes;
    for (int64_t i = PX_MAX(begin - outer * count, 0), stop = PX_MIN(end - outer * count, count);
         i < stop; i++, out += piece_bytes)
      memcpy(out, in + offset_of(self, indices[i]) * item_bytes, piece_bytes);
  }
}

/* With a single index on the first axis, rows are parts of one piece. */
static int64_t gather_tile(const px_kernel_args *args) {
  return layout_of(args, &args->in[0]->shape).axis || args->in[1]->shape.rank
             ? px_streaming_tile(args)
             : px_rows(args->out);
}

static px_status run_gather(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args, &args->in[0]->shape);
  const int64_t first = begin * px_width(args->out) / self.inner,
                stop = end * px_width(args->out) / self.inner;
  const size_t piece_bytes = (size_t)self.inner * px_dtype_bytes(args->out->shape.dtype);
  switch (piece_bytes) {
  case 4: copy_pieces(args, &self, first, stop, 4); break;
  case 8: copy_pieces(args, &self, first, stop, 8); break;
  case 64: copy_pieces(args, &self, first, stop, 64); break;
  default: copy_pieces(args, &self, first, stop, piece_bytes);
  }
  return PX_OK;
}

static void gather_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                            px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  const px_value back =
      PX_APPLY_OWN(graph, *(node.attributes.count ? &lookup_back : &gather_back), node.attributes,
                   upstream, node.inputs[1], source_shape(graph, &node));
  gradients[0] = px_shaped_like(graph, back, node.inputs[0]);
}

const px_op PX_SIMD_NAME(px_op_gather) = {{"gather", gather_shape, gather_tile, run_gather},
                                          gather_gradient,
                                          .general = true,
                                          .integers = 1 << 1,
                                          .moves = true};

enum { IN_STARTS = 2, IN_ENDS, IN_STARTS_BACK = 3 };

/* Bounds are clamped, as those of a slice are. */
static int64_t bag_bound(const px_kernel_args *args, uint32_t input, int64_t bag) {
  const int64_t count = px_items(args->in[1]), given = px_integers_of(args->in[input])[bag];
  return PX_MIN(PX_MAX(given < 0 ? given + count : given, 0), count);
}

/* dy, indices, x or its shape, starts, ends. */
static px_status run_bag_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const layout self = layout_of(args, &args->out->shape);
  float *out = memset(args->out->data, 0, px_shape_bytes(&args->out->shape));
  for (int64_t bag = 0; bag < px_rows(args->in[0]); bag++)
    for (int64_t i = bag_bound(args, IN_STARTS_BACK, bag),
                 stop = bag_bound(args, IN_STARTS_BACK + 1, bag);
         i < stop; i++)
      add_floats(out + offset_of(&self, px_integers_of(args->in[1])[i]),
                 px_row_of(args->in[0], bag), self.inner);
  return PX_OK;
}

/* x (size, n), indices, starts, ends (bags) -> (bags, n): the sum of the rows that the indices from
 * a bag's start to its end name. */
static px_shape bag_shape(const px_kernel_args *args) {
  if (args->in[0]->shape.rank != 2 || args->in[1]->shape.rank != 1) return px_mismatch(args, 0, 1);
  if (px_items(args->in[IN_STARTS]) != px_items(args->in[IN_ENDS]))
    return px_mismatch(args, IN_STARTS, IN_ENDS);
  const layout self = layout_of(args, &args->in[0]->shape);
  check_indices(args, args->in[1], self.size);
  return px_matrix(PX_F32, px_items(args->in[IN_ENDS]), self.inner);
}

static px_status run_bag(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args, &args->in[0]->shape);
  for (int64_t bag = begin; bag < end; bag++) {
    float *out = memset(px_row_of(args->out, bag), 0, (size_t)self.inner * sizeof *out);
    for (int64_t i = bag_bound(args, IN_STARTS, bag), stop = bag_bound(args, IN_ENDS, bag);
         i < stop; i++)
      add_floats(
          out, (const float *)args->in[0]->data + offset_of(&self, px_integers_of(args->in[1])[i]),
          self.inner);
  }
  return PX_OK;
}

static void bag_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                         px_value *gradients) {
  static const px_op backs[] = {
      {{"bag_back", gather_back_shape, NULL, run_bag_back}, .general = true, .sizing = 1 << 2},
      {{"bag_back", gather_back_shape, NULL, run_bag_back}, .general = true}};
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  const px_value back = PX_APPLY_OWN(graph, backs[node.attributes.count != 0], node.attributes,
                                     upstream, node.inputs[1], source_shape(graph, &node),
                                     node.inputs[IN_STARTS], node.inputs[IN_ENDS]);
  gradients[0] = px_shaped_like(graph, back, node.inputs[0]);
}

const px_op PX_SIMD_NAME(px_op_bag) = {{"bag", bag_shape, px_streaming_tile, run_bag},
                                       bag_gradient,
                                       .general = true,
                                       .floats = 1,
                                       .integers = 7 << 1};
