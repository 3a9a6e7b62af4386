/* din's attention over the ids that a row has in one field. With k as an id's embedding, x its
 * value and q the row's candidate, the output is the sum of x (relu([k, q, k * q] W + b) v + c) k.
 *
 * Within a row q is fixed, so the layer is k M + offsets, where M = W_k + diag(q) W_kq has a third
 * of W's size. Nothing is stored for an id: the way back computes its layer again. */
#include "worker/ops/gemm.h"
#include "worker/ops/lookup.h"

/* After the table's rows, the row spans and the ids. The last is dy, or the blocks of gradients. */
enum { IN_CANDIDATES = PX_IN_IDS + 1, IN_W, IN_B, IN_V, IN_C, IN_BACK };
enum { UNITS = PX_ATTENTION_UNITS, BLOCK_ROWS = 32 };

static int64_t dim_of(const px_kernel_args *args) { return px_width(args->in[IN_CANDIDATES]); }

/* A row's ids are sorted by field. */
static int64_t sequence_of(const px_kernel_args *args, int64_t row, const px_id **first) {
  const px_id_span span = ((const px_id_span *)args->in[PX_IN_ROW_SPANS]->data)[row];
  const px_id *ids = args->in[PX_IN_IDS]->data, *begin = ids + span.begin, *end = ids + span.end;
  const uint32_t field = px_attributes_of(args)->sequence.field;
  while (begin < end && begin->field < field) begin++;
  while (begin < end && end[-1].field > field) end--;
  *first = begin;
  return end - begin;
}

/* One row's layer. The arrays are in the kernel's scratch. */
typedef struct {
  const px_id *ids;
  int64_t count;
  float *matrix, *matrix_gradient; /* (dim, UNITS) */
  float *keys;                     /* (count, dim) */
  float *hidden;                   /* (count, UNITS), after the ReLU */
  float *weights;                  /* (count), times the ids' values */
} layer;

static size_t layer_bytes(const px_kernel_args *args) {
  const int64_t dim = dim_of(args), most = px_attributes_of(args)->sequence.max_length;
  return (size_t)(2 * dim * UNITS + most * (UNITS + dim + 1)) * sizeof(float);
}

PX_INLINE void copy_lanes(int64_t at, int64_t count, const float *from, float *to) {
  px_lanes_store(to + at, px_lanes_load(from + at, count), count);
}

PX_INLINE void add_scaled(int64_t at, int64_t count, const float *from, float factor, float *to) {
  const px_lanes term = px_lanes_scale(px_lanes_load(from + at, count), factor);
  px_lanes_store(to + at, px_lanes_add(px_lanes_load(to + at, count), term), count);
}

PX_INLINE void add_products(int64_t at, int64_t count, const float *a, const float *b,
                            px_lanes *sum) {
  *sum = px_lanes_add(
      *sum, px_lanes_multiply(px_lanes_load(a + at, count), px_lanes_load(b + at, count)));
}

PX_INLINE float dot(const float *a, const float *b, int64_t size) {
  px_lanes sum = {0};
  PX_FOR_LANES(size, add_products, a, b, &sum);
  return (float)px_lanes_total(sum);
}

PX_INLINE void fix_candidate(int64_t dim, const float *restrict q, const float *restrict w,
                             float *restrict matrix, float *restrict offsets) {
  const float *w_q = w + dim * UNITS, *w_kq = w_q + dim * UNITS;
  for (int64_t j = 0; j < dim; j++)
    for (int64_t u = 0, at = j * UNITS; u < UNITS; u++) {
      matrix[at + u] = w[at + u] + q[j] * w_kq[at + u];
      offsets[u] += q[j] * w_q[at + u];
    }
}

