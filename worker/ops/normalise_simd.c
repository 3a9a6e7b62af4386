/* Batch normalisation, layer normalisation and softmax. */
#include "worker/ops/lanes.h"
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"

#include <math.h>

enum { IN_STATISTICS = 1, IN_SCALE, IN_BIAS, IN_DY = IN_BIAS, IN_SUMS };

/* The x of a batch normalisation: `outer` rows, `size` channels, and `inner` items in each. */
static px_axis_view channels_of(const px_kernel_args *args) {
  return px_view_around(args, &args->in[0]->shape, 1);
}

/* The sum of (a - a_mean) (b - b_mean). */
PX_INLINE double sum_of_products(const float *a, float a_mean, const float *b, float b_mean,
                                 int64_t count) {
  float sums[PX_LANES] = {0}, rest = 0;
  int64_t at = 0;
  for (; at + PX_LANES <= count; at += PX_LANES)
    for (int64_t i = 0; i < PX_LANES; i++) sums[i] += (a[at + i] - a_mean) * (b[at + i] - b_mean);
  for (; at < count; at++) rest += (a[at] - a_mean) * (b[at] - b_mean);
  return count < PX_LANES ? rest : rest + px_lanes_total(px_lanes_load(sums, PX_LANES));
}

/* A channel's items in one row. The next row's lie too far on for the CPU to guess. */
PX_INLINE const float *channel_of(const px_tensor *tensor, const px_axis_view *x, int64_t row,
                                  int64_t channel) {
  const float *items = px_row_of(tensor, row) + channel * x->inner;
  for (int64_t at = 0; row + 1 < x->outer && at < PX_MIN(x->inner, 1024); at += PX_LANES)
    __builtin_prefetch(items + x->size * x->inner + at);
  return items;
}

static float inverse_std_of(const px_kernel_args *args, int64_t channel) {
  const float variance = px_row_of(args->in[IN_STATISTICS], channel)[1];
  return 1 / sqrtf(variance + px_attributes_of(args)->batch_norm.epsilon);
}

/* x -> (channels, 2): each one's mean and variance. */
static px_shape statistics_shape(const px_kernel_args *args) {
  if (args->in[0]->shape.rank < 2) return px_shape_error(args, "it needs a batch and channels");
  return px_matrix(PX_F32, args->in[0]->shape.dims[1], 2);
}

static px_status run_statistics(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_axis_view x = channels_of(args);
  for (int64_t channel = begin; channel < end; channel++) {
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < x.outer; row++)
      sum += px_sum_of(channel_of(args->in[0], &x, row, channel), x.inner);
    const float mean = (float)(sum / (double)(x.outer * x.inner));
    for (int64_t row = 0; row < x.outer; row++) {
      const float *items = px_row_of(args->in[0], row) + channel * x.inner;
      squares += sum_of_products(items, mean, items, mean, x.inner);
    }
    px_row_of(args->out, channel)[0] = mean;
    px_row_of(args->out, channel)[1] = (float)(squares / (double)(x.outer * x.inner));
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_BATCH_STATISTICS, "batch_statistics", statistics_shape, px_reading_tile,
                  run_statistics, .floats = 1);

