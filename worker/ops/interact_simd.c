/* The terms of a factorization machine. A table's row is `first` factors v, then linear weights w.
 */
#include "worker/ops/lookup.h"

enum { IN_ROWS_BACK = PX_IN_USES_BACK + 1 };

/* For each of `count` columns from `column` on: the sum over the ids of value * that column. */
static inline void sum_columns(const px_id_walk *ids, int64_t column, int64_t count, float *out) {
  for (int64_t i = 0; i < count; i++) {
    float sum = 0;
    for (const px_id *id = ids->begin; id < ids->end; id++)
      sum += id->value * px_walk_row(ids, id)[column + i];
    out[i] = sum;
  }
}

PX_INLINE void factors_back(int64_t at, int64_t count, const px_id_walk *uses, int64_t dim,
                            const float *factors, float *out) {
  px_lanes of_sum = {0}, of_squares = {0};
  for (const px_id *use = uses->begin; use < uses->end; use++) {
    const float *upstream = px_walk_row(uses, use) + at;
    of_sum = px_lanes_add(of_sum, px_lanes_scale(px_lanes_load(upstream, count), use->value));
    of_squares = px_lanes_add(of_squares, px_lanes_scale(px_lanes_load(upstream + dim, count),
                                                         2 * use->value * use->value));
  }
  px_lanes_store(
      out + at,
      px_lanes_add(of_sum, px_lanes_multiply(of_squares, px_lanes_load(factors + at, count))),
      count);
}

/* dy, key spans, uses, rows -> (keys, width): dv = sum x dS + v sum 2 x^2 dQ, and dw = sum x dL. */
static px_status run_moments_back(const px_call *call, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(call)->first, width = px_width(call->out);
  px_id_walk uses = px_walk_from(call, begin);
  const float *factors = px_row_of(call->in[IN_ROWS_BACK], begin);
  float *out = px_row_of(call->out, begin);
  for (int64_t key = begin; key < end; key++, out += width, factors += width) {
    px_walk_advance(&uses);
    PX_FOR_LANES(dim, factors_back, &uses, dim, factors, out);
    sum_columns(&uses, 2 * dim, width - dim, out + dim);
  }
  return PX_OK;
}

static const px_op moments_back = {
    .kernel = {"moments_back", px_lookup_back_shape, px_lookup_tile, run_moments_back}};

/* The lookup inputs -> (batch, first + width). Over a row's ids with values x: S = sum x v, then
 * Q = sum (x v)^2, then L = sum x w. With no factors it is a linear model. */
static px_shape moments_shape(const px_call *call) {
  return px_lookup_shape(call, px_attributes_of(call)->first + px_width(call->in[PX_IN_ROWS]));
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

static px_status run_moments(const px_call *call, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(call)->first, width = px_width(call->out);
  px_id_walk ids = px_walk_from(call, begin);
  float *out = px_row_of(call->out, begin);
  for (int64_t row = begin; row < end; row++, out += width) {
    px_walk_advance(&ids);
    PX_FOR_LANES(dim, sum_factors, &ids, dim, out);
    sum_columns(&ids, dim, width - 2 * dim, out + 2 * dim);
  }
  return PX_OK;
}

static void moments_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                             px_value *gradients) {
  (void)wanted;
  px_graph_node node = graph->nodes[self];
  node.attributes.width = px_graph_width(graph, node.inputs[PX_IN_ROWS]);
  gradients[PX_IN_ROWS] =
      PX_APPLY_OWN(graph, moments_back, node.attributes, upstream, node.inputs[PX_IN_KEY_SPANS],
                   node.inputs[PX_IN_USES], node.inputs[PX_IN_ROWS]);
}

const px_op PX_SIMD_NAME(px_op_moments) = {{"moments", moments_shape, px_lookup_tile, run_moments},
                                           .gradient = moments_gradient,
                                           .unread = PX_LOOKUP_UNREAD};

/* moments, dy (batch, first) -> the moments' shape: dS = dy S, dQ = -dy / 2, dL = 0. */
static px_status run_pairs_back(const px_call *call, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(call)->first, width = px_width(call->out);
  const float *restrict sum = px_row_of(call->in[0], begin), *restrict upstream =
                                                                 px_row_of(call->in[1], begin);
  float *restrict out =
      memset(px_row_of(call->out, begin), 0, (size_t)((end - begin) * width) * sizeof *out);
  for (int64_t row = begin; row < end; row++, out += width, sum += width, upstream += dim) {
    for (int64_t i = 0; i < dim; i++) out[i] = upstream[i] * sum[i];
    for (int64_t i = 0; i < dim; i++) out[dim + i] = -0.5F * upstream[i];
  }
  return PX_OK;
}

static const px_op pairs_back = {
    .kernel = {"pairs_back", px_same_shape, px_streaming_tile, run_pairs_back}};

/* moments -> (batch, first): (S^2 - Q) / 2, which for each factor is its product over all pairs of
 * ids. */
static px_shape pairs_shape(const px_call *call) {
  return px_rows_by(call, px_attributes_of(call)->first);
}

static px_status run_pairs(const px_call *call, int64_t begin, int64_t end) {
  const int64_t dim = px_width(call->out), width = px_width(call->in[0]);
  const float *restrict in = px_row_of(call->in[0], begin);
  float *restrict out = px_row_of(call->out, begin);
  for (int64_t row = begin; row < end; row++, in += width, out += dim)
    for (int64_t i = 0; i < dim; i++) out[i] = 0.5F * (in[i] * in[i] - in[dim + i]);
  return PX_OK;
}

static void pairs_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                           px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  gradients[0] = PX_APPLY_OWN(graph, pairs_back, node.attributes, node.inputs[0], upstream);
}

const px_op PX_SIMD_NAME(px_op_pairs) = {{"pairs", pairs_shape, px_streaming_tile, run_pairs},
                                         .gradient = pairs_gradient};
