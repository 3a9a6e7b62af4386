/* Convolution in `count` groups. Each image's patches are unfolded into the columns of a matrix,
 * which stays in the cache while it is multiplied. */
#include "worker/ops/gemm.h"
#include "worker/ops/tensors.h"
#include "worker/ops/window.h"

enum { PARTIAL_SUMS = 8 };

/* Sizes are those of one group. */
typedef struct {
  px_slide slide;
  int64_t n_groups, n_inputs, n_outputs, depth;
  const px_stretch *stretches, *end;
  float *columns; /* (depth, the output's positions) */
} plan;

static plan plan_of(const px_kernel_args *args, const px_shape *x, const px_shape *weight) {
  plan self = {px_slide_over(args, x, weight), .n_groups = px_attributes_of(args)->count,
               .n_inputs = weight->dims[1]};
  self.n_outputs = weight->dims[0] / self.n_groups;
  self.depth = self.n_inputs * self.slide.n_taps;
  return self;
}

static size_t columns_bytes(const plan *self) {
  return (size_t)(self->depth * self->slide.n_out) * sizeof(float);
}
static size_t scratch_of(plan self) {
  return px_stretches_bytes(&self.slide) + columns_bytes(&self);
}

static plan prepared(const px_kernel_args *args, plan self) {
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
static int64_t images_in_tile(const px_kernel_args *args, plan self) {
  const int64_t wanted =
      (1 << 22) / PX_MAX(self.n_groups * self.n_outputs * self.depth, 1) / self.slide.n_out + 1;
  return PX_MIN(wanted, PX_CEIL_DIV(px_rows(args->out), 4));
}

/* dy, w, the shape of x -> dx. */
static px_shape input_back_shape(const px_kernel_args *args) {
  return px_listed_shape(args, args->in[2], PX_F32);
}
static plan input_back_plan(const px_kernel_args *args) {
  return plan_of(args, &args->out->shape, &args->in[1]->shape);
}
static size_t input_back_scratch(const px_kernel_args *args) {
  return scratch_of(input_back_plan(args));
}
static int64_t input_back_tile(const px_kernel_args *args) {
  return images_in_tile(args, input_back_plan(args));
}

static px_status run_input_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const plan self = prepared(args, input_back_plan(args));
  const px_slide *slide = &self.slide;
  for (int64_t part = begin * self.n_groups; part < end * self.n_groups; part++) {
    const float *weights = px_row_of(args->in[1], part % self.n_groups * self.n_outputs),
                *upstream = px_row_of(args->in[0], 0) + part * self.n_outputs * slide->n_out;
    PX_TRY(px_gemm(self.depth, slide->n_out, self.n_outputs,
                   (px_operand){weights, self.depth, true},
                   (px_operand){upstream, slide->n_out, false}, self.columns));
    float *image = memset(px_row_of(args->out, 0) + part * self.n_inputs * slide->n_in, 0,
                          (size_t)(self.n_inputs * slide->n_in) * sizeof *image);
    for (int64_t c = 0; c < self.n_inputs; c++)
      PX_FOR_STRETCHES(slide, self.stretches, self.end, fold_stretch, image + c * slide->n_in,
                       self.columns + c * slide->n_taps * slide->n_out, slide->n_out);
  }
  return PX_OK;
}

/* dy, x, w -> (PARTIAL_SUMS, the shape of w): dw over each share of the images. */
static px_shape weight_back_shape(const px_kernel_args *args) {
  const px_shape *weight = &args->in[2]->shape;
  px_shape shape = {PX_F32, weight->rank + 1, {PX_MIN(px_rows(args->in[0]), PARTIAL_SUMS)}};
  memcpy(shape.dims + 1, weight->dims, weight->rank * sizeof(int64_t));
  return shape;
}

static plan weight_back_plan(const px_kernel_args *args) {
  return plan_of(args, &args->in[1]->shape, &args->in[2]->shape);
}
static size_t weight_back_scratch(const px_kernel_args *args) {
  return scratch_of(weight_back_plan(args));
}

static int64_t one_share(const px_kernel_args *args) {
  (void)args;
  return 1;
}

