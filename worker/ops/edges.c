/* Operators between a batch or the servers, whose tensors are matrices that may have no rows, and
 * those of tensors.h, which are absent instead. */
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"
#include "worker/spec/batch.h"

#include <inttypes.h>

/* x, unless it has no rows. */
static px_shape present_shape(const px_kernel_args *args) {
  return px_rows(args->in[0]) ? args->in[0]->shape : px_absent(args->in[0]->shape.dtype);
}

const px_op px_op_present = {.kernel = {"present", present_shape, NULL, NULL}};

static bool has_shape(const px_tensor *tensor) {
  return !px_is_absent(&tensor->shape) && px_rows(tensor) != PX_UNBOUNDED;
}

/* x, the rows' weights -> x as (rows, width). */
static px_shape scores_shape(const px_kernel_args *args) {
  const px_tensor *x = args->in[0];
  const px_shape shape = px_matrix(PX_F32, px_rows(args->in[1]), px_attributes_of(args)->width);
  char text[PX_SHAPE_TEXT_BYTES];
  if (!has_shape(x) || (px_rows(x) == shape.dims[0] && px_width(x) == shape.dims[1])) return shape;
  return px_misfit(args,
                   "%s is %s, but should have %" PRId64 " item%s for each of %" PRId64 " rows",
                   px_attributes_of(args)->text, px_shape_text(&x->shape, text), shape.dims[1],
                   shape.dims[1] == 1 ? "" : "s", shape.dims[0]);
}

/* The gradient is absent when x is. */
static px_shape scores_back_shape(const px_kernel_args *args) { return args->in[1]->shape; }

static void scores_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                            px_value *gradients) {
  static const px_op back = {{"scores_back", scores_back_shape, NULL, NULL}, .general = true};
  (void)wanted;
  gradients[0] =
      PX_APPLY_OWN(graph, back, (px_attributes){0}, upstream, graph->nodes[self].inputs[0]);
}

const px_op px_op_scores = {{"scores", scores_shape, NULL, NULL}, scores_gradient, .floats = 1};

/* The rows' losses and weights -> (1, 1): their weighted sum. */
static px_status run_row_losses(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  double sum = 0;
  for (int64_t row = 0; row < px_rows(args->in[0]); row++)
    sum += (double)*px_row_of(args->in[0], row) * *px_row_of(args->in[1], row);
  *px_row_of(args->out, 0) = (float)sum;
  return PX_OK;
}

static void row_losses_gradient(px_graph *graph, px_value self, px_value upstream,
                                const bool *wanted, px_value *gradients) {
  (void)wanted;
  gradients[0] = PX_APPLY(graph, scale, graph->nodes[self].inputs[1], upstream);
}

const px_op px_op_row_losses = {{"loss", px_scalar_shape, NULL, run_row_losses},
                                .gradient = row_losses_gradient};

/* A table's gradient, its rows -> the gradient in their shape. Without rows it may be absent. */
const px_op px_op_as_rows = {.kernel = {"as_rows", scores_back_shape, NULL, NULL}};

/* An id input with one id in each field: row spans, ids, i64 fields (...) -> i64 (rows, ...), the
 * place among the batch's keys of each row's id in each of those fields. */
static px_shape places_shape(const px_kernel_args *args) {
  const px_shape *fields = &args->in[2]->shape;
  px_shape shape = {PX_I64, fields->rank + 1, {px_rows(args->in[0])}};
  memcpy(shape.dims + 1, fields->dims, fields->rank * sizeof(int64_t));
  return shape;
}

static px_status run_places(const px_kernel_args *args, int64_t begin, int64_t end) {
  const px_id_span *rows = args->in[0]->data;
  const px_id *ids = args->in[1]->data;
  const int64_t *fields = args->in[2]->data, width = px_width(args->out);
  int64_t *out = args->out->data;
  for (int64_t row = begin; row < end; row++)
    for (int64_t i = 0; i < width; i++)
      out[row * width + i] = ids[rows[row].begin + fields[i]].index;
  return PX_OK;
}

const px_op px_op_places = {.kernel = {"places", places_shape, NULL, run_places}};
