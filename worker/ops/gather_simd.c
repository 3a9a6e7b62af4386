/* Operators that read items by index. Their gradients add in the order of the indices. */
#include "worker/ops/support.h"

#include <inttypes.h>

/* Input 0 around the axis that is indexed. An index names `inner` items, of which a piece of
 * `n_columns` from `first_column` on is read: all, unless the attributes name some of a table's. */
typedef struct {
  px_axis_view x;
  int64_t first_column, n_columns;
} layout;

static layout layout_of(const px_kernel_args *args) {
  const px_attributes *given = px_attributes_of(args);
  const px_axis_view x = px_view_around(args, &args->in[0]->shape, given->gather.axis);
  return (layout){x, given->gather.first_column,
                  given->gather.n_columns ? given->gather.n_columns : x.inner};
}

PX_INLINE int64_t offset_of(const layout *self, int64_t index) {
  return (index < 0 ? index + self->x.size : index) * self->x.inner + self->first_column;
}

static void check_indices(const px_kernel_args *args, const px_tensor *indices, int64_t size) {
  const int64_t *items = indices->data, count = items ? px_items(indices) : 0;
  for (int64_t i = 0; i < count; i++)
    if (items[i] < -size || items[i] >= size) {
      px_shape_error(args, "index %" PRId64 " is not among the %" PRId64 " that there are",
                     items[i], size);
      return;
    }
}

PX_INLINE void add_floats(float *restrict to, const float *restrict from, int64_t count) {
  if (count == 1)
    *to += *from;
  else
    for (int64_t i = 0; i < count; i++) to[i] += from[i];
}

static int64_t gather_back_tile(const px_kernel_args *args) {
  return layout_of(args).x.axis ? px_streaming_tile(args) : px_rows(args->out);
}

/* x, indices, dy and perhaps a sum so far -> that sum or zeros, with dy added where it came from.
 */
static px_status run_gather_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args);
  const int64_t *indices = args->in[1]->data, count = px_items(args->in[1]);
  px_start_sum(args, 3, begin, end);
  for (int64_t outer = px_outer_at(args, self.x, begin); outer < px_outer_at(args, self.x, end);
       outer++) {
    const float *dy = (const float *)args->in[2]->data + outer * count * self.n_columns;
    float *dx = (float *)args->out->data + outer * self.x.size * self.x.inner;
    for (int64_t i = 0; i < count; i++)
      add_floats(dx + offset_of(&self, indices[i]), dy + i * self.n_columns, self.n_columns);
  }
  return PX_OK;
}

static px_value gather_back_onto(px_graph *graph, px_value self, px_value other) {
  return px_onto_sum(graph, self, 3, other);
}

PX_DEFINE_SIMD_OP(PX_OP_GATHER_BACK, "gather_back", px_same_shape, gather_back_tile,
                  run_gather_back, .fuse_sum = gather_back_onto);

/* x, indices -> x with `axis` replaced by the indices' axes. */
static px_shape gather_shape(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape, *indices = &args->in[1]->shape;
  const layout self = layout_of(args);
  if (args->err->status != PX_OK) return *x;
  if (x->rank - 1 + indices->rank > PX_MAX_RANK)
    return px_shape_error(args, "a tensor has at most %d axes", PX_MAX_RANK);
  check_indices(args, args->in[1], self.x.size);
  px_shape shape = px_scalar(x->dtype);
  for (uint32_t i = 0; i < x->rank; i++)
    if (i != self.x.axis)
      shape.dims[shape.rank++] =
          px_attributes_of(args)->gather.n_columns ? self.n_columns : x->dims[i];
    else
      for (uint32_t j = 0; j < indices->rank; j++) shape.dims[shape.rank++] = indices->dims[j];
  return shape;
}

