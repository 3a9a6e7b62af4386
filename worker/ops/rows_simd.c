/* Operators that add, multiply or move floats. */
#include "worker/graph/dense_layout.h"
#include "worker/ops/support.h"

/* a, b of one shape -> a + b. */
static px_status run_add(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *restrict a = px_row_of(args->in[0], begin), *restrict b =
                                                               px_row_of(args->in[1], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t i = 0, count = (end - begin) * px_width(args->out); i < count; i++)
    out[i] = a[i] + b[i];
  return PX_OK;
}

static void add_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                         px_value *gradients) {
  (void)graph, (void)self, (void)wanted;
  gradients[0] = gradients[1] = upstream;
}

const px_op PX_SIMD_NAME(px_op_add) = {{"add", px_same_shape, px_streaming_tile, run_add},
                                       .gradient = add_gradient};

/* a, b of one shape -> a b, item by item. */
static px_status run_multiply(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *a = px_row_of(args->in[0], begin), *b = px_row_of(args->in[1], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t i = 0, count = (end - begin) * px_width(args->out); i < count; i++)
    out[i] = a[i] * b[i];
  return PX_OK;
}

static void multiply_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                              px_value *gradients) {
  const px_graph_node node = graph->nodes[self];
  for (size_t i = 0; i < 2; i++)
    if (wanted[i]) gradients[i] = PX_APPLY(graph, multiply, upstream, node.inputs[1 - i]);
}

const px_op PX_SIMD_NAME(px_op_multiply) = {
    {"multiply", px_same_shape, px_streaming_tile, run_multiply}, .gradient = multiply_gradient};

/* dy (batch, count) -> (batch, width), with dy from column `first` and zeros around it. */
static px_shape columns_back_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_attributes_of(args)->width);
}

static px_status run_columns_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_attributes part = *px_attributes_of(args);
  float *restrict out =
      memset(px_row_of(args->out, begin), 0, (size_t)((end - begin) * part.width) * sizeof *out);
  const float *restrict in = px_row_of(args->in[0], begin);
  for (int64_t i = 0; i < part.count; i++)
    for (int64_t row = 0; row < end - begin; row++)
      out[row * part.width + part.first + i] = in[row * part.count + i];
  return PX_OK;
}

static const px_op columns_back = {
    .kernel = {"columns_back", columns_back_shape, px_streaming_tile, run_columns_back}};

/* x (batch, n) -> its `count` columns from `first` on. */
static px_shape columns_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_attributes_of(args)->count);
}

static px_status run_columns(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_attributes part = *px_attributes_of(args);
  const int64_t width = px_width(args->in[0]);
  const float *restrict in = px_row_of(args->in[0], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t i = 0; i < part.count; i++)
    for (int64_t row = 0; row < end - begin; row++)
      out[row * part.count + i] = in[row * width + part.first + i];
  return PX_OK;
}

static void columns_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                             px_value *gradients) {
  (void)wanted;
  px_attributes part = graph->nodes[self].attributes;
  part.width = px_graph_width(graph, graph->nodes[self].inputs[0]);
  gradients[0] = PX_APPLY_OWN(graph, columns_back, part, upstream);
}

const px_op PX_SIMD_NAME(px_op_columns) = {
    {"columns", columns_shape, px_streaming_tile, run_columns}, .gradient = columns_gradient};

/* Any tensors -> (count, width), laid out as weights.h lays out weights, with zeros between. It is
 * all zeros if one is absent. */
static px_shape pack_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, px_attributes_of(args)->count, px_attributes_of(args)->width);
}

static px_status run_pack(const px_kernel_args *args, int64_t begin, int64_t end) {
  float *out = args->out->data;
  int64_t at = begin * px_width(args->out), offset = 0;
  const int64_t stop = end * px_width(args->out);
  uint32_t n_in = args->n_in;
  for (uint32_t i = 0; i < n_in; i++)
    if (px_is_absent(&args->in[i]->shape)) n_in = 0;
  for (uint32_t i = 0; i < n_in && offset < stop; offset += px_weight_room(&args->in[i++]->shape)) {
    const int64_t from = PX_MAX(offset, at),
                  until = PX_MIN(offset + px_rows(args->in[i]) * px_width(args->in[i]), stop);
    if (from >= until) continue;
    memset(out + at, 0, (size_t)(from - at) * sizeof *out);
    memcpy(out + from, px_row_of(args->in[i], 0) + from - offset,
           (size_t)(until - from) * sizeof *out);
    at = until;
  }
  memset(out + at, 0, (size_t)(stop - at) * sizeof *out);
  return PX_OK;
}

const px_op PX_SIMD_NAME(px_op_pack) = {
    .kernel = {"pack", pack_shape, px_streaming_tile, run_pack}};
