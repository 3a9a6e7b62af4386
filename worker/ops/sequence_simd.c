/* Attention over a sequence of ids, with no padding: the tensors between `sequence` and `attend`
 * have a row for each id that the batch has in that field.
 *
 * While a graph is built, they have the most rows that they can. So no operator between them may
 * take its sizes from their shapes, and matmul is the only other one that has been put there. */
#include "worker/ops/lookup.h"

enum { IN_ITEMS = 2, IN_DY };

static const px_id *items_of(const px_kernel_args *args) { return args->in[IN_ITEMS]->data; }

/* row spans, ids -> px_id[n]: the ids of one field, row by row. Each has its row as its `field`. */
static px_shape sequence_shape(const px_kernel_args *args) {
  const px_id *ids = args->in[1]->data;
  const uint32_t field = px_attributes_of(args)->sequence.field;
  int64_t count = ids ? 0 : px_rows(args->in[0]) * px_attributes_of(args)->sequence.max_length;
  for (int64_t i = 0; ids && i < px_rows(args->in[1]); i++) count += ids[i].field == field;
  return px_matrix(PX_U32, count, 3);
}

static px_status run_sequence(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const px_id_span *rows = args->in[0]->data;
  const px_id *ids = args->in[1]->data;
  const uint32_t field = px_attributes_of(args)->sequence.field;
  px_id *out = args->out->data;
  for (uint32_t row = 0; row < px_rows(args->in[0]); row++)
    for (const px_id *id = ids + rows[row].begin; id < ids + rows[row].end; id++)
      if (id->field == field) *out++ = (px_id){id->index, row, id->value};
  return PX_OK;
}

/* In ONNX every id of a row counts as an item, and this is their values, or 0 in other fields:
 * (batch, ids, 1). */
static const char *sequence_onnx(px_writer *to, const px_written_op *op) {
  const char *belongs = PX_WRITE(to, "Equal", op->fields,
                                 px_write_integer(to, op->node->attributes.sequence.field)),
             *values = PX_WRITE(to, "Where", belongs, op->values, px_write_float(to, 0));
  return PX_WRITE(to, "Unsqueeze", values, PX_WRITE_LIST(to, 2));
}

PX_DEFINE_SIMD_OP(PX_OP_SEQUENCE, "sequence", sequence_shape, .run = run_sequence,
                  .onnx = sequence_onnx, .takes_unbounded = true);

static int64_t dim_of(const px_kernel_args *args) { return px_width(args->in[1]); }

static px_shape back_shape(const px_kernel_args *args) {
  return args->in[px_attributes_of(args)->of_input]->shape;
}

PX_INLINE void add_share(int64_t at, int64_t count, const float *direct, const float *of_product,
                         const float *other, float *to) {
  const px_lanes product =
      px_lanes_multiply(px_lanes_load(of_product + at, count), px_lanes_load(other + at, count));
  px_lanes_store(to + at,
                 px_lanes_add(px_lanes_load(to + at, count),
                              px_lanes_add(px_lanes_load(direct + at, count), product)),
                 count);
}

/* The inputs of match, dy -> the gradient of the table's rows or of the candidates, added up in the
 * order of the items. */
static px_status run_match_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const int64_t dim = dim_of(args), width = px_width(args->in[0]);
  const bool of_table = px_attributes_of(args)->of_input == 0;
  const float *table = args->in[0]->data, *candidates = args->in[1]->data,
              *dy = args->in[IN_DY]->data;
  float *out = memset(args->out->data, 0, px_shape_bytes(&args->out->shape));
  const px_id *item = items_of(args);
  for (int64_t i = 0; i < px_rows(args->in[IN_ITEMS]); i++, item++, dy += 3 * dim) {
    const float *key = table + item->index * width, *candidate = candidates + item->field * dim;
    if (of_table)
      PX_FOR_LANES(dim, add_share, dy, dy + 2 * dim, candidate, out + item->index * width);
    else
      PX_FOR_LANES(dim, add_share, dy + dim, dy + 2 * dim, key, out + item->field * dim);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_MATCH_BACK, "match_back", back_shape, .run = run_match_back,
                  .takes_unbounded = true);

/* The table's rows, candidates (batch, dim), items (n) -> (n, 3 dim): for each item its embedding
 * k, its row's candidate q, and k * q. */
static px_shape match_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, px_rows(args->in[IN_ITEMS]), 3 * dim_of(args));
}

PX_INLINE void put_match(int64_t at, int64_t count, const float *key, const float *candidate,
                         int64_t dim, float *out) {
  const px_lanes k = px_lanes_load(key + at, count), q = px_lanes_load(candidate + at, count);
  px_lanes_store(out + at, k, count);
  px_lanes_store(out + dim + at, q, count);
  px_lanes_store(out + 2 * dim + at, px_lanes_multiply(k, q), count);
}

static px_status run_match(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = dim_of(args), width = px_width(args->in[0]);
  const float *table = args->in[0]->data, *candidates = args->in[1]->data;
  float *out = px_row_of(args->out, begin);
  for (const px_id *item = items_of(args) + begin; item < items_of(args) + end;
       item++, out += 3 * dim)
    PX_FOR_LANES(dim, put_match, table + item->index * width, candidates + item->field * dim, dim,
                 out);
  return PX_OK;
}