static px_status run_weight_back(const px_kernel_args *args, int64_t share, int64_t end) {
  const plan self = prepared(args, weight_back_plan(args));
  const int64_t n_out = self.slide.n_out,
                first = share * px_rows(args->in[0]) / px_rows(args->out) * self.n_groups,
                stop = end * px_rows(args->in[0]) / px_rows(args->out) * self.n_groups;
  for (int64_t part = first; part < stop; part++) {
    unfold(&self, px_row_of(args->in[1], 0) + part * self.n_inputs * self.slide.n_in);
    PX_TRY(px_gemm_onto(
        self.n_outputs, self.depth, n_out,
        (px_operand){px_row_of(args->in[0], 0) + part * self.n_outputs * n_out, n_out, false},
        (px_operand){self.columns, n_out, true}, part >= first + self.n_groups,
        px_row_of(args->out, share) + part % self.n_groups * self.n_outputs * self.depth));
  }
  return PX_OK;
}

/* x (batch, c, ...), w (m, c / groups, ...) and perhaps b (m) -> (batch, m, ...). */
static plan convolve_plan(const px_kernel_args *args) {
  return plan_of(args, &args->in[0]->shape, &args->in[1]->shape);
}
static size_t convolve_scratch(const px_kernel_args *args) {
  return scratch_of(convolve_plan(args));
}
static int64_t convolve_tile(const px_kernel_args *args) {
  return images_in_tile(args, convolve_plan(args));
}

static px_shape convolve_shape(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape, *weight = &args->in[1]->shape;
  const plan self = convolve_plan(args);
  if (args->err->status != PX_OK) return *x;
  if (x->dims[1] != self.n_inputs * self.n_groups || weight->dims[0] % self.n_groups ||
      self.depth > PX_MAX_ITEMS / self.slide.n_out)
    return px_mismatch(args, 0, 1);
  if (args->n_in > 2 && (args->in[2]->shape.rank != 1 || px_items(args->in[2]) != weight->dims[0]))
    return px_mismatch(args, 1, 2);
  return px_slide_shape(&self.slide, x, weight->dims[0]);
}

static px_status run_convolve(const px_kernel_args *args, int64_t begin, int64_t end) {
  const plan self = prepared(args, convolve_plan(args));
  const int64_t n_out = self.slide.n_out;
  for (int64_t part = begin * self.n_groups; part < end * self.n_groups; part++) {
    const int64_t channel = part % self.n_groups * self.n_outputs;
    float *restrict out = px_row_of(args->out, 0) + part * self.n_outputs * n_out;
    unfold(&self, px_row_of(args->in[0], 0) + part * self.n_inputs * self.slide.n_in);
    PX_TRY(px_gemm(self.n_outputs, n_out, self.depth,
                   (px_operand){px_row_of(args->in[1], channel), self.depth, false},
                   (px_operand){self.columns, n_out, false}, out));
    for (int64_t m = 0; args->n_in > 2 && m < self.n_outputs; m++) {
      const float bias = *px_row_of(args->in[2], channel + m);
      for (int64_t i = 0; i < n_out; i++) out[m * n_out + i] += bias;
    }
  }
  return PX_OK;
}

static void convolve_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                              px_value *gradients) {
  static const px_op input_back = {{"convolve_input_back", input_back_shape, input_back_tile,
                                    run_input_back},
                                   .general = true,
                                   .sizing = 1 << 2,
                                   .scratch_bytes = input_back_scratch},
                     weight_back = {
                         {"convolve_weight_back", weight_back_shape, one_share, run_weight_back},
                         .general = true,
                         .scratch_bytes = weight_back_scratch};
  const px_graph_node node = graph->nodes[self];
  const px_value x = node.inputs[0], weight = node.inputs[1];
  if (wanted[0])
    gradients[0] =
        PX_APPLY_OWN(graph, input_back, node.attributes, upstream, weight, px_shape_of(graph, x));
  if (wanted[1])
    gradients[1] = px_sum_like(
        graph, PX_APPLY_OWN(graph, weight_back, node.attributes, upstream, x, weight), weight);
  if (node.n_inputs < 3 || !wanted[2]) return;
  const px_value positions = px_axes_from(graph, upstream, 2),
                 sums = px_reduce(graph, PX_SUM, upstream, positions);
  gradients[2] = px_sum_like(graph, px_squeeze(graph, sums, positions), node.inputs[2]);
}

const px_op PX_SIMD_NAME(px_op_convolve) = {
    {"convolve", convolve_shape, convolve_tile, run_convolve},
    convolve_gradient,
    .general = true,
    .floats = 7,
    .scratch_bytes = convolve_scratch};
