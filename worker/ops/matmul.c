/* Matrix products with batch axes. Input 0 is transposed if `first` is set, and input 1 if `count`
 * is. */
#include "worker/ops/gemm.h"
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

static bool is_flipped(const px_call *call, uint32_t input) {
  return input ? px_attributes_of(call)->count : px_attributes_of(call)->first;
}

/* An operand's rows, as it is multiplied, or its columns. */
static int64_t side_of(const px_call *call, uint32_t input, bool columns) {
  const px_shape *shape = &call->in[input]->shape;
  return shape->dims[shape->rank - 2 + (columns != is_flipped(call, input))];
}

static px_shape batch_axes(const px_tensor *tensor) {
  px_shape shape = tensor->shape;
  shape.rank -= 2;
  return shape;
}

static px_shape matmul_shape(const px_call *call) {
  if (call->in[0]->shape.rank < 2 || call->in[1]->shape.rank < 2) return px_mismatch(call, 0, 1);
  px_shape shape = batch_axes(call->in[0]);
  const px_shape other = batch_axes(call->in[1]);
  if (side_of(call, 0, true) != side_of(call, 1, false) || !px_broadcast(&shape, &other))
    return px_mismatch(call, 0, 1);
  shape.dims[shape.rank++] = side_of(call, 0, false);
  shape.dims[shape.rank++] = side_of(call, 1, true);
  return call->n_in > 2 && px_items(call->in[2]) != side_of(call, 1, true) ? px_mismatch(call, 1, 2)
                                                                           : shape;
}

static int64_t matmul_tile(const px_call *call) {
  return px_product_tile(call, side_of(call, 0, true));
}

/* The operand of the output's matrix with this number. */
static px_operand operand_for(const px_call *call, uint32_t input, int64_t matrix) {
  const px_shape *shape = &call->in[input]->shape, *out = &call->out->shape;
  int64_t offset = 0, stride = px_span_of_axes(shape, shape->rank - 2, shape->rank);
  for (uint32_t back = 3; back <= shape->rank; back++) {
    const int64_t size = shape->dims[shape->rank - back];
    offset += matrix % out->dims[out->rank - back] % size * stride;
    matrix /= out->dims[out->rank - back];
    stride *= size;
  }
  return (px_operand){(const float *)call->in[input]->data + offset, shape->dims[shape->rank - 1],
                      is_flipped(call, input)};
}

static px_status run_matmul(const px_call *call, int64_t begin, int64_t end) {
  const int64_t k = side_of(call, 0, true), n = side_of(call, 1, true),
                lines_a_row = px_width(call->out) / n;
  /* Against one matrix, the lines of all the others make one product. */
  const bool merged = call->in[1]->shape.rank == 2 && !is_flipped(call, 0);
  const int64_t m = merged ? px_items(call->out) / n : side_of(call, 0, false),
                stop = end * lines_a_row;
  for (int64_t line = begin * lines_a_row, count; line < stop; line += count) {
    count = PX_MIN(m - line % m, stop - line);
    float *out = (float *)call->out->data + line * n;
    for (int64_t i = 0; call->n_in > 2 && i < count; i++)
      memcpy(out + i * n, call->in[2]->data, (size_t)n * sizeof *out);
    px_operand a = operand_for(call, 0, line / m);
    a.data += line % m * (a.transposed ? 1 : k);
    PX_TRY(px_gemm_onto(count, n, k, a, operand_for(call, 1, line / m), call->n_in > 2, out));
  }
  return PX_OK;
}

static void matmul_gradient(px_graph *graph, px_value self, px_value dy, const bool *wanted,
                            px_value *gradients) {
  const px_graph_node node = graph->nodes[self];
  const bool flip_a = node.attributes.first, flip_b = node.attributes.count;
  px_value a = node.inputs[0];
  const px_value b = node.inputs[1], none = PX_NO_VALUE;
  if (wanted[0])
    gradients[0] = px_sum_like(graph,
                               flip_a ? px_matmul(graph, b, dy, flip_b, true, none)
                                      : px_matmul(graph, dy, b, false, !flip_b, none),
                               a);
  if (node.n_inputs > 2 && wanted[2]) gradients[2] = px_sum_like(graph, dy, node.inputs[2]);
  if (!wanted[1]) return;
  if (px_graph_at(graph, b)->shape.rank == 2 && !flip_a) {
    a = px_flatten(graph, a, -1);
    dy = px_flatten(graph, dy, -1);
  }
  gradients[1] = px_sum_like(graph,
                             flip_b ? px_matmul(graph, dy, a, true, flip_a, none)
                                    : px_matmul(graph, a, dy, !flip_a, false, none),
                             b);
}

const px_op px_op_matmul = {{"matmul", matmul_shape, matmul_tile, run_matmul},
                            matmul_gradient,
                            .general = true,
                            .floats = 7};

px_value px_matmul(px_graph *graph, px_value a, px_value b, bool flip_a, bool flip_b,
                   px_value bias) {
  return px_graph_apply(graph, &px_op_matmul, (px_attributes){.first = flip_a, .count = flip_b},
                        (const px_value[]){a, b, bias}, bias == PX_NO_VALUE ? 2 : 3);
}
