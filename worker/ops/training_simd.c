/* Operators that only training has: dropout, and what happens to gradients before they leave. */
#include "worker/graph/dense_layout.h"
#include "worker/ops/link.h"
#include "worker/ops/support.h"
#include "worker/spec/batch.h"

#include <math.h>

/* x, the step's random seed -> x with a share `rate` of its items at 0, and the others scaled to
 * keep the mean. Which ones follows from the random seed, the `layer` and their place, so it
 * is also its own gradient. */
static px_status run_dropout(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float rate = px_attributes_of(args)->dropout.rate;
  const uint64_t *seed = args->in[1]->data,
                 stream = px_random(*seed, px_attributes_of(args)->dropout.layer);
  const float *restrict in = args->in[0]->data;
  float *restrict out = args->out->data;
  for (int64_t i = begin * px_width(args->out); i < end * px_width(args->out); i++)
    out[i] = in[i] * px_dropout_factor(stream, rate, i);
  return PX_OK;
}

static px_value dropout_gradient(px_graph *graph, px_backward *op) {
  return PX_APPLY_WITH(graph, PX_OP_DROPOUT, op->attributes, op->dy, op->in[1]);
}

PX_DEFINE_SIMD_OP(PX_OP_DROPOUT, "dropout", px_same_shape, px_streaming_tile, run_dropout,
                  .gradient = dropout_gradient, .floats = 1);

/* Any tensors -> (rows, width), laid out as dense_layout.h lays out weights, with zeros between. It
 * is all zeros if one is absent. */
static px_shape pack_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, px_attributes_of(args)->pack.rows, px_attributes_of(args)->pack.width);
}

static px_status run_pack(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t width = px_width(args->out);
  px_dense_pack(args->in, args->n_in, 0, begin * width, end * width, args->out->data);
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_PACK, "pack", pack_shape, px_streaming_tile, run_pack, .takes_absent = true,
                  .takes_unbounded = true);

static double sum_of_squares(const px_tensor *tensor) {
  enum { SUMS = 16 };
  const float *values = tensor->data;
  const int64_t count = px_rows(tensor) * px_width(tensor), whole = count / SUMS * SUMS;
  double sums[SUMS] = {0}, total = 0;
  for (int64_t at = 0; at < whole; at += SUMS)
    for (int64_t i = 0; i < SUMS; i++) sums[i] += (double)values[at + i] * values[at + i];
  for (int64_t i = whole; i < count; i++) total += (double)values[i] * values[i];
  for (int64_t i = 0; i < SUMS; i++) total += sums[i];
  return total;
}

/* The rows' weights, then summed gradients -> (1, 1): the factor that brings the norm of their mean
 * down to `max_norm`, or 1. */
static px_status run_clip_factor(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const px_tensor *weights = args->in[0];
  const double weight = px_floats_sum(weights->data, (size_t)px_rows(weights));
  double squares = 0;
  for (uint32_t i = 1; i < args->n_in; i++) squares += sum_of_squares(args->in[i]);
  const double most = px_attributes_of(args)->max_norm * weight;
  *px_row_of(args->out, 0) = (float)(sqrt(squares) > most ? most / sqrt(squares) : 1);
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_CLIP_FACTOR, "clip_factor", px_one_by_one, .run = run_clip_factor,
                  .takes_absent = true, .takes_unbounded = true);

/* A table's gradient (keys, width), key spans -> (keys, width + 1), with each key's uses last. */
static px_shape occurrences_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_width(args->in[0]) + 1);
}

static px_status run_occurrences(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_id_span *uses = args->in[1]->data;
  const int64_t width = px_width(args->in[0]);
  for (int64_t key = begin; key < end; key++) {
    float *out = px_row_of(args->out, key);
    memcpy(out, px_row_of(args->in[0], key), (size_t)width * sizeof *out);
    out[width] = (float)(uses[key].end - uses[key].begin);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_OCCURRENCES, "occurrences", occurrences_shape, px_streaming_tile,
                  run_occurrences, .takes_unbounded = true);
