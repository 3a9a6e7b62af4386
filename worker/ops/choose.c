/* Where and argmax. */
#include "worker/ops/support.h"
#include "worker/ops/sweep.h"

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
  const px_sweep sweep = px_sweep_into(args->out, args->in, 3);
  px_sweep_run(&sweep, begin, end, sweep.over.dtype == PX_F32 ? choose_floats : choose_integers);
  return PX_OK;
}

static px_value where_gradient(px_graph *graph, px_backward *op) {
  const px_value condition = op->in[2], zero = px_float(graph, 0),
                 passed = op->input ? px_where(graph, condition, zero, op->dy)
                                    : px_where(graph, condition, op->dy, zero);
  return px_sum_like(graph, passed, op->in[op->input]);
}

PX_DEFINE_OP(PX_OP_WHERE, "where", where_shape, px_streaming_tile, run_where,
             .gradient = where_gradient, .integers = 1 << 2, .selecting = 1 << 2);

px_value px_where(px_graph *graph, px_value condition, px_value a, px_value b) {
  if (px_graph_is_float(graph, a) != px_graph_is_float(graph, b))
    return px_graph_fail(graph, "it chooses between floats and integers");
  return PX_APPLY(graph, PX_OP_WHERE, a, b, condition);
}

/* x -> the index of its largest or smallest item along `axis`, which is left at size 1.
 * Of equal items it takes the first, or the last. */
static px_shape argmax_shape(const px_kernel_args *args) {
  px_shape shape = args->in[0]->shape;
  uint32_t axis;
  if (!px_find_axis(args, px_attributes_of(args)->argmax.axis, shape.rank, &axis)) return shape;
  if (!shape.dims[axis]) return px_shape_error(args, "axis %u is empty", axis);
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

static px_status run_argmax(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_tensor *x = args->in[0];
  const bool smallest = px_attributes_of(args)->argmax.smallest,
             last = px_attributes_of(args)->argmax.last;
  const px_axis_view view = px_view_around(args, &x->shape, px_attributes_of(args)->argmax.axis);
  for (int64_t at = begin * px_width(args->out); at < end * px_width(args->out); at++) {
    const int64_t first = at / view.inner * view.size * view.inner + at % view.inner;
    int64_t best = last ? view.size - 1 : 0;
    for (int64_t i = 1; i < view.size; i++) {
      const int64_t index = last ? view.size - 1 - i : i;
      if (beats(x, first + index * view.inner, first + best * view.inner, smallest)) best = index;
    }
    ((int64_t *)args->out->data)[at] = best;
  }
  return PX_OK;
}

PX_DEFINE_OP(PX_OP_ARGMAX, "argmax", argmax_shape, px_reading_tile, run_argmax, .selecting = 1,
             .typing = PX_GIVES_INTEGERS);