static px_value match_gradient(px_graph *graph, px_backward *op) {
  return PX_APPLY_WITH(graph, PX_OP_MATCH_BACK, (px_attributes){.of_input = op->input}, op->in[0],
                       op->in[1], op->in[IN_ITEMS], op->dy);
}

static const char *match_onnx(px_writer *to, const px_written_op *op) {
  const int64_t dim = px_graph_width(op->graph, op->node->inputs[1]);
  const char *keys = px_write_slice(to, op->embeddings, 2, 0, dim),
             *one = PX_WRITE(to, "Unsqueeze", op->in[1], PX_WRITE_LIST(to, 1)),
             *each = PX_WRITE(to, "Expand", one, PX_WRITE(to, "Shape", keys)),
             *products = PX_WRITE(to, "Mul", keys, each),
             *all = px_write_attribute(to, PX_WRITE(to, "Concat", keys, each, products), "axis", 2);
  return PX_WRITE(to, "Reshape", all, PX_WRITE_LIST(to, -1, 3 * dim));
}

PX_DEFINE_SIMD_OP(PX_OP_MATCH, "match", match_shape, px_streaming_tile, run_match,
                  .gradient = match_gradient, .onnx = match_onnx, .takes_unbounded = true);

enum { IN_BATCH = IN_ITEMS + 1 }; /* in attend, where its gradient has dy */

PX_INLINE void put_scaled(int64_t at, int64_t count, const float *from, float factor, float *to) {
  px_lanes_store(to + at, px_lanes_scale(px_lanes_load(from + at, count), factor), count);
}

/* matches, weights, items, dy (batch, dim) -> the gradient of the matches or of the weights. */
static px_status run_attend_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_width(args->in[IN_DY]);
  const bool of_matches = px_attributes_of(args)->of_input == 0;
  const float *weights = args->in[1]->data, *dy = args->in[IN_DY]->data,
              *matches = args->in[0]->data;
  float *out = args->out->data;
  if (of_matches) memset(out + begin * 3 * dim, 0, (size_t)((end - begin) * 3 * dim) * sizeof *out);
  for (int64_t i = begin; i < end; i++) {
    const px_id item = items_of(args)[i];
    const float *mine = dy + item.field * dim, *key = matches + i * 3 * dim;
    if (of_matches) {
      PX_FOR_LANES(dim, put_scaled, mine, item.value * weights[i], out + i * 3 * dim);
      continue;
    }
    px_lanes sum = {0};
    for (int64_t at = 0; at < dim; at += PX_LANES)
      sum = px_lanes_add(sum, px_lanes_multiply(px_lanes_load(mine + at, dim - at),
                                                px_lanes_load(key + at, dim - at)));
    out[i] = item.value * (float)px_lanes_total(sum);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_ATTEND_BACK, "attend_back", back_shape, px_reading_tile,
                  .run = run_attend_back);

/* matches (n, 3 dim), weights (n, 1), items (n), anything with the batch's rows -> (batch, dim):
 * the sum over each row's items of value * weight * k. */
static px_shape attend_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, px_rows(args->in[IN_BATCH]), px_width(args->in[0]) / 3);
}

PX_INLINE void sum_weighted(int64_t at, int64_t count, const px_kernel_args *args, int64_t first,
                            int64_t end, int64_t dim, float *out) {
  const float *matches = args->in[0]->data, *weights = args->in[1]->data;
  px_lanes sum = {0};
  for (int64_t i = first; i < end; i++)
    sum = px_lanes_add(sum, px_lanes_scale(px_lanes_load(matches + i * 3 * dim + at, count),
                                           items_of(args)[i].value * weights[i]));
  px_lanes_store(out + at, sum, count);
}

static px_status run_attend(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_width(args->out), n_items = px_rows(args->in[IN_ITEMS]);
  for (int64_t row = begin, first = 0, stop = 0; row < end; row++, first = stop) {
    while (stop < n_items && items_of(args)[stop].field == row) stop++;
    PX_FOR_LANES(dim, sum_weighted, args, first, stop, dim, px_row_of(args->out, row));
  }
  return PX_OK;
}

static px_value attend_gradient(px_graph *graph, px_backward *op) {
  if (op->input == IN_BATCH) return PX_NO_VALUE;
  return PX_APPLY_WITH(graph, PX_OP_ATTEND_BACK, (px_attributes){.of_input = op->input}, op->in[0],
                       op->in[1], op->in[IN_ITEMS], op->dy);
}

static const char *attend_onnx(px_writer *to, const px_written_op *op) {
  const int64_t dim = px_shape_width(&op->node->shape);
  const char *values = op->in[IN_ITEMS],
             *rows_and_ids = px_write_slice(to, PX_WRITE(to, "Shape", values), 0, 0, 2),
             *last = PX_WRITE_LIST(to, dim),
             *shape = px_write_attribute(to, PX_WRITE(to, "Concat", rows_and_ids, last), "axis", 0),
             *weighted = PX_WRITE(to, "Mul", px_write_slice(to, op->in[0], 1, 0, dim), op->in[1]),
             *terms = PX_WRITE(to, "Mul", PX_WRITE(to, "Reshape", weighted, shape), values),
             *axis = PX_WRITE_LIST(to, 1);
  return px_write_attribute(to, PX_WRITE(to, "ReduceSum", terms, axis), "keepdims", 0);
}

PX_DEFINE_SIMD_OP(PX_OP_ATTEND, "attend", attend_shape, .run = run_attend,
                  .gradient = attend_gradient, .onnx = attend_onnx);