/* x, statistics, dy -> (channels, 2): the gradients of the bias and the scale. */
static px_status run_sums(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_axis_view x = channels_of(args);
  for (int64_t channel = begin; channel < end; channel++) {
    double sum = 0, products = 0;
    for (int64_t row = 0; row < x.outer; row++) {
      const float *dy = channel_of(args->in[2], &x, row, channel);
      sum += px_sum_of(dy, x.inner);
      products += sum_of_products(dy, 0, channel_of(args->in[0], &x, row, channel),
                                  *px_row_of(args->in[IN_STATISTICS], channel), x.inner);
    }
    px_row_of(args->out, channel)[0] = (float)sum;
    px_row_of(args->out, channel)[1] = (float)products * inverse_std_of(args, channel);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_BATCH_NORM_SUMS, "batch_norm_sums", statistics_shape, px_reading_tile,
                  .run = run_sums);

/* dx = gain (dy - shift - (x - mean) tilt), as both normalisations have it. */
PX_INLINE void normalise_back(const float *restrict x, const float *restrict dy, int64_t count,
                              float mean, float gain, float shift, float tilt, float *restrict dx) {
  for (int64_t i = 0; i < count; i++) dx[i] = gain * (dy[i] - shift - (x[i] - mean) * tilt);
}

/* x, statistics, scale, dy, those sums -> dx. In training the statistics move with x. */
static px_status run_batch_norm_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *in = args->in[0]->data, *scale = args->in[IN_SCALE]->data,
              *dy = args->in[IN_DY]->data;
  const px_axis_view x = channels_of(args);
  const float share =
      px_attributes_of(args)->batch_norm.training ? 1 / (float)(x.outer * x.inner) : 0;
  for (int64_t channel = 0; channel < x.size; channel++) {
    const float *sums = px_row_of(args->in[IN_SUMS], channel),
                mean = *px_row_of(args->in[IN_STATISTICS], channel),
                inverse_std = inverse_std_of(args, channel);
    for (int64_t row = begin; row < end; row++) {
      const int64_t at = (row * x.size + channel) * x.inner;
      normalise_back(in + at, dy + at, x.inner, mean, inverse_std * scale[channel], sums[0] * share,
                     sums[1] * share * inverse_std, (float *)args->out->data + at);
    }
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_BATCH_NORM_BACK, "batch_norm_back", px_same_shape, px_streaming_tile,
                  .run = run_batch_norm_back);

/* x, statistics, scale, bias -> scale (x - mean) / deviation + bias. */
static px_shape batch_norm_shape(const px_kernel_args *args) {
  const px_shape statistics = statistics_shape(args),
                 by_channel = px_vector(PX_F32, statistics.dims[0]);
  for (uint32_t i = IN_STATISTICS; args->err->status == PX_OK && i <= IN_BIAS; i++)
    if (!px_shape_equal(&args->in[i]->shape, i == IN_STATISTICS ? &statistics : &by_channel))
      return px_mismatch(args, 0, i);
  return args->in[0]->shape;
}

static px_status run_batch_norm(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *scale = args->in[IN_SCALE]->data, *bias = args->in[IN_BIAS]->data;
  const px_axis_view x = channels_of(args);
  for (int64_t channel = 0; channel < x.size; channel++) {
    const float mean = *px_row_of(args->in[IN_STATISTICS], channel),
                gain = inverse_std_of(args, channel) * scale[channel];
    for (int64_t row = begin; row < end; row++) {
      const float *restrict in = px_row_of(args->in[0], row) + channel * x.inner;
      float *restrict out = px_row_of(args->out, row) + channel * x.inner;
      for (int64_t i = 0; i < x.inner; i++) out[i] = (in[i] - mean) * gain + bias[channel];
    }
  }
  return PX_OK;
}

static px_value batch_norm_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0], statistics = op->in[IN_STATISTICS];
  if (op->input == IN_STATISTICS) return PX_NO_VALUE; /* dx includes the way through them */
  if (op->shared == PX_NO_VALUE)
    op->shared = PX_APPLY_WITH(graph, PX_OP_BATCH_NORM_SUMS, op->attributes, x, statistics, op->dy);
  if (op->input) return px_gather(graph, op->shared, px_integer(graph, op->input == IN_SCALE), 1);
  return PX_APPLY_WITH(graph, PX_OP_BATCH_NORM_BACK, op->attributes, x, statistics,
                       op->in[IN_SCALE], op->dy, op->shared);
}

PX_DEFINE_SIMD_OP(PX_OP_BATCH_NORM, "batch_norm", batch_norm_shape, px_streaming_tile,
                  run_batch_norm, .gradient = batch_norm_gradient, .floats = 15);

/* Layer normalisation and softmax work on lines of `size` items that lie `inner` apart: along one
 * axis, or over all axes from it to the last. */
static px_axis_view lines_of(const px_kernel_args *args) {
  const px_graph_node *node = args->attributes;
  const bool softmax = node->op == PX_OP_SOFTMAX;
  const px_axis_view x =
      px_view_around(args, &args->in[0]->shape,
                     softmax ? node->attributes.softmax.axis : node->attributes.layer_norm.axis);
  if (softmax && !node->attributes.softmax.to_last_axis) return x;
  return (px_axis_view){x.axis, x.outer, x.size * x.inner, 1};
}

static px_shape lines_shape(const px_kernel_args *args) {
  const int64_t size = lines_of(args).size;
  for (uint32_t i = 1; args->err->status == PX_OK && i < args->n_in; i++)
    if (px_items(args->in[i]) != size) return px_mismatch(args, 0, i);
  return args->in[0]->shape;
}

static int64_t lines_tile(const px_kernel_args *args) {
  return lines_of(args).axis ? px_streaming_tile(args) : px_rows(args->out);
}

/* Returns 1 / sqrt(variance + epsilon). */
PX_INLINE float standardise(const px_kernel_args *args, const float *x, int64_t size, float *mean) {
  *mean = (float)(px_sum_of(x, size) / (double)size);
  const float variance = (float)(sum_of_products(x, *mean, x, *mean, size) / (double)size);
  return 1 / sqrtf(variance + px_attributes_of(args)->layer_norm.epsilon);
}

