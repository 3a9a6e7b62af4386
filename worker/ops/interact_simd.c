/* The terms of a factorization machine. A table's row is `dim` factors v, then linear weights w. */
#include "worker/ops/lookup.h"

enum { IN_ROWS_BACK = PX_IN_USES_BACK + 1, IN_FIELDS_BACK };

/* For each of `count` columns from `column` on: the sum over the ids of value * that column. */
static inline void sum_columns(const px_id_walk *ids, int64_t column, int64_t count, float *out) {
  for (int64_t i = 0; i < count; i++) {
    float sum = 0;
    for (const px_id *id = ids->begin; id < ids->end; id++)
      sum += id->value * px_walk_row(ids, id)[column + i];
    out[i] = sum;
  }
}

/* It takes the first linear weight along. `fields` may be NULL. */
PX_INLINE void factors_back(int64_t at, int64_t count, const px_id_walk *uses,
                            const px_id_walk *fields, int64_t dim, const float *factors,
                            float *out) {
  px_lanes of_sum = {0}, of_squares = {0};
  float linear = 0;
  for (const px_id *use = uses->begin; use < uses->end; use++) {
    const float *dy = px_walk_row(uses, use);
    px_lanes slope = px_lanes_load(dy + at, count);
    if (fields) {
      px_walk_prefetch(fields, use, at, dim);
      slope = px_lanes_add(slope,
                           px_lanes_load(px_walk_row(fields, use) + use->field * dim + at, count));
    }
    of_sum = px_lanes_add(of_sum, px_lanes_scale(slope, use->value));
    of_squares = px_lanes_add(of_squares, px_lanes_scale(px_lanes_load(dy + dim + at, count),
                                                         2 * use->value * use->value));
    linear += use->value * dy[2 * dim];
  }
  px_lanes_store(
      out + at,
      px_lanes_add(of_sum, px_lanes_multiply(of_squares, px_lanes_load(factors + at, count))),
      count);
  out[dim] = linear;
}

/* dy, key spans, uses, rows -> (keys, width): dv = sum x dS + v sum 2 x^2 dQ, and dw = sum x dL.
 * A fifth input is the dy of the same ids' embedding, whose gradient is added in the same walk. */
static px_status run_moments_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->factors.dim, width = px_width(args->out),
                done = dim > 0;
  px_id_walk uses = px_walk_from(args, begin), fields = uses;
  const bool embeds = args->n_in > IN_FIELDS_BACK;
  if (embeds)
    fields.matrix = args->in[IN_FIELDS_BACK]->data,
    fields.stride = px_width(args->in[IN_FIELDS_BACK]);
  const float *factors = px_row_of(args->in[IN_ROWS_BACK], begin);
  float *out = px_row_of(args->out, begin);
  for (int64_t key = begin; key < end; key++, out += width, factors += width) {
    px_walk_advance(&uses);
    if (embeds)
      PX_FOR_LANES(dim, factors_back, &uses, &fields, dim, factors, out);
    else
      PX_FOR_LANES(dim, factors_back, &uses, NULL, dim, factors, out);
    sum_columns(&uses, 2 * dim + done, width - dim - done, out + dim + done);
  }
  return PX_OK;
}

static px_value with_embedding(px_graph *graph, px_value self, px_value other) {
  const px_graph_node node = graph->nodes[self], embedding = *px_graph_at(graph, other);
  if (embedding.op != PX_OP_EMBED_BACK || node.n_inputs > IN_FIELDS_BACK ||
      embedding.attributes.factors.dim != node.attributes.factors.dim)
    return PX_NO_VALUE;
  return PX_APPLY_WITH(graph, node.op, node.attributes, node.inputs[PX_IN_DY],
                       node.inputs[PX_IN_SPANS_BACK], node.inputs[PX_IN_USES_BACK],
                       node.inputs[IN_ROWS_BACK], embedding.inputs[PX_IN_DY]);
}

PX_DEFINE_SIMD_OP(PX_OP_MOMENTS_BACK, "moments_back", px_lookup_back_shape, px_lookup_tile,
                  run_moments_back, .fuse_sum = with_embedding, .takes_unbounded = true);

/* The lookup inputs -> (batch, dim + width). Over a row's ids with values x: S = sum x v, then
 * Q = sum (x v)^2, then L = sum x w. With no factors it is a linear model. */
static px_shape moments_shape(const px_kernel_args *args) {
  return px_lookup_shape(args,
                         px_attributes_of(args)->factors.dim + px_width(args->in[PX_IN_ROWS]));
}

