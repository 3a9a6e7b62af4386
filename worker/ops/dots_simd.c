/* The interaction of DLRM: the dot product of every pair of a row's vectors. */
#include "worker/ops/lanes.h"
#include "worker/ops/support.h"

static int64_t vectors_in(const px_kernel_args *args) {
  return px_width(args->in[0]) / px_attributes_of(args)->first;
}

/* About a million products. */
static int64_t dots_tile(const px_kernel_args *args) {
  return (1 << 20) / (px_width(args->in[0]) * vectors_in(args)) + 1;
}

static int64_t pair_number(int64_t later, int64_t earlier) {
  return later * (later - 1) / 2 + earlier;
}

PX_INLINE void sum_partners(int64_t at, int64_t count, const float *x, const float *upstream,
                            int64_t dim, int64_t n_vectors, float *out) {
  for (int64_t i = 0; i < n_vectors; i++) {
    px_lanes sum = {0};
    for (int64_t j = 0; j < n_vectors; j++)
      if (j != i)
        sum = px_lanes_add(sum,
                           px_lanes_scale(px_lanes_load(x + j * dim + at, count),
                                          upstream[j < i ? pair_number(i, j) : pair_number(j, i)]));
    px_lanes_store(out + i * dim + at, sum, count);
  }
}

/* x, dy -> x's shape: dx_i = sum over j of dy_ij x_j, plus dy for the columns that were passed on.
 */
static px_status run_dots_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->first, n_passed = px_attributes_of(args)->count,
                n_vectors = vectors_in(args), width = px_width(args->out);
  for (int64_t row = begin; row < end; row++) {
    const float *upstream = px_row_of(args->in[1], row);
    float *out = px_row_of(args->out, row);
    PX_FOR_LANES(dim, sum_partners, px_row_of(args->in[0], row), upstream + n_passed, dim,
                 n_vectors, out);
    for (int64_t i = 0; i < n_passed; i++) out[width - n_passed + i] += upstream[i];
  }
  return PX_OK;
}

static const px_op dots_back = {.kernel = {"dots_back", px_same_shape, dots_tile, run_dots_back}};

/* x (batch, n * first) -> (batch, count + n (n - 1) / 2): x's last `count` columns, then x_i . x_j
 * for each i and each j < i. */
static px_shape dots_shape(const px_kernel_args *args) {
  return px_rows_by(args, px_attributes_of(args)->count + pair_number(vectors_in(args), 0));
}

enum { TURNED_FLOATS = 64 * PX_LANES };

/* Adds some factors' part of the products with sixteen earlier vectors. Those are turned on their
 * side, so that each lane sums one product. */
static void add_products(const float *x, int64_t dim, int64_t n_vectors, int64_t first_vector,
                         int64_t first_factor, float *out) {
  const int64_t n_factors = PX_MIN(dim - first_factor, TURNED_FLOATS / PX_LANES);
  float turned[TURNED_FLOATS];
  for (int64_t j = 0; j < PX_LANES; j++)
    for (int64_t k = 0; k < n_factors; k++)
      turned[k * PX_LANES + j] =
          first_vector + j < n_vectors ? x[(first_vector + j) * dim + first_factor + k] : 0;
  for (int64_t i = first_vector + 1; i < n_vectors; i++) {
    float *products = out + pair_number(i, first_vector);
    px_lanes sum = first_factor ? px_lanes_load(products, i - first_vector) : (px_lanes){0};
    for (int64_t k = 0; k < n_factors; k++)
      sum = px_lanes_add(sum, px_lanes_scale(px_lanes_load(turned + k * PX_LANES, PX_LANES),
                                             x[i * dim + first_factor + k]));
    px_lanes_store(products, sum, i - first_vector);
  }
}

static px_status run_dots(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->first, n_passed = px_attributes_of(args)->count,
                n_vectors = vectors_in(args);
  for (int64_t row = begin; row < end; row++) {
    const float *x = px_row_of(args->in[0], row);
    float *out = px_row_of(args->out, row);
    memcpy(out, x + n_vectors * dim - n_passed, (size_t)n_passed * sizeof *out);
    for (int64_t vector = 0; vector + 1 < n_vectors; vector += PX_LANES)
      for (int64_t factor = 0; factor < dim; factor += TURNED_FLOATS / PX_LANES)
        add_products(x, dim, n_vectors, vector, factor, out + n_passed);
  }
  return PX_OK;
}

static void dots_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                          px_value *gradients) {
  (void)wanted;
  const px_graph_node node = graph->nodes[self];
  gradients[0] = PX_APPLY_OWN(graph, dots_back, node.attributes, node.inputs[0], upstream);
}

const px_op PX_SIMD_NAME(px_op_dots) = {{"dots", dots_shape, dots_tile, run_dots},
                                        .gradient = dots_gradient};
