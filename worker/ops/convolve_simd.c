/* Grouped convolution, by im2col: each image's windows are unfolded into the columns of a matrix,
 * which stays in the cache while it is multiplied.
 *
 * All three operators take x (batch, c, ...) and w (m, c / groups, ...) first. */
#include "worker/ops/gemm.h"
#include "worker/ops/window.h"

enum { PARTIAL_SUMS = 8 };

/* Sizes are those of one group. */
typedef struct {
  px_slide slide;
  int64_t n_groups, n_inputs, n_outputs, depth;
  const px_stretch *stretches, *end;
  float *columns; /* (depth, the output's positions) */
} plan;

static plan plan_of(const px_kernel_args *args) {
  const px_shape *weight = &args->in[1]->shape;
  plan self = {px_slide_over(args, weight), .n_groups = px_attributes_of(args)->window.n_groups,
               .n_inputs = weight->dims[1]};
  self.n_outputs = weight->dims[0] / self.n_groups;
  self.depth = self.n_inputs * self.slide.n_taps;
  return self;
}

static size_t columns_bytes(const plan *self) {
  return (size_t)(self->depth * self->slide.n_out) * sizeof(float);
}

static size_t conv_scratch(const px_kernel_args *args) {
  const plan self = plan_of(args);
  return px_stretches_bytes(&self.slide) + columns_bytes(&self);
}

static plan plan_with_scratch(const px_kernel_args *args) {
  plan self = plan_of(args);
  self.stretches = args->scratch;
  self.end = px_stretches_list(&self.slide, args->scratch);
  /* Unfolding never writes where the padding is. */
  self.columns =
      memset((char *)args->scratch + px_stretches_bytes(&self.slide), 0, columns_bytes(&self));
  return self;
}

PX_INLINE void unfold_stretch(const px_stretch *it, int64_t stride, const float *restrict image,
                              float *restrict columns, int64_t n_out) {
  float *to = columns + it->tap * n_out + it->to;
  const float *from = image + it->from;
  if (stride == 1 && it->count >= 8) { /* the last copy overlaps the one before */
    for (int64_t i = 0; i < it->count - 8; i += 8) memcpy(to + i, from + i, 8 * sizeof *to);
    memcpy(to + it->count - 8, from + it->count - 8, 8 * sizeof *to);
    return;
  }
  for (int64_t i = 0; i < it->count; i++) to[i] = from[i * stride];
}

PX_INLINE void fold_stretch(const px_stretch *it, int64_t stride, float *restrict image,
                            const float *restrict columns, int64_t n_out) {
  const float *from = columns + it->tap * n_out + it->to;
  for (int64_t i = 0; i < it->count; i++) image[it->from + i * stride] += from[i];
}

static void unfold(const plan *self, const float *image) {
  const px_slide *slide = &self->slide;
  for (int64_t c = 0; c < self->n_inputs; c++)
    PX_FOR_STRETCHES(slide, self->stretches, self->end, unfold_stretch, image + c * slide->n_in,
                     self->columns + c * slide->n_taps * slide->n_out, slide->n_out);
}

/* A few million products, so that setting a tile up costs little. */
static int64_t conv_tile(const px_kernel_args *args) {
  const plan self = plan_of(args);
  const int64_t wanted =
      (1 << 22) / PX_MAX(self.n_groups * self.n_outputs * self.depth, 1) / self.slide.n_out + 1;
  return PX_MIN(wanted, PX_CEIL_DIV(px_rows(args->out), 4));
}

/* x, w, dy -> dx. Here and below, a part is one group of one image. */
static px_status run_input_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *w = args->in[1]->data, *dy = args->in[2]->data;
  const plan self = plan_with_scratch(args);
  const int64_t n_in = self.slide.n_in, n_out = self.slide.n_out;
  for (int64_t part = begin * self.n_groups; part < end * self.n_groups; part++) {
    PX_TRY(px_gemm(
        self.depth, n_out, self.n_outputs,
        (px_operand){w + part % self.n_groups * self.n_outputs * self.depth, self.depth, true},
        (px_operand){dy + part * self.n_outputs * n_out, n_out, false}, self.columns));
    float *dx = memset(px_row_of(args->out, 0) + part * self.n_inputs * n_in, 0,
                       (size_t)(self.n_inputs * n_in) * sizeof *dx);
    for (int64_t c = 0; c < self.n_inputs; c++)
      PX_FOR_STRETCHES(&self.slide, self.stretches, self.end, fold_stretch, dx + c * n_in,
                       self.columns + c * self.slide.n_taps * n_out, n_out);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_CONV_INPUT_BACK, "conv_input_back", px_same_shape, conv_tile,
                  run_input_back, .scratch_bytes = conv_scratch);