static px_status run_layer(const px_kernel_args *args, int64_t row, layer *it) {
  const int64_t dim = dim_of(args), width = px_width(args->in[PX_IN_ROWS]);
  const float *table = args->in[PX_IN_ROWS]->data, *v = args->in[IN_V]->data,
              c = *px_row_of(args->in[IN_C], 0);
  it->count = sequence_of(args, row, &it->ids);
  it->matrix = args->scratch;
  it->matrix_gradient = it->matrix + dim * UNITS;
  it->hidden = it->matrix_gradient + dim * UNITS;
  it->keys = it->hidden + it->count * UNITS;
  it->weights = it->keys + it->count * dim;
  for (int64_t i = 0; i < it->count; i++)
    PX_FOR_LANES(dim, copy_lanes, table + it->ids[i].index * width, it->keys + i * dim);
  float offsets[UNITS];
  memcpy(offsets, args->in[IN_B]->data, sizeof offsets);
  fix_candidate(dim, px_row_of(args->in[IN_CANDIDATES], row), args->in[IN_W]->data, it->matrix,
                offsets);
  PX_TRY(px_gemm(it->count, UNITS, dim, (px_operand){it->keys, dim, false},
                 (px_operand){it->matrix, UNITS, false}, it->hidden));
  for (int64_t i = 0; i < it->count; i++) {
    float *restrict hidden = it->hidden + i * UNITS;
#pragma GCC unroll 1
    for (int64_t u = 0; u < UNITS; u++)
      hidden[u] = hidden[u] + offsets[u] < 0 ? 0 : hidden[u] + offsets[u];
    it->weights[i] = it->ids[i].value * (dot(hidden, v, UNITS) + c);
  }
  return PX_OK;
}

/* A block holds the gradients from BLOCK_ROWS rows: their sums for W, b, v and c, then one for each
 * candidate, then one for each id. This is where an input's part starts. */
static int64_t part_of(const px_kernel_args *args, uint32_t input) {
  int64_t at = 0;
  for (uint32_t i = IN_W; i <= IN_C && i != input; i++) at += px_items(args->in[i]);
  return at + (input == PX_IN_ROWS) * BLOCK_ROWS * dim_of(args);
}

static int64_t end_of_block(const px_kernel_args *args, int64_t block) {
  return PX_MIN((block + 1) * BLOCK_ROWS, px_rows(args->in[IN_CANDIDATES]));
}

/* The inputs of attend, dy -> a row for each block, as wide as the fullest needs. */
static px_shape blocks_shape(const px_kernel_args *args) {
  const int64_t n_blocks = PX_CEIL_DIV(px_rows(args->in[IN_CANDIDATES]), BLOCK_ROWS);
  const bool known = args->in[PX_IN_IDS]->data;
  int64_t most = known ? 0 : BLOCK_ROWS * (int64_t)px_attributes_of(args)->sequence.max_length;
  for (int64_t block = 0; known && block < n_blocks; block++) {
    int64_t count = 0;
    for (int64_t row = block * BLOCK_ROWS; row < end_of_block(args, block); row++)
      count += sequence_of(args, row, &(const px_id *){NULL});
    most = PX_MAX(most, count);
  }
  return px_matrix(PX_F32, n_blocks, part_of(args, PX_IN_ROWS) + most * dim_of(args));
}

/* Turns the hidden units into their gradients, and adds up those of the offsets, v and c. */
static void back_to_hidden(const px_kernel_args *args, const layer *it, const float *dy,
                           float *restrict d_offsets, float *restrict dv, float *restrict dc) {
  const int64_t dim = dim_of(args);
  const float *restrict v = args->in[IN_V]->data;
  for (int64_t i = 0; i < it->count; i++) {
    const float d_weight = it->ids[i].value * dot(dy, it->keys + i * dim, dim);
    float *restrict hidden = it->hidden + i * UNITS;
    *dc += d_weight;
#pragma GCC unroll 1
    for (int64_t u = 0; u < UNITS; u++) {
      const float passed = d_weight * v[u];
      dv[u] += d_weight * hidden[u];
      hidden[u] = hidden[u] > 0 ? passed : 0;
      d_offsets[u] += hidden[u];
    }
  }
}

