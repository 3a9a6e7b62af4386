/* Operators that pick items by a condition or by their size. */
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"
#include "worker/ops/tensors.h"

/* a, b, condition -> a where it holds, else b. */
static px_shape where_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  for (uint32_t i = 1; i < 3; i++)
    if (!px_broadcast(&shape, &args->in[i]->shape)) return px_mismatch(args, 0, i);
  return shape;
}

PX_INLINE void choose(const px_plane *plane, size_t size) {
  for (int64_t line = 0; line < plane->n_outer; line++)
    for (int64_t i = 0; i < plane->n_inner; i++) {
      const size_t from = PX_LINE(int64_t, plane, 3, line)[plane->inner[3] ? i : 0] ? 1 : 2;
      memcpy(PX_LINE(char, plane, 0, line) + i * plane->inner[0],
             PX_LINE(char, plane, from, line) + i * plane->inner[from], size);
    }
}

static void choose_floats(const px_plane *plane) { choose(plane, sizeof(float)); }
static void choose_integers(const px_plane *plane) { choose(plane, sizeof(int64_t)); }

static px_status run_where(const px_kernel_args *args, int64_t begin, int64_t end) {
  px_sweep sweep = {.over = args->out->shape};
  px_sweep_add(&sweep, args->out);
  for (size_t i = 0; i < 3; i++) px_sweep_add(&sweep, args->in[i]);
  px_sweep_run(&sweep, begin, end, sweep.over.dtype == PX_F32 ? choose_floats : choose_integers);
  return PX_OK;
}

static void where_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                           px_value *gradients) {
  const px_value *in = graph->nodes[self].inputs, zero = px_real(graph, 0);
  for (size_t i = 0; i < 2; i++)
    if (wanted[i])
      gradients[i] = px_sum_like(
          graph, px_where(graph, in[2], i ? zero : upstream, i ? upstream : zero), in[i]);
}

px_value px_where(px_graph *graph, px_value condition, px_value a, px_value b) {
  static const px_op op = {{"where", where_shape, px_streaming_tile, run_where},
                           where_gradient,
                           .general = true,
                           .integers = 1 << 2};
  if (px_graph_is_float(graph, a) != px_graph_is_float(graph, b))
    return px_graph_fail(graph, "it chooses between floats and integers");
  const px_attributes attributes = {.keeps_running =
                                        px_graph_at(graph, condition)->kind != PX_VALUE_CONSTANT};
  return PX_APPLY_OWN(graph, op, attributes, a, b, condition);
}

static px_shape extreme_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  uint32_t axis;
  if (!px_find_axis(args, px_attributes_of(args)->axis, shape.rank, &axis)) return shape;
  if (!shape.dims[axis]) return px_misfit(args, "axis %u is empty", axis);
  shape.dtype = PX_I64;
  shape.dims[axis] = 1;
  return shape;
}

/* A NaN beats every number. */
static bool beats(const px_tensor *x, int64_t a, int64_t b, bool smallest) {
  const float *floats = x->data;
  if (x->shape.dtype == PX_F32 && __builtin_isnan(floats[b])) return false;
  if (x->shape.dtype == PX_F32)
    return !(smallest ? floats[a] >= floats[b] : floats[a] <= floats[b]);
  return smallest ? px_integers_of(x)[a] < px_integers_of(x)[b]
                  : px_integers_of(x)[a] > px_integers_of(x)[b];
}

static px_status run_extreme(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_attributes *wanted = px_attributes_of(args);
  const px_tensor *x = args->in[0];
  uint32_t axis;
  px_find_axis(args, wanted->axis, x->shape.rank, &axis);
  const int64_t size = x->shape.dims[axis],
                inner = px_span_of_axes(&x->shape, axis + 1, x->shape.rank);
  for (int64_t at = begin * px_width(args->out); at < end * px_width(args->out); at++) {
    const int64_t first = at / inner * size * inner + at % inner;
    int64_t best = wanted->flag ? size - 1 : 0;
    for (int64_t i = 1; i < size; i++) {
      const int64_t place = wanted->flag ? size - 1 - i : i;
      if (beats(x, first + place * inner, first + best * inner, wanted->function == PX_MINIMUM))
        best = place;
    }
    ((int64_t *)args->out->data)[at] = best;
  }
  return PX_OK;
}

px_value px_place_of_extreme(px_graph *graph, px_value x, int64_t axis, bool smallest, bool last) {
  static const px_op op = {{"extreme", extreme_shape, px_reading_tile, run_extreme},
                           .general = true,
                           .typing = PX_GIVES_INTEGERS};
  const px_attributes attributes = {.axis = axis,
                                    .function = smallest ? PX_MINIMUM : PX_MAXIMUM,
                                    .flag = last,
                                    .keeps_running = true};
  return PX_APPLY_OWN(graph, op, attributes, x);
}
