/* Matrix products with batch axes. Input 0 is transposed if `first` is set, and input 1 if `count`
 * is. */
#include "worker/ops/gemm.h"
#include "worker/ops/support.h"
#include "worker/ops/tensors.h"

static bool is_flipped(const px_kernel_args *args, uint32_t input) {
  return input ? px_attributes_of(args)->count : px_attributes_of(args)->first;
}

/* An operand's rows, as it is multiplied, or its columns. */
static int64_t side_of(const px_kernel_args *args, uint32_t input, bool columns) {
  const px_shape *shape = &args->in[input]->shape;
  return shape->dims[shape->rank - 2 + (columns != is_flipped(args, input))];
}

static px_shape batch_axes(const px_tensor *tensor) {
  px_shape shape = tensor->shape;
  shape.rank -= 2;
  return shape;
}

static px_shape matmul_shape(const px_kernel_args *args) {
  if (args->in[0]->shape.rank < 2 || args->in[1]->shape.rank < 2) return px_mismatch(args, 0, 1);
  px_shape shape = batch_axes(args->in[0]);
  const px_shape other = batch_axes(args->in[1]);
  if (side_of(args, 0, true) != side_of(args, 1, false) || !px_broadcast(&shape, &other))
    return px_mismatch(args, 0, 1);
  shape.dims[shape.rank++] = side_of(args, 0, false);
  shape.dims[shape.rank++] = side_of(args, 1, true);
  return args->n_in > 2 && px_items(args->in[2]) != side_of(args, 1, true) ? px_mismatch(args, 1, 2)
                                                                           : shape;
}

static int64_t matmul_tile(const px_kernel_args *args) {
  return px_product_tile(args, side_of(args, 0, true));
}

/* The operand of the output's matrix with this number. */
static px_operand operand_for(const px_kernel_args *args, uint32_t input, int64_t matrix) {
  const px_shape *shape = &args->in[input]->shape, *out = &args->out->shape;
  int64_t offset = 0, stride = px_span_of_axes(shape, shape->rank - 2, shape->rank);
  for (uint32_t back = 3; back <= shape->rank; back++) {
    const int64_t size = shape->dims[shape->rank - back];
    offset += matrix % out->dims[out->rank - back] % size * stride;
    matrix /= out->dims[out->rank - back];
    stride *= size;
  }
  return (px_operand){(const float *)args->in[input]->data + offset, shape->dims[shape->rank - 1],
                      is_flipped(args, input)};
}

static px_status run_matmul(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t k = side_of(args, 0, true), n = side_of(args, 1, true),
                lines_a_row = px_width(args->out) / n;
  /* Against one matrix, the lines of all the others make one product. */
  const bool merged = args->in[1]->shape.rank == 2 && !is_flipped(args, 0);
  const int64_t m = merged ? px_items(args->out) / n : side_of(args, 0, false),
                stop = end * lines_a_row;
  for (int64_t line = begin * lines_a_row, count; line < stop; line += count) {
    count = PX_MIN(m - line % m, stop - line);
    float *out = (float *)args->out->data + line * n;
    for (int64_t i = 0; args->n_in > 2 && i < count; i++)
      memcpy(out + i * n, args->in[2]->data, (size_t)n * sizeof *out);
    px_operand a = operand_for(args, 0, line / m);
    a.data += line % m * (a.transposed ? 1 : k);
    PX_TRY(px_gemm_onto(count, n, k, a, operand_for(args, 1, line / m), args->n_in > 2, out));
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