PX_INLINE void back_to_weights(int64_t dim, const float *restrict q, const float *restrict w,
                               const float *restrict d_matrix, const float *restrict d_offsets,
                               float *restrict dw, float *restrict dq) {
  const int64_t part = dim * UNITS;
  for (int64_t j = 0, at = 0; j < dim; j++, at += UNITS) {
    px_lanes sum = {0};
    PX_FOR_LANES(UNITS, add_products, d_offsets, w + part + at, &sum);
    PX_FOR_LANES(UNITS, add_products, d_matrix + at, w + 2 * part + at, &sum);
    dq[j] = (float)px_lanes_total(sum);
    PX_FOR_LANES(UNITS, add_scaled, d_matrix + at, 1, dw + at);
    PX_FOR_LANES(UNITS, add_scaled, d_offsets, q[j], dw + part + at);
    PX_FOR_LANES(UNITS, add_scaled, d_matrix + at, q[j], dw + 2 * part + at);
  }
}

static px_status fill_block(const px_kernel_args *args, int64_t block) {
  const int64_t dim = dim_of(args);
  float *dw = px_row_of(args->out, block), *db = dw + part_of(args, IN_B),
        *dq = dw + part_of(args, IN_CANDIDATES), *dk = dw + part_of(args, PX_IN_ROWS);
  memset(dw, 0, (size_t)(dk - dw) * sizeof *dw);
  for (int64_t row = block * BLOCK_ROWS; row < end_of_block(args, block); row++, dq += dim) {
    const float *dy = px_row_of(args->in[IN_BACK], row);
    float d_offsets[UNITS] = {0};
    layer it;
    PX_TRY(run_layer(args, row, &it));
    back_to_hidden(args, &it, dy, d_offsets, db + UNITS, db + UNITS + UNITS);
    PX_FOR_LANES(UNITS, add_scaled, d_offsets, 1, db);
    const px_operand d_hidden = {it.hidden, UNITS, false};
    PX_TRY(px_gemm(dim, UNITS, it.count, (px_operand){it.keys, dim, true}, d_hidden,
                   it.matrix_gradient));
    back_to_weights(dim, px_row_of(args->in[IN_CANDIDATES], row), args->in[IN_W]->data,
                    it.matrix_gradient, d_offsets, dw, dq);
    PX_TRY(px_gemm(it.count, dim, UNITS, d_hidden, (px_operand){it.matrix, UNITS, true}, dk));
    for (int64_t i = 0; i < it.count; i++, dk += dim)
      PX_FOR_LANES(dim, add_scaled, dy, it.weights[i], dk);
  }
  memset(dk, 0, (size_t)(dw + px_width(args->out) - dk) * sizeof *dk);
  return PX_OK;
}

static px_status run_blocks(const px_kernel_args *args, int64_t begin, int64_t end) {
  for (int64_t block = begin; block < end; block++) PX_TRY(fill_block(args, block));
  return PX_OK;
}

static int64_t blocks_tile(const px_kernel_args *args) { return (void)args, 1; }

PX_DEFINE_SIMD_OP(PX_OP_ATTEND_BACK, "attend_back", blocks_shape, blocks_tile, run_blocks,
                  layer_bytes, .takes_unbounded = true);

/* The inputs of attend, the blocks -> one input's gradient, added up in the order of the rows. */
static px_shape collected_shape(const px_kernel_args *args) {
  return args->in[px_attributes_of(args)->sequence.of_input]->shape;
}