/* Pieces of the commonest sizes are copied without a call. */
PX_INLINE void copy_pieces(const px_kernel_args *args, layout self, int64_t begin, int64_t end,
                           size_t piece_bytes) {
  const int64_t *indices = args->in[1]->data, count = px_items(args->in[1]),
                item_bytes = (int64_t)px_dtype_bytes(args->out->shape.dtype);
  char *out = (char *)args->out->data + (size_t)begin * piece_bytes;
  for (int64_t outer = begin / count; outer * count < end; outer++) {
    const char *x =
        (const char *)args->in[0]->data + outer * self.x.size * self.x.inner * item_bytes;
    for (int64_t i = PX_MAX(begin - outer * count, 0), stop = PX_MIN(end - outer * count, count);
         i < stop; i++, out += piece_bytes)
      memcpy(out, x + offset_of(&self, indices[i]) * item_bytes, piece_bytes);
  }
}

/* With a single index on the first axis, rows are parts of one piece. */
static int64_t gather_tile(const px_kernel_args *args) {
  return layout_of(args).x.axis || args->in[1]->shape.rank ? px_streaming_tile(args)
                                                           : px_rows(args->out);
}

static px_status run_gather(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args);
  const int64_t first = begin * px_width(args->out) / self.n_columns,
                stop = end * px_width(args->out) / self.n_columns;
  const size_t piece_bytes = (size_t)self.n_columns * px_dtype_bytes(args->out->shape.dtype);
  switch (piece_bytes) {
  case 4: copy_pieces(args, self, first, stop, 4); break;
  case 8: copy_pieces(args, self, first, stop, 8); break;
  case 64: copy_pieces(args, self, first, stop, 64); break;
  default: copy_pieces(args, self, first, stop, piece_bytes);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_GATHER, "gather", gather_shape, gather_tile, run_gather,
                  .backward = PX_OP_GATHER_BACK, .integers = 1 << 1, .selecting = 1 << 1,
                  .moves = true);

enum { IN_STARTS = 2, IN_ENDS, IN_DY };

/* Bounds are clamped, as those of a slice are. */
static int64_t bag_bound(const px_kernel_args *args, uint32_t input, int64_t bag) {
  const int64_t count = px_items(args->in[1]), given = px_integers_of(args->in[input])[bag];
  return PX_MIN(PX_MAX(given < 0 ? given + count : given, 0), count);
}

/* The inputs of a bag, dy -> dx. */
static px_status run_bag_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const layout self = layout_of(args);
  const int64_t *indices = args->in[1]->data;
  const px_tensor *dy = args->in[IN_DY];
  float *dx = memset(args->out->data, 0, px_shape_bytes(&args->out->shape));
  for (int64_t bag = 0; bag < px_rows(dy); bag++)
    for (int64_t i = bag_bound(args, IN_STARTS, bag), stop = bag_bound(args, IN_ENDS, bag);
         i < stop; i++)
      add_floats(dx + offset_of(&self, indices[i]), px_row_of(dy, bag), self.n_columns);
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_BAG_BACK, "bag_back", px_same_shape, .run = run_bag_back);

/* An EmbeddingBag. x (size, n), indices, starts, ends (bags) -> (bags, n): the sum of the rows that
 * the indices from a bag's start to its end name. */
static px_shape bag_shape(const px_kernel_args *args) {
  if (args->in[0]->shape.rank != 2 || args->in[1]->shape.rank != 1) return px_mismatch(args, 0, 1);
  if (px_items(args->in[IN_STARTS]) != px_items(args->in[IN_ENDS]))
    return px_mismatch(args, IN_STARTS, IN_ENDS);
  const layout self = layout_of(args);
  check_indices(args, args->in[1], self.x.size);
  return px_matrix(PX_F32, px_items(args->in[IN_ENDS]), self.n_columns);
}

static px_status run_bag(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout self = layout_of(args);
  const float *x = args->in[0]->data;
  const int64_t *indices = args->in[1]->data;
  for (int64_t bag = begin; bag < end; bag++) {
    float *y = memset(px_row_of(args->out, bag), 0, (size_t)self.n_columns * sizeof *y);
    for (int64_t i = bag_bound(args, IN_STARTS, bag), stop = bag_bound(args, IN_ENDS, bag);
         i < stop; i++)
      add_floats(y, x + offset_of(&self, indices[i]), self.n_columns);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_BAG, "bag", bag_shape, px_streaming_tile, run_bag,
                  .backward = PX_OP_BAG_BACK, .floats = 1, .integers = 7 << 1);
