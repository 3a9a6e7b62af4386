/* Max and average pools of x (batch, channels, ...), one channel of one image at a time. Of equal
 * largest items the first counts. */
#include "worker/ops/window.h"

#include <math.h>

enum { FOUR = 4 };

typedef struct {
  px_slide slide;
  const px_stretch *stretches, *end;
  float *spare;    /* for each output: the largest item, or one over an average's divisor */
  int32_t *places; /* where that largest item is */
  /* If a window has four taps and all lie inside: the lines of the output, and each tap's offset.
   */
  int64_t n_lines, offsets[FOUR];
} plan;

static size_t pool_scratch(const px_kernel_args *args) {
  const px_slide slide = px_slide_over(args, NULL);
  return px_stretches_bytes(&slide) + (size_t)slide.n_out * (sizeof(float) + sizeof(int32_t));
}

static bool averages(const px_kernel_args *args) {
  return px_attributes_of(args)->window.pool == PX_POOL_AVERAGE ||
         px_attributes_of(args)->window.pool == PX_POOL_PADDED_AVERAGE;
}

static float divisor_at(const px_slide *slide, int64_t at, bool padded) {
  const px_window *window = &slide->window;
  int64_t divisor = 1;
  for (size_t axis = PX_MAX_WINDOW_AXES; axis--; at /= slide->out[axis]) {
    int64_t count = 0;
    for (int64_t tap = 0; tap < window->sizes[axis]; tap++) {
      const int64_t place = at % slide->out[axis] * window->strides[axis] +
                            tap * window->dilations[axis] - window->before[axis];
      count += padded ? place < slide->in[axis] + window->after[axis]
                      : place >= 0 && place < slide->in[axis];
    }
    divisor *= count;
  }
  return (float)PX_MAX(divisor, 1);
}

static plan plan_of(const px_kernel_args *args) {
  plan self = {px_slide_over(args, NULL), .stretches = args->scratch};
  self.end = px_stretches_list(&self.slide, args->scratch);
  self.spare = (float *)(void *)((char *)args->scratch + px_stretches_bytes(&self.slide));
  self.places = (int32_t *)(void *)(self.spare + self.slide.n_out);
  for (int64_t i = 0; averages(args) && i < self.slide.n_out; i++)
    self.spare[i] = 1 / divisor_at(&self.slide, i,
                                   px_attributes_of(args)->window.pool == PX_POOL_PADDED_AVERAGE);
  int64_t n_inside = 0;
  for (const px_stretch *it = self.stretches; it < self.end; it++) n_inside += it->count;
  if (self.slide.n_taps == FOUR && n_inside == FOUR * self.slide.n_out)
    self.n_lines = (self.end - self.stretches) / FOUR;
  for (int64_t tap = 0; self.n_lines && tap < FOUR; tap++)
    self.offsets[tap] = self.stretches[tap * self.n_lines].from - self.stretches->from;
  return self;
}

/* It keeps a NaN. */
PX_INLINE float larger(float best, float item) {
  const float most = item > best ? item : best;
  return item != item ? item : most;
}

PX_INLINE void raise_stretch(const px_stretch *it, int64_t stride, const float *restrict in,
                             float *restrict out) {
  for (int64_t i = 0; i < it->count; i++)
    out[it->to + i] = larger(out[it->to + i], in[it->from + i * stride]);
}

PX_INLINE void place_stretch(const px_stretch *it, int64_t stride, const float *restrict in,
                             float *restrict bests, int32_t *restrict places) {
  for (int32_t i = 0; i < it->count; i++) {
    const int32_t place = it->from + i * (int32_t)stride, old = places[it->to + i];
    const float item = in[it->from + i * stride], best = bests[it->to + i];
    places[it->to + i] = ((item > best) | (old < 0)) ? place : old;
    bests[it->to + i] = item > best ? item : best;
  }
}

PX_INLINE void add_stretch(const px_stretch *it, int64_t stride, const float *restrict in,
                           const float *restrict shares, float *restrict out) {
  for (int64_t i = 0; i < it->count; i++)
    out[it->to + i] += in[it->from + i * stride] * shares[it->to + i];
}

PX_INLINE void spread_stretch(const px_stretch *it, int64_t stride, const float *restrict dy,
                              const float *restrict shares, float *restrict out) {
  for (int64_t i = 0; i < it->count; i++)
    out[it->from + i * stride] += dy[it->to + i] * shares[it->to + i];
}

/* The usual 2 by 2 window, whose lines are too short for a pass of their own for each tap. */
PX_INLINE void raise_four(const px_stretch *line, int64_t stride, const int64_t *offsets,
                          const float *restrict in, float *restrict out) {
  const float *a = in + line->from, *b = a + offsets[1], *c = a + offsets[2], *d = a + offsets[3];
  for (int64_t i = 0, at = 0, count = line->count, to = line->to; i < count; i++, at += stride)
    out[to + i] = larger(larger(a[at], b[at]), larger(c[at], d[at]));
}