static px_status run_collect(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const uint32_t input = px_attributes_of(args)->sequence.of_input;
  const int64_t dim = dim_of(args), width = px_width(args->out), size = px_items(args->out);
  float *out = memset(args->out->data, 0, px_shape_bytes(&args->out->shape));
  for (int64_t block = 0; block < px_rows(args->in[IN_BACK]); block++) {
    const float *part = px_row_of(args->in[IN_BACK], block) + part_of(args, input);
    const int64_t first = block * BLOCK_ROWS, stop = end_of_block(args, block);
    if (input >= IN_W) PX_FOR_LANES(size, add_scaled, part, 1, out);
    if (input == IN_CANDIDATES)
      memcpy(out + first * dim, part, (size_t)((stop - first) * dim) * sizeof *out);
    for (int64_t row = first; input == PX_IN_ROWS && row < stop; row++) {
      const px_id *id = NULL;
      for (int64_t left = sequence_of(args, row, &id); left--; id++, part += dim)
        PX_FOR_LANES(dim, add_scaled, part, 1, out + id->index * width);
    }
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_COLLECT_BACK, "collect_back", collected_shape, .run = run_collect,
                  .takes_unbounded = true);

static px_value attend_gradient(px_graph *graph, px_backward *op) {
  px_value in[IN_BACK + 1];
  memcpy(in, op->in, IN_BACK * sizeof *in);
  in[IN_BACK] = op->dy;
  if (op->shared == PX_NO_VALUE)
    op->shared = px_graph_apply(graph, PX_OP_ATTEND_BACK, op->attributes, in, PX_COUNT(in));
  in[IN_BACK] = op->shared;
  px_attributes of_input = op->attributes;
  of_input.sequence.of_input = op->input;
  return px_graph_apply(graph, PX_OP_COLLECT_BACK, of_input, in, PX_COUNT(in));
}

/* In ONNX every id of a row goes through the layer, and those of other fields have the value 0. */
static const char *attend_onnx(px_writer *to, const px_written_op *op) {
  const char *keys = px_write_slice(to, op->embeddings, 2, 0, px_shape_width(&op->node->shape)),
             *one = PX_WRITE(to, "Unsqueeze", op->in[IN_CANDIDATES], PX_WRITE_LIST(to, 1)),
             *each = PX_WRITE(to, "Expand", one, PX_WRITE(to, "Shape", keys)),
             *products = PX_WRITE(to, "Mul", keys, each),
             *all = px_write_attribute(to, PX_WRITE(to, "Concat", keys, each, products), "axis", 2),
             *sums = PX_WRITE(to, "Add", PX_WRITE(to, "MatMul", all, op->in[IN_W]), op->in[IN_B]),
             *outputs = PX_WRITE(to, "MatMul", PX_WRITE(to, "Relu", sums), op->in[IN_V]),
             *weighted = PX_WRITE(to, "Mul", keys, PX_WRITE(to, "Add", outputs, op->in[IN_C])),
             *belongs = PX_WRITE(to, "Equal", op->fields,
                                 px_write_integer(to, op->node->attributes.sequence.field)),
             *values = PX_WRITE(to, "Where", belongs, op->values, px_write_float(to, 0)),
             *terms = PX_WRITE(to, "Mul", weighted,
                               PX_WRITE(to, "Unsqueeze", values, PX_WRITE_LIST(to, 2))),
             *axis = PX_WRITE_LIST(to, 1);
  return px_write_attribute(to, PX_WRITE(to, "ReduceSum", terms, axis), "keepdims", 0);
}

/* The table's rows, row spans, ids, candidates (batch, dim), W (3 dim, UNITS), b (1, UNITS),
 * v (UNITS, 1), c (1, 1) -> (batch, dim). */
static px_shape attend_shape(const px_kernel_args *args) { return args->in[IN_CANDIDATES]->shape; }

static int64_t attend_tile(const px_kernel_args *args) { return (void)args, 2 * BLOCK_ROWS; }

PX_INLINE void sum_weighted(int64_t at, int64_t count, const layer *it, int64_t dim, float *out) {
  px_lanes sum = {0};
  for (int64_t i = 0; i < it->count; i++)
    sum = px_lanes_add(
        sum, px_lanes_scale(px_lanes_load(it->keys + i * dim + at, count), it->weights[i]));
  px_lanes_store(out + at, sum, count);
}

static px_status run_attend(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = dim_of(args);
  for (int64_t row = begin; row < end; row++) {
    layer it;
    PX_TRY(run_layer(args, row, &it));
    PX_FOR_LANES(dim, sum_weighted, &it, dim, px_row_of(args->out, row));
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_ATTEND, "attend", attend_shape, attend_tile, run_attend, layer_bytes,
                  .gradient = attend_gradient, .onnx = attend_onnx, .takes_unbounded = true);
