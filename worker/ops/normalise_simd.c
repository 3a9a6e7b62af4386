/* Batch normalisation of x (batch, channels, ...), with `amount` added to each variance. */
#include "worker/ops/lanes.h"
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

#include <math.h>

enum { IN_MOMENTS = 1, IN_SCALE, IN_BIAS, IN_UPSTREAM = IN_BIAS, IN_SUMS };

typedef struct {
  int64_t rows, channels, size;
} layout;

static layout layout_of(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape;
  return (layout){x->dims[0], x->dims[1], px_span_of_axes(x, 2, x->rank)};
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
PX_INLINE const float *channel_of(const px_tensor *tensor, const layout *x, int64_t row,
                                  int64_t channel) {
  const float *items = px_row_of(tensor, row) + channel * x->size;
  for (int64_t at = 0; row + 1 < x->rows && at < PX_MIN(x->size, 1024); at += PX_LANES)
    __builtin_prefetch(items + x->channels * x->size + at);
  return items;
}

static float sharpness_of(const px_kernel_args *args, int64_t channel) {
  return 1 / sqrtf(px_row_of(args->in[IN_MOMENTS], channel)[1] + px_attributes_of(args)->amount);
}

/* x -> (channels, 2): each one's mean and variance. */
static px_shape moments_shape(const px_kernel_args *args) {
  if (args->in[0]->shape.rank < 2) return px_misfit(args, "it needs a batch and channels");
  return px_matrix(PX_F32, args->in[0]->shape.dims[1], 2);
}

static px_status run_moments(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout x = layout_of(args);
  for (int64_t channel = begin; channel < end; channel++) {
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < x.rows; row++)
      sum += px_sum_of(channel_of(args->in[0], &x, row, channel), x.size);
    const float mean = (float)(sum / (double)(x.rows * x.size));
    for (int64_t row = 0; row < x.rows; row++) {
      const float *items = px_row_of(args->in[0], row) + channel * x.size;
      squares += sum_of_products(items, mean, items, mean, x.size);
    }
    px_row_of(args->out, channel)[0] = mean;
    px_row_of(args->out, channel)[1] = (float)(squares / (double)(x.rows * x.size));
  }
  return PX_OK;
}

const px_op PX_SIMD_NAME(px_op_channel_moments) = {
    {"channel_moments", moments_shape, px_reading_tile, run_moments}, .general = true, .floats = 1};

/* x, moments, dy -> (channels, 2): the gradients of the bias and the scale. */
static px_status run_sums(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout x = layout_of(args);
  for (int64_t channel = begin; channel < end; channel++) {
    double sum = 0, products = 0;
    for (int64_t row = 0; row < x.rows; row++) {
      const float *upstream = channel_of(args->in[2], &x, row, channel);
      sum += px_sum_of(upstream, x.size);
      products += sum_of_products(upstream, 0, channel_of(args->in[0], &x, row, channel),
                                  *px_row_of(args->in[IN_MOMENTS], channel), x.size);
    }
    px_row_of(args->out, channel)[0] = (float)sum;
    px_row_of(args->out, channel)[1] = (float)products * sharpness_of(args, channel);
  }
  return PX_OK;
}

/* x, moments, scale, dy, those sums -> dx. With `flag` the moments are those of x, and move with
 * it. */
static px_status run_normalise_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout x = layout_of(args);
  const float share = px_attributes_of(args)->flag ? 1 / (float)(x.rows * x.size) : 0;
  for (int64_t channel = 0; channel < x.channels; channel++) {
    const float *sums = px_row_of(args->in[IN_SUMS], channel),
                mean = *px_row_of(args->in[IN_MOMENTS], channel),
                sharpness = sharpness_of(args, channel),
                gain = sharpness * *px_row_of(args->in[IN_SCALE], channel), shift = sums[0] * share,
                tilt = sums[1] * share * sharpness;
    for (int64_t at = (begin * x.channels + channel) * x.size, row = begin; row < end;
         row++, at += x.channels * x.size) {
      const float *restrict in = px_row_of(args->in[0], 0) + at, *restrict upstream =
                                                                     px_row_of(
                                                                         args->in[IN_UPSTREAM], 0) +
                                                                     at;
      float *restrict out = px_row_of(args->out, 0) + at;
      for (int64_t i = 0; i < x.size; i++)
        out[i] = gain * (upstream[i] - shift - (in[i] - mean) * tilt);
    }
  }
  return PX_OK;
}

/* x, moments, scale, bias -> scale (x - mean) / deviation + bias. */
static px_shape normalise_shape(const px_kernel_args *args) {
  const px_shape moments = moments_shape(args), by_channel = px_vector(PX_F32, moments.dims[0]);
  for (uint32_t i = IN_MOMENTS; args->err->status == PX_OK && i <= IN_BIAS; i++)
    if (!px_shape_equal(&args->in[i]->shape, i == IN_MOMENTS ? &moments : &by_channel))
      return px_mismatch(args, 0, i);
  return args->in[0]->shape;
}

static px_status run_normalise(const px_kernel_args *args, int64_t begin, int64_t end) {
  const layout x = layout_of(args);
  for (int64_t channel = 0; channel < x.channels; channel++) {
    const float mean = *px_row_of(args->in[IN_MOMENTS], channel),
                bias = *px_row_of(args->in[IN_BIAS], channel),
                gain = sharpness_of(args, channel) * *px_row_of(args->in[IN_SCALE], channel);
    for (int64_t row = begin; row < end; row++) {
      const float *restrict in = px_row_of(args->in[0], row) + channel * x.size;
      float *restrict out = px_row_of(args->out, row) + channel * x.size;
      for (int64_t i = 0; i < x.size; i++) out[i] = (in[i] - mean) * gain + bias;
    }
  }
  return PX_OK;
}

static void normalise_gradient(px_graph *graph, px_value self, px_value upstream,
                               const bool *wanted, px_value *gradients) {
  static const px_op add_up = {{"normalise_sums", moments_shape, px_reading_tile, run_sums},
                               .general = true},
                     back = {
                         {"normalise_back", px_same_shape, px_streaming_tile, run_normalise_back},
                         .general = true};
  const px_graph_node node = graph->nodes[self];
  const px_value *in = node.inputs, sums = PX_APPLY_OWN(graph, add_up, node.attributes, in[0],
                                                        in[IN_MOMENTS], upstream);
  if (wanted[0])
    gradients[0] = PX_APPLY_OWN(graph, back, node.attributes, in[0], in[IN_MOMENTS], in[IN_SCALE],
                                upstream, sums);
  if (wanted[IN_SCALE]) gradients[IN_SCALE] = px_gather(graph, sums, px_integer(graph, 1), 1);
  if (wanted[IN_BIAS]) gradients[IN_BIAS] = px_gather(graph, sums, px_integer(graph, 0), 1);
}

const px_op PX_SIMD_NAME(px_op_normalise) = {
    {"normalise", normalise_shape, px_streaming_tile, run_normalise},
    normalise_gradient,
    .general = true,
    .floats = 15};