/* x, dy -> dx, for a layer normalisation with no scale. */
static px_status run_layer_norm_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_axis_view lines = lines_of(args);
  const int64_t size = lines.size, stop = px_outer_at(args, lines, end) * size;
  for (int64_t at = px_outer_at(args, lines, begin) * size; at < stop; at += size) {
    const float *x = px_row_of(args->in[0], 0) + at, *dy = px_row_of(args->in[1], 0) + at;
    float mean;
    const float inverse_std = standardise(args, x, size, &mean),
                shift = (float)(px_sum_of(dy, size) / (double)size),
                slope = (float)(sum_of_products(dy, 0, x, mean, size) / (double)size);
    normalise_back(x, dy, size, mean, inverse_std, shift, slope * inverse_std * inverse_std,
                   px_row_of(args->out, 0) + at);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_LAYER_NORM_BACK, "layer_norm_back", px_same_shape, lines_tile,
                  .run = run_layer_norm_back);

/* x, and perhaps a scale and then a bias of one line -> scale (x - mean) / deviation + bias. */
static px_status run_layer_norm(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *scale = args->n_in > 1 ? args->in[1]->data : NULL,
              *bias = args->n_in > 2 ? args->in[2]->data : NULL;
  const px_axis_view lines = lines_of(args);
  const int64_t size = lines.size, stop = px_outer_at(args, lines, end) * size;
  for (int64_t at = px_outer_at(args, lines, begin) * size; at < stop; at += size) {
    const float *x = px_row_of(args->in[0], 0) + at;
    float *restrict y = px_row_of(args->out, 0) + at, mean;
    const float inverse_std = standardise(args, x, size, &mean);
    for (int64_t i = 0; i < size; i++) y[i] = (x[i] - mean) * inverse_std;
    for (int64_t i = 0; scale && i < size; i++) y[i] *= scale[i];
    for (int64_t i = 0; bias && i < size; i++) y[i] += bias[i];
  }
  return PX_OK;
}

static px_value layer_norm_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0];
  px_value dy = op->dy;
  if (op->input == 1)
    dy = px_multiply(graph, dy, PX_APPLY_WITH(graph, PX_OP_LAYER_NORM, op->attributes, x));
  if (op->input) return px_sum_like(graph, dy, op->in[op->input]);
  if (px_graph_at(graph, op->y)->n_inputs > 1) dy = px_multiply(graph, dy, op->in[1]);
  return PX_APPLY_WITH(graph, PX_OP_LAYER_NORM_BACK, op->attributes, x, dy);
}

PX_DEFINE_SIMD_OP(PX_OP_LAYER_NORM, "layer_norm", lines_shape, lines_tile, run_layer_norm,
                  .gradient = layer_norm_gradient, .floats = 7);

/* x -> exp(x) / sum exp(x) over each line, or its logarithm. Taking the largest x off first keeps
 * the powers finite. */
static px_status run_softmax(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_axis_view lines = lines_of(args);
  const int64_t step = lines.inner, span = lines.size * step,
                stop = px_outer_at(args, lines, end) * step;
  for (int64_t line = px_outer_at(args, lines, begin) * step; line < stop; line++) {
    const int64_t at = line / step * span + line % step;
    const float *x = px_row_of(args->in[0], 0) + at;
    float *restrict y = px_row_of(args->out, 0) + at, largest = -INFINITY;
    double sum = 0;
    for (int64_t i = 0; i < span; i += step) largest = PX_MAX(largest, x[i]);
    for (int64_t i = 0; i < span; i += step) sum += y[i] = expf(x[i] - largest);
    const float total = (float)sum, log_total = logf(total);
    if (px_attributes_of(args)->softmax.log)
      for (int64_t i = 0; i < span; i += step) y[i] = x[i] - largest - log_total;
    else
      for (int64_t i = 0; i < span; i += step) y[i] /= total;
  }
  return PX_OK;
}

/* dx = y (dy - sum y dy), or for the logarithm dy - exp(y) sum dy. */
static px_value softmax_gradient(px_graph *graph, px_backward *op) {
  const int64_t axis = op->attributes.softmax.axis;
  const bool log = op->attributes.softmax.log;
  const px_value axes = op->attributes.softmax.to_last_axis ? px_axes_from(graph, op->y, axis)
                                                            : PX_LIST_OF(graph, axis),
                 direct = log ? op->dy : px_multiply(graph, op->dy, op->y),
                 shares = log ? px_unary(graph, PX_EXP, op->y) : op->y;
  return px_subtract(graph, direct,
                     px_multiply(graph, shares, px_reduce(graph, PX_SUM, direct, axes)));
}

static const char *softmax_onnx(px_writer *to, const px_written_op *op) {
  const px_attributes *given = &op->node->attributes;
  if (given->softmax.to_last_axis || given->softmax.log) return NULL;
  return px_write_attribute(to, PX_WRITE(to, "Softmax", *op->in), "axis", given->softmax.axis);
}

PX_DEFINE_SIMD_OP(PX_OP_SOFTMAX, "softmax", lines_shape, lines_tile, run_softmax,
                  .gradient = softmax_gradient, .onnx = softmax_onnx, .floats = 1);