/* x, w, dy -> (PARTIAL_SUMS, the shape of w): dw over each share of the images. */
static px_shape weight_back_shape(const px_kernel_args *args) {
  const px_shape *weight = &args->in[1]->shape;
  px_shape shape = {PX_F32, weight->rank + 1, {PX_MIN(px_rows(args->in[0]), PARTIAL_SUMS)}};
  memcpy(shape.dims + 1, weight->dims, weight->rank * sizeof(int64_t));
  return shape;
}

static int64_t one_share(const px_kernel_args *args) {
  (void)args;
  return 1;
}

static px_status run_weight_back(const px_kernel_args *args, int64_t share, int64_t end) {
  const float *x = args->in[0]->data, *dy = args->in[2]->data;
  const plan self = plan_with_scratch(args);
  const int64_t n_out = self.slide.n_out, batch = px_rows(args->in[0]),
                first = share * batch / px_rows(args->out) * self.n_groups,
                stop = end * batch / px_rows(args->out) * self.n_groups;
  for (int64_t part = first; part < stop; part++) {
    unfold(&self, x + part * self.n_inputs * self.slide.n_in);
    float *dw = px_row_of(args->out, share) + part % self.n_groups * self.n_outputs * self.depth;
    PX_TRY(px_gemm_onto(self.n_outputs, self.depth, n_out,
                        (px_operand){dy + part * self.n_outputs * n_out, n_out, false},
                        (px_operand){self.columns, n_out, true}, part >= first + self.n_groups,
                        dw));
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_CONV_WEIGHT_BACK, "conv_weight_back", weight_back_shape, one_share,
                  run_weight_back, .scratch_bytes = conv_scratch);

/* x, w and perhaps a bias (m) -> (batch, m, ...). */
static px_shape conv_shape(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape, *weight = &args->in[1]->shape;
  const plan self = plan_of(args);
  if (args->err->status != PX_OK) return *x;
  if (x->dims[1] != self.n_inputs * self.n_groups || weight->dims[0] % self.n_groups ||
      self.depth > PX_MAX_ITEMS / self.slide.n_out)
    return px_mismatch(args, 0, 1);
  if (args->n_in > 2 && (args->in[2]->shape.rank != 1 || px_items(args->in[2]) != weight->dims[0]))
    return px_mismatch(args, 1, 2);
  return px_slide_shape(&self.slide, x, weight->dims[0]);
}

static px_status run_conv(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *x = args->in[0]->data, *w = args->in[1]->data,
              *bias = args->n_in > 2 ? args->in[2]->data : NULL;
  const plan self = plan_with_scratch(args);
  const int64_t n_out = self.slide.n_out;
  for (int64_t part = begin * self.n_groups; part < end * self.n_groups; part++) {
    const int64_t channel = part % self.n_groups * self.n_outputs;
    float *restrict y = px_row_of(args->out, 0) + part * self.n_outputs * n_out;
    unfold(&self, x + part * self.n_inputs * self.slide.n_in);
    PX_TRY(px_gemm(self.n_outputs, n_out, self.depth,
                   (px_operand){w + channel * self.depth, self.depth, false},
                   (px_operand){self.columns, n_out, false}, y));
    for (int64_t m = 0; bias && m < self.n_outputs; m++)
      for (int64_t i = 0; i < n_out; i++) y[m * n_out + i] += bias[channel + m];
  }
  return PX_OK;
}

static px_value conv_gradient(px_graph *graph, px_backward *op) {
  const px_value x = op->in[0], w = op->in[1];
  if (op->input == 0)
    return PX_APPLY_WITH(graph, PX_OP_CONV_INPUT_BACK, op->attributes, x, w, op->dy);
  if (op->input == 1)
    return px_sum_like(
        graph, PX_APPLY_WITH(graph, PX_OP_CONV_WEIGHT_BACK, op->attributes, x, w, op->dy), w);
  const px_value positions = px_axes_from(graph, op->dy, 2),
                 sums = px_reduce(graph, PX_SUM, op->dy, positions);
  return px_sum_like(graph, px_squeeze(graph, sums, positions), op->in[2]);
}

PX_DEFINE_SIMD_OP(PX_OP_CONV, "conv", conv_shape, conv_tile, run_conv, conv_scratch, conv_gradient,
                  .floats = 7);
