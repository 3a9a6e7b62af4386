/* The matrix product, and so a fully connected layer:
 * a (..., m, k), b (..., k, n) and perhaps a bias (n) -> a b + bias (..., m, n), and then perhaps a
 * ReLU. Either operand may be given transposed, and the axes before the last two broadcast. */
#include "worker/ops/gemm_bf16.h"
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"

static bool is_transposed(const px_kernel_args *args, uint32_t input) {
  return input ? px_attributes_of(args)->matmul.transpose_b
               : px_attributes_of(args)->matmul.transpose_a;
}

/* An operand's rows, as it is multiplied, or its columns. */
static int64_t side_of(const px_kernel_args *args, uint32_t input, bool columns) {
  const px_shape *shape = &args->in[input]->shape;
  return shape->dims[shape->rank - 2 + (columns != is_transposed(args, input))];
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
  int64_t offset = 0, stride = px_items_in_axes(shape, shape->rank - 2, shape->rank);
  for (uint32_t back = 3; back <= shape->rank; back++) {
    const int64_t size = shape->dims[shape->rank - back];
    offset += matrix % out->dims[out->rank - back] % size * stride;
    matrix /= out->dims[out->rank - back];
    stride *= size;
  }
  return (px_operand){(const float *)args->in[input]->data + offset, shape->dims[shape->rank - 1],
                      is_transposed(args, input)};
}

/* Both go on while the tile is still in the cache. A NaN stays one. */
static void add_bias_and_relu(float *restrict y, int64_t count, int64_t n,
                              const float *restrict bias, bool relu) {
  const float least = relu ? 0 : -__builtin_inff();
  for (int64_t i = 0; !bias && relu && i < count * n; i++) y[i] = y[i] < 0 ? 0 : y[i];
  for (int64_t line = 0; bias && line < count; line++, y += n)
    for (int64_t i = 0; i < n; i++) y[i] = y[i] + bias[i] < least ? least : y[i] + bias[i];
}

/* NULL for f32. */
static px_bf16_kernel *bf16_kernel_for(const px_kernel_args *args, int64_t n, int64_t k) {
  const bool wanted = px_attributes_of(args)->matmul.precision == PX_PRECISION_BF16;
  return wanted && px_worth_bf16(n, k) ? px_bf16_pick() : NULL;
}

static px_status run_matmul(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *bias = args->n_in > 2 ? args->in[2]->data : NULL;
  const int64_t k = side_of(args, 0, true), n = side_of(args, 1, true),
                lines_a_row = px_width(args->out) / n, stop = end * lines_a_row;
  /* Against one matrix, the lines of all the others make one product. */
  const bool merged = args->in[1]->shape.rank == 2 && !is_transposed(args, 0);
  const int64_t m = merged ? px_items(args->out) / n : side_of(args, 0, false);
  px_bf16_kernel *in_bf16 = bf16_kernel_for(args, n, k);
  for (int64_t line = begin * lines_a_row, count; line < stop; line += count) {
    count = PX_MIN(m - line % m, stop - line);
    float *y = (float *)args->out->data + line * n;
    px_operand a = operand_for(args, 0, line / m);
    a.data += line % m * (a.transposed ? 1 : k);
    const px_operand b = operand_for(args, 1, line / m);
    if (in_bf16)
      in_bf16(count, n, k, a, b, y);
    else
      PX_TRY(px_gemm(count, n, k, a, b, y));
    add_bias_and_relu(y, count, n, bias, px_attributes_of(args)->matmul.relu);
  }
  return PX_OK;
}

static px_value matmul_gradient(px_graph *graph, px_backward *op) {
  const bool a_t = op->attributes.matmul.transpose_a, b_t = op->attributes.matmul.transpose_b;
  if (op->shared == PX_NO_VALUE) /* the gradient before the ReLU */
    op->shared =
        op->attributes.matmul.relu ? px_binary(graph, PX_IF_POSITIVE, op->dy, op->y) : op->dy;
  const px_value b = op->in[1], none = PX_NO_VALUE;
  px_value a = op->in[0], dy = op->shared, partial = dy;
  if (op->input == 0)
    partial =
        a_t ? px_matmul(graph, b, dy, b_t, true, none) : px_matmul(graph, dy, b, false, !b_t, none);
  if (op->input == 1 && px_graph_at(graph, b)->shape.rank == 2 && !a_t) {
    a = px_flatten(graph, a, -1);
    dy = px_flatten(graph, dy, -1);
  }
  if (op->input == 1)
    partial =
        b_t ? px_matmul(graph, dy, a, true, a_t, none) : px_matmul(graph, a, dy, !a_t, false, none);
  return px_sum_like(graph, partial, op->in[op->input]);
}

static const char *matmul_onnx(px_writer *to, const px_written_op *op) {
  const px_graph_node *node = op->node;
  if (node->shape.rank != 2 || node->attributes.matmul.transpose_a ||
      node->attributes.matmul.transpose_b)
    return NULL;
  const char *y = !px_graph_width(op->graph, node->inputs[0]) && node->n_inputs > 2
                      ? op->in[2] /* a layer with no inputs */
                      : px_write_node(to, "Gemm", op->in, node->n_inputs);
  return node->attributes.matmul.relu ? PX_WRITE(to, "Relu", y) : y;
}

PX_DEFINE_SIMD_OP(PX_OP_MATMUL, "matmul", matmul_shape, matmul_tile, run_matmul,
                  .gradient = matmul_gradient, .onnx = matmul_onnx, .floats = 7);
