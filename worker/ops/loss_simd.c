/* The training loss of a batch. */
#include "worker/ops/link.h"
#include "worker/ops/support.h"

/* scores, labels, weights, dy (1, 1) -> dy * weight * (prediction - label), with a one-hot label
 * for classes. */
static px_status run_loss_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const uint32_t task = px_attributes_of(args)->task;
  const int64_t width = px_width(args->out);
  const float *labels = args->in[1]->data, *weights = args->in[2]->data,
              *scores = px_row_of(args->in[0], begin);
  float *out = px_row_of(args->out, begin);
  for (int64_t row = begin; row < end; row++, scores += width, out += width) {
    const float upstream = *px_row_of(args->in[3], 0) * weights[row];
    if (task == PX_MULTICLASS) {
      const double total = px_log_sum_exp(scores, width);
      for (int64_t i = 0; i < width; i++)
        out[i] = upstream * (float)(exp(scores[i] - total) - (i == (int64_t)labels[row]));
    } else {
      *out = upstream * (float)((task == PX_BINARY ? px_sigmoid(*scores) : *scores) - labels[row]);
    }
  }
  return PX_OK;
}

static int64_t loss_back_tile(const px_kernel_args *args) { return 2048 / px_width(args->out) + 1; }

static const px_op loss_back = {
    .kernel = {"loss_back", px_same_shape, loss_back_tile, run_loss_back}};

/* scores (batch, n), labels and weights (batch, 1) -> (1, 1): the weighted sum of the rows' losses
 * for `task`. */
static px_status run_loss(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const int64_t width = px_width(args->in[0]);
  const float *scores = args->in[0]->data, *labels = args->in[1]->data;
  double sum = 0;
  for (int64_t row = 0; row < px_rows(args->in[0]); row++)
    sum += *px_row_of(args->in[2], row) *
           px_row_loss(px_attributes_of(args)->task, scores + row * width, width, labels[row]);
  *px_row_of(args->out, 0) = (float)sum;
  return PX_OK;
}

static void loss_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                          px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  gradients[0] = PX_APPLY_OWN(graph, loss_back, node.attributes, node.inputs[0], node.inputs[1],
                              node.inputs[2], upstream);
}

const px_op PX_SIMD_NAME(px_op_loss) = {{"loss", px_scalar_shape, NULL, run_loss},
                                        .gradient = loss_gradient};