PX_INLINE void sum_factors(int64_t at, int64_t count, const px_id_walk *ids, int64_t dim,
                           float *out) {
  px_lanes sum = {0}, squares = {0};
  for (const px_id *id = ids->begin; id < ids->end; id++) {
    px_walk_prefetch(ids, id, at, 0);
    const px_lanes term =
        px_lanes_scale(px_lanes_load(px_walk_row(ids, id) + at, count), id->value);
    sum = px_lanes_add(sum, term);
    squares = px_lanes_add(squares, px_lanes_multiply(term, term));
  }
  px_lanes_store(out + at, sum, count);
  px_lanes_store(out + dim + at, squares, count);
}

static px_status run_moments(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->factors.dim, width = px_width(args->out);
  px_id_walk ids = px_walk_from(args, begin);
  float *out = px_row_of(args->out, begin);
  for (int64_t row = begin; row < end; row++, out += width) {
    px_walk_advance(&ids);
    PX_FOR_LANES(dim, sum_factors, &ids, dim, out);
    sum_columns(&ids, dim, width - 2 * dim, out + 2 * dim);
  }
  return PX_OK;
}

static px_value moments_gradient(px_graph *graph, px_backward *op) {
  op->attributes.factors.table_width = px_graph_width(graph, op->in[PX_IN_ROWS]);
  return PX_APPLY_WITH(graph, PX_OP_MOMENTS_BACK, op->attributes, op->dy, op->in[PX_IN_KEY_SPANS],
                       op->in[PX_IN_USES], op->in[PX_IN_ROWS]);
}

static const char *summed_over_ids(px_writer *to, const char *x) {
  return px_write_attribute(to, PX_WRITE(to, "ReduceSum", x, PX_WRITE_LIST(to, 1)), "keepdims", 0);
}

static const char *moments_onnx(px_writer *to, const px_written_op *op) {
  const int64_t dim = op->node->attributes.factors.dim;
  const char *sums = summed_over_ids(to, op->in[PX_IN_ROWS]);
  if (!dim) return sums;
  const char *factors = px_write_slice(to, op->in[PX_IN_ROWS], 2, 0, dim),
             *squares = summed_over_ids(to, PX_WRITE(to, "Mul", factors, factors)),
             *of_factors = px_write_concat(to, px_write_slice(to, sums, 1, 0, dim), squares);
  return px_write_concat(to, of_factors, px_write_slice(to, sums, 1, dim, INT64_MAX));
}

PX_DEFINE_SIMD_OP(PX_OP_MOMENTS, "moments", moments_shape, px_lookup_tile, run_moments,
                  .gradient = moments_gradient, .onnx = moments_onnx, .unread = PX_LOOKUP_UNREAD,
                  .takes_unbounded = true);

/* moments, dy (batch, dim) -> the moments' shape: dS = dy S, dQ = -dy / 2, dL = 0. */
static px_status run_pairs_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->factors.dim, width = px_width(args->out);
  const float *restrict sum = px_row_of(args->in[0], begin);
  const float *restrict dy = px_row_of(args->in[1], begin);
  float *restrict out =
      memset(px_row_of(args->out, begin), 0, (size_t)((end - begin) * width) * sizeof *out);
  for (int64_t row = begin; row < end; row++, out += width, sum += width, dy += dim) {
    for (int64_t i = 0; i < dim; i++) out[i] = dy[i] * sum[i];
    for (int64_t i = 0; i < dim; i++) out[dim + i] = -0.5F * dy[i];
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_PAIRS_BACK, "pairs_back", px_same_shape, px_streaming_tile,
                  .run = run_pairs_back);

/* moments -> (batch, dim): (S^2 - Q) / 2, which for each factor is its product over all pairs of
 * ids. */
static px_shape pairs_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_attributes_of(args)->factors.dim);
}

static px_status run_pairs(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_width(args->out), width = px_width(args->in[0]);
  const float *restrict in = px_row_of(args->in[0], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t row = begin; row < end; row++, in += width, out += dim)
    for (int64_t i = 0; i < dim; i++) out[i] = 0.5F * (in[i] * in[i] - in[dim + i]);
  return PX_OK;
}

static const char *pairs_onnx(px_writer *to, const px_written_op *op) {
  const int64_t dim = op->node->attributes.factors.dim;
  const char *sum = px_write_slice(to, op->in[0], 1, 0, dim),
             *square = PX_WRITE(to, "Mul", sum, sum),
             *twice = PX_WRITE(to, "Sub", square, px_write_slice(to, op->in[0], 1, dim, 2 * dim));
  return PX_WRITE(to, "Mul", twice, px_write_float(to, 0.5F));
}

PX_DEFINE_SIMD_OP(PX_OP_PAIRS, "pairs", pairs_shape, px_streaming_tile, run_pairs,
                  .backward = PX_OP_PAIRS_BACK, .onnx = pairs_onnx);
