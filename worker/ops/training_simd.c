/* Operators that only training has: dropout, and what happens to gradients before they leave. */
#include "actors/base/hash.h"
#include "worker/ops/support.h"
#include "worker/spec/batch.h"

#include <math.h>

/* x, the step's random seed -> x with a share `amount` of its items at 0, and the others scaled to
 * keep the mean. Which ones follows from the random seed, the layer `first` and their place, so it
 * is also its own gradient. */
static px_status run_dropout(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_attributes *layer = px_attributes_of(args);
  const uint64_t stream = px_random(*(const uint64_t *)args->in[1]->data, (uint64_t)layer->first);
  const uint32_t below = (uint32_t)(layer->amount * 0x1p32);
  const float scale = 1 / (1 - layer->amount), *restrict in = args->in[0]->data;
  float *restrict out = args->out->data;
  for (int64_t i = begin * px_width(args->out); i < end * px_width(args->out); i++)
    out[i] = in[i] * ((uint32_t)px_mix(stream + (uint64_t)i * PX_GOLDEN) < below ? 0 : scale);
  return PX_OK;
}

static void dropout_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                             px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  gradients[0] = PX_APPLY_OWN(graph, *node.op, node.attributes, upstream, node.inputs[1]);
}

const px_op PX_SIMD_NAME(px_op_dropout) = {
    {"dropout", px_same_shape, px_streaming_tile, run_dropout},
    .gradient = dropout_gradient,
    .general = true,
    .floats = 1};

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
 * down to `amount`, or 1. */
static px_status run_clip_factor(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  double weight = 0, squares = 0;
  for (int64_t row = 0; row < px_rows(args->in[0]); row++) weight += *px_row_of(args->in[0], row);
  for (uint32_t i = 1; i < args->n_in; i++) squares += sum_of_squares(args->in[i]);
  const double most = px_attributes_of(args)->amount * weight;
  *px_row_of(args->out, 0) = (float)(sqrt(squares) > most ? most / sqrt(squares) : 1);
  return PX_OK;
}

const px_op PX_SIMD_NAME(px_op_clip_factor) = {
    .kernel = {"clip_factor", px_scalar_shape, NULL, run_clip_factor}};

/* x, factor (1, 1) -> factor x. */
static px_status run_scale(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float factor = *px_row_of(args->in[1], 0), *restrict in = px_row_of(args->in[0], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t i = 0, count = (end - begin) * px_width(args->out); i < count; i++)
    out[i] = factor * in[i];
  return PX_OK;
}

const px_op PX_SIMD_NAME(px_op_scale) = {
    .kernel = {"scale", px_same_shape, px_streaming_tile, run_scale}};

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

const px_op PX_SIMD_NAME(px_op_occurrences) = {
    .kernel = {"sightings", occurrences_shape, px_streaming_tile, run_occurrences}};
