/* A fully connected layer and its gradients. */
#include "worker/ops/gemm.h"
#include "worker/ops/support.h"

static int64_t tile_by_width(const px_kernel_args *args) {
  return px_product_tile(args, px_width(args->in[0]));
}

static px_operand rows_from(const px_tensor *tensor, int64_t row) {
  return (px_operand){px_row_of(tensor, row), px_width(tensor), false};
}

/* dy (batch, n), y (batch, n) -> dy where y > 0, else 0. */
static px_status run_relu_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *restrict upstream = px_row_of(args->in[0], begin), *restrict y =
                                                                      px_row_of(args->in[1], begin);
  float *restrict out = px_row_of(args->out, begin);
  for (int64_t i = 0, count = (end - begin) * px_width(args->out); i < count; i++) {
    const float passed = upstream[i];
    out[i] = y[i] > 0 ? passed : 0;
  }
  return PX_OK;
}

static const px_op relu_back = {
    .kernel = {"relu_back", px_same_shape, px_streaming_tile, run_relu_back}};

/* dy (batch, n), w (k, n) -> dy w^T (batch, k). */
static px_shape input_back_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_rows(args->in[1]));
}

static px_status run_input_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_tensor *weight = args->in[1];
  return px_gemm(end - begin, px_rows(weight), px_width(weight), rows_from(args->in[0], begin),
                 (px_operand){weight->data, px_width(weight), true}, px_row_of(args->out, begin));
}

static const px_op input_back = {
    .kernel = {"input_back", input_back_shape, tile_by_width, run_input_back}};

/* x (batch, k), dy (batch, n) -> x^T dy (k, n). */
static px_shape weight_back_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, px_width(args->in[0]), px_width(args->in[1]));
}

static int64_t tile_by_batch(const px_kernel_args *args) {
  return px_product_tile(args, px_rows(args->in[0]));
}

static px_status run_weight_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_tensor *x = args->in[0];
  return px_gemm(end - begin, px_width(args->out), px_rows(x),
                 (px_operand){px_row_of(x, 0) + begin, px_width(x), true},
                 rows_from(args->in[1], 0), px_row_of(args->out, begin));
}

static const px_op weight_back = {
    .kernel = {"weight_back", weight_back_shape, tile_by_batch, run_weight_back}};

/* dy (batch, n) -> the sum of its rows (1, n). */
static px_shape bias_back_shape(const px_kernel_args *args) {
  return px_matrix(PX_F32, 1, px_width(args->in[0]));
}

static px_status run_bias_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const int64_t width = px_width(args->out);
  float *restrict sum = memset(args->out->data, 0, (size_t)width * sizeof *sum);
  const float *restrict row = args->in[0]->data;
  for (int64_t r = 0; r < px_rows(args->in[0]); r++, row += width)
    for (int64_t i = 0; i < width; i++) sum[i] += row[i];
  return PX_OK;
}

static const px_op bias_back = {.kernel = {"bias_back", bias_back_shape, NULL, run_bias_back}};

/* x (batch, k), w (k, n) and perhaps b (1, n) -> x w + b (batch, n), then max(0, .) if `relu`,
 * which needs b. The bias goes on while the tile is still in the cache. */
static px_shape dense_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_width(args->in[1]));
}

static px_status run_dense(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t width = px_width(args->out);
  float *restrict out = px_row_of(args->out, begin);
  PX_TRY(px_gemm(end - begin, width, px_width(args->in[0]), rows_from(args->in[0], begin),
                 rows_from(args->in[1], 0), out));
  if (args->n_in < 3) return PX_OK;
  const float *restrict bias = args->in[2]->data;
  const float least = px_attributes_of(args)->relu ? 0 : -__builtin_inff();
  for (int64_t row = begin; row < end; row++, out += width)
    for (int64_t i = 0; i < width; i++)
      out[i] = out[i] + bias[i] < least ? least : out[i] + bias[i]; /* keeps a NaN */
  return PX_OK;
}

static void dense_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                           px_value *gradients) {
  const px_graph_node node = graph->nodes[self];
  if (node.attributes.relu)
    upstream = PX_APPLY_OWN(graph, relu_back, node.attributes, upstream, self);
  if (wanted[0])
    gradients[0] = PX_APPLY_OWN(graph, input_back, node.attributes, upstream, node.inputs[1]);
  if (wanted[1])
    gradients[1] = PX_APPLY_OWN(graph, weight_back, node.attributes, node.inputs[0], upstream);
  if (node.n_inputs > 2 && wanted[2])
    gradients[2] = PX_APPLY_OWN(graph, bias_back, node.attributes, upstream);
}

const px_op PX_SIMD_NAME(px_op_dense) = {{"dense", dense_shape, tile_by_width, run_dense},
                                         .gradient = dense_gradient};
