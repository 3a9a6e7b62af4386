/* The interaction of DLRM: the dot product of every pair of a row's vectors. */
#include "worker/ops/lanes.h"
#include "worker/ops/link.h"
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"

static int64_t vectors_in(const px_kernel_args *args) {
  return px_width(args->in[0]) / px_attributes_of(args)->dots.dim;
}

/* About a million products. */
static int64_t dots_tile(const px_kernel_args *args) {
  return (1 << 20) / (px_width(args->in[0]) * vectors_in(args)) + 1;
}

PX_INLINE void sum_partners(int64_t at, int64_t count, const float *x, const float *dy, int64_t dim,
                            int64_t n_vectors, float *out) {
  for (int64_t i = 0; i < n_vectors; i++) {
    px_lanes sum = {0};
    for (int64_t j = 0; j < n_vectors; j++)
      if (j != i)
        sum = px_lanes_add(sum,
                           px_lanes_scale(px_lanes_load(x + j * dim + at, count),
                                          dy[j < i ? px_pair_number(i, j) : px_pair_number(j, i)]));
    px_lanes_store(out + i * dim + at, sum, count);
  }
}

/* x, dy -> x's shape: dx_i = sum over j of dy_ij x_j, plus dy for the columns that were passed on.
 */
static px_status run_dots_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->dots.dim,
                n_passed = px_attributes_of(args)->dots.n_passed, n_vectors = vectors_in(args),
                width = px_width(args->out);
  for (int64_t row = begin; row < end; row++) {
    const float *x = px_row_of(args->in[0], row), *dy = px_row_of(args->in[1], row);
    float *out = px_row_of(args->out, row);
    PX_FOR_LANES(dim, sum_partners, x, dy + n_passed, dim, n_vectors, out);
    for (int64_t i = 0; i < n_passed; i++) out[width - n_passed + i] += dy[i];
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_DOTS_BACK, "dots_back", px_same_shape, dots_tile, .run = run_dots_back);

/* x (batch, n * dim) -> (batch, n_passed + n (n - 1) / 2): x's last n_passed columns, then x_i .
 * x_j for each i and each j < i. */
static px_shape dots_shape(const px_kernel_args *args) {
  return px_rows_by(args,
                    px_attributes_of(args)->dots.n_passed + px_pair_number(vectors_in(args), 0));
}

enum { BLOCK_FLOATS = 64 * PX_LANES };

/* Adds some factors' part of the products with sixteen earlier vectors. Those are
 * transposed, so that each lane sums one product. */
static void add_products(const float *x, int64_t dim, int64_t n_vectors, int64_t first_vector,
                         int64_t first_factor, float *out) {
  const int64_t n_factors = PX_MIN(dim - first_factor, BLOCK_FLOATS / PX_LANES);
  float transposed[BLOCK_FLOATS];
  for (int64_t j = 0; j < PX_LANES; j++)
    for (int64_t k = 0; k < n_factors; k++)
      transposed[k * PX_LANES + j] =
          first_vector + j < n_vectors ? x[(first_vector + j) * dim + first_factor + k] : 0;
  for (int64_t i = first_vector + 1; i < n_vectors; i++) {
    float *products = out + px_pair_number(i, first_vector);
    px_lanes sum = first_factor ? px_lanes_load(products, i - first_vector) : (px_lanes){0};
    for (int64_t k = 0; k < n_factors; k++)
      sum = px_lanes_add(sum, px_lanes_scale(px_lanes_load(transposed + k * PX_LANES, PX_LANES),
                                             x[i * dim + first_factor + k]));
    px_lanes_store(products, sum, i - first_vector);
  }
}

static px_status run_dots(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->dots.dim,
                n_passed = px_attributes_of(args)->dots.n_passed, n_vectors = vectors_in(args);
  for (int64_t row = begin; row < end; row++) {
    const float *x = px_row_of(args->in[0], row);
    float *out = px_row_of(args->out, row);
    memcpy(out, x + n_vectors * dim - n_passed, (size_t)n_passed * sizeof *out);
    for (int64_t vector = 0; vector + 1 < n_vectors; vector += PX_LANES)
      for (int64_t factor = 0; factor < dim; factor += BLOCK_FLOATS / PX_LANES)
        add_products(x, dim, n_vectors, vector, factor, out + n_passed);
  }
  return PX_OK;
}

static const char *dots_onnx(px_writer *to, const px_written_op *op) {
  const int64_t dim = op->node->attributes.dots.dim, n_passed = op->node->attributes.dots.n_passed,
                count = px_graph_width(op->graph, op->node->inputs[0]) / dim;
  int64_t *places = px_heap_take(to->heap, (size_t)(count * count), sizeof *places);
  if (!places) return to->failed = true, "";
  for (int64_t later = 1; later < count; later++)
    for (int64_t earlier = 0; earlier < later; earlier++)
      places[px_pair_number(later, earlier)] = later * count + earlier;
  const char *vectors = PX_WRITE(to, "Reshape", op->in[0], PX_WRITE_LIST(to, -1, count, dim)),
             *transposed = PX_WRITE(to, "Transpose", vectors);
  px_write_list_attribute(to, "perm", (const int64_t[]){0, 2, 1}, 3);
  const char *all = PX_WRITE(to, "Flatten", PX_WRITE(to, "MatMul", vectors, transposed)),
             *wanted = px_write_constant(to, px_vector(PX_I64, px_pair_number(count, 0)), places),
             *products = px_write_attribute(to, PX_WRITE(to, "Gather", all, wanted), "axis", 1);
  if (!n_passed) return products;
  return px_write_concat(to, px_write_slice(to, op->in[0], 1, -n_passed, INT64_MAX), products);
}

PX_DEFINE_SIMD_OP(PX_OP_DOTS, "dots", dots_shape, dots_tile, run_dots, .backward = PX_OP_DOTS_BACK,
                  .onnx = dots_onnx);