PX_INLINE void place_four(const px_stretch *line, int64_t stride, const int64_t *offsets,
                          const float *restrict in, int32_t *restrict places) {
  const float *a = in + line->from, *b = a + offsets[1], *c = a + offsets[2], *d = a + offsets[3];
  const int32_t to_b = (int32_t)offsets[1], to_c = (int32_t)offsets[2], to_d = (int32_t)offsets[3];
  for (int32_t i = 0, at = 0, count = line->count, from = line->from, to = line->to; i < count;
       i++, at += (int32_t)stride) {
    const int32_t upper = -(b[at] > a[at]) & to_b,
                  lower = to_c + (-(d[at] > c[at]) & (to_d - to_c));
    places[to + i] =
        from + at + upper + (-(PX_MAX(d[at], c[at]) > PX_MAX(b[at], a[at])) & (lower - upper));
  }
}

static void find_places(const plan *self, const float *in) {
  PX_FOR_STRETCHES(&self->slide, self->stretches, self->stretches + self->n_lines, place_four,
                   self->offsets, in, self->places);
  if (self->n_lines) return;
  for (int64_t i = 0; i < self->slide.n_out; i++) self->spare[i] = -INFINITY, self->places[i] = -1;
  PX_FOR_STRETCHES(&self->slide, self->stretches, self->end, place_stretch, in, self->spare,
                   self->places);
}

/* x, dy -> dx. */
static px_status run_pool_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *x = args->in[0]->data, *all_dy = args->in[1]->data;
  const plan self = plan_of(args);
  const int64_t channels = args->out->shape.dims[1], n_in = self.slide.n_in,
                n_out = self.slide.n_out;
  for (int64_t plane = begin * channels; plane < end * channels; plane++) {
    float *out = memset(px_row_of(args->out, 0) + plane * n_in, 0, (size_t)n_in * sizeof *out);
    const float *dy = all_dy + plane * n_out;
    if (averages(args)) {
      PX_FOR_STRETCHES(&self.slide, self.stretches, self.end, spread_stretch, dy, self.spare, out);
      continue;
    }
    find_places(&self, x + plane * n_in);
    for (int64_t i = 0; i < n_out; i++)
      if (self.places[i] >= 0) out[self.places[i]] += dy[i];
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_POOL_BACK, "pool_back", px_same_shape, px_reading_tile, run_pool_back,
                  .scratch_bytes = pool_scratch);

static px_shape pool_shape(const px_kernel_args *args) {
  const px_shape *x = &args->in[0]->shape;
  const px_slide slide = px_slide_over(args, NULL);
  if (args->err->status != PX_OK) return *x;
  px_shape shape = px_slide_shape(&slide, x, x->dims[1]);
  if (px_attributes_of(args)->window.pool >= PX_POOL_INDICES) shape.dtype = PX_I64;
  return shape;
}

static px_status run_pool(const px_kernel_args *args, int64_t begin, int64_t end) {
  const plan self = plan_of(args);
  const int64_t channels = args->out->shape.dims[1], n_out = self.slide.n_out;
  const float first = averages(args) ? 0 : -INFINITY;
  for (int64_t plane = begin * channels; plane < end * channels; plane++) {
    const float *in = px_row_of(args->in[0], 0) + plane * self.slide.n_in;
    float *out = px_row_of(args->out, 0) + plane * n_out;
    for (int64_t i = 0; i < n_out; i++) out[i] = first;
    if (averages(args))
      PX_FOR_STRETCHES(&self.slide, self.stretches, self.end, add_stretch, in, self.spare, out);
    else if (self.n_lines)
      PX_FOR_STRETCHES(&self.slide, self.stretches, self.stretches + self.n_lines, raise_four,
                       self.offsets, in, out);
    else
      PX_FOR_STRETCHES(&self.slide, self.stretches, self.end, raise_stretch, in, out);
  }
  return PX_OK;
}

/* Each largest item's index in all of x. In column-major order, a channel's first axis runs
 * fastest. */
static px_status run_indices(const px_kernel_args *args, int64_t begin, int64_t end) {
  const plan self = plan_of(args);
  const int64_t channels = args->out->shape.dims[1], *in = self.slide.in;
  for (int64_t plane = begin * channels; plane < end * channels; plane++) {
    find_places(&self, px_row_of(args->in[0], 0) + plane * self.slide.n_in);
    for (int64_t i = 0; i < self.slide.n_out; i++) {
      int64_t place = self.places[i];
      if (px_attributes_of(args)->window.pool == PX_POOL_COLUMN_MAJOR_INDICES && place >= 0)
        place = (place % in[2] * in[1] + place / in[2] % in[1]) * in[0] + place / in[2] / in[1];
      ((int64_t *)args->out->data)[plane * self.slide.n_out + i] = plane * self.slide.n_in + place;
    }
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_POOL, "pool", pool_shape, px_reading_tile, run_pool, pool_scratch,
                  .backward = PX_OP_POOL_BACK, .floats = 1);
PX_DEFINE_SIMD_OP(PX_OP_POOL_INDICES, "pool_indices", pool_shape, px_reading_tile, run_indices,
                  pool_scratch, .floats = 1, .typing = PX_GIVES_INTEGERS);
