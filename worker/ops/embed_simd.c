/* Embeddings by field: pooled for a built-in deep net, or indexed for an imported model's gather.
 */
#include "worker/ops/lookup.h"

enum { IN_NUMBERS = PX_LOOKUP_INPUTS };

PX_INLINE void sum_uses(int64_t at, int64_t count, const px_id_walk *uses, int64_t dim,
                        float *out) {
  px_lanes sum = {0};
  for (const px_id *use = uses->begin; use < uses->end; use++) {
    px_walk_prefetch(uses, use, at, dim);
    sum = px_lanes_add(
        sum, px_lanes_scale(px_lanes_load(px_walk_row(uses, use) + use->field * dim + at, count),
                            use->value));
  }
  px_lanes_store(out + at, sum, count);
}

/* -> (keys, width): for each key, the sum over its uses of value * dy[row, its field]; zeros
 * behind. */
static px_status run_embed_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->factors.dim, width = px_width(args->out);
  px_id_walk uses = px_walk_from(args, begin);
  float *out = px_row_of(args->out, begin);
  if (width > dim) memset(out, 0, (size_t)((end - begin) * width) * sizeof *out);
  for (int64_t key = begin; key < end; key++, out += width) {
    px_walk_advance(&uses);
    PX_FOR_LANES(dim, sum_uses, &uses, dim, out);
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_EMBED_BACK, "embed_back", px_lookup_back_shape, px_lookup_tile,
                  run_embed_back, .takes_unbounded = true);

/* The lookup inputs, numbers (batch, n) -> (batch, n_fields * dim + n). For each field:
 * the sum over its ids of value * the first `dim` weights of the id's row. */
static px_shape embed_shape(const px_kernel_args *args) {
  return px_lookup_shape(args, px_attributes_of(args)->factors.n_fields *
                                       px_attributes_of(args)->factors.dim +
                                   px_width(args->in[IN_NUMBERS]));
}

PX_INLINE void pool_ids(int64_t at, int64_t count, const px_id_walk *ids, int64_t dim,
                        int64_t n_fields, float *out) {
  const px_id *id = ids->begin; /* a row's ids come in the order of their fields */
  for (int64_t field = 0; field < n_fields; field++) {
    px_lanes sum = {0};
    for (; id < ids->end && id->field == field; id++) {
      px_walk_prefetch(ids, id, at, 0);
      sum = px_lanes_add(
          sum, px_lanes_scale(px_lanes_load(px_walk_row(ids, id) + at, count), id->value));
    }
    px_lanes_store(out + field * dim + at, sum, count);
  }
}

static px_status run_embed(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_attributes_of(args)->factors.dim,
                n_fields = px_attributes_of(args)->factors.n_fields;
  const px_tensor *numbers = args->in[IN_NUMBERS];
  px_id_walk ids = px_walk_from(args, begin);
  for (int64_t row = begin; row < end; row++) {
    px_walk_advance(&ids);
    float *out = px_row_of(args->out, row);
    PX_FOR_LANES(dim, pool_ids, &ids, dim, n_fields, out);
    memcpy(out + n_fields * dim, px_row_of(numbers, row), (size_t)px_width(numbers) * sizeof *out);
  }
  return PX_OK;
}

static px_value embed_gradient(px_graph *graph, px_backward *op) {
  if (op->input == IN_NUMBERS) {
    const px_value start =
        PX_LIST_OF(graph, op->attributes.factors.n_fields * op->attributes.factors.dim);
    return px_cut(graph, op->dy, start, PX_LIST_OF(graph, INT64_MAX), 1);
  }
  op->attributes.factors.table_width = px_graph_width(graph, op->in[PX_IN_ROWS]);
  return PX_APPLY_WITH(graph, PX_OP_EMBED_BACK, op->attributes, op->dy, op->in[PX_IN_KEY_SPANS],
                       op->in[PX_IN_USES]);
}

/* Ragged ids are pooled by a product with a matrix that says which belong to each field. */
static const char *embed_onnx(px_writer *to, const px_written_op *op) {
  const char *factors =
      px_write_slice(to, op->in[PX_IN_ROWS], 2, 0, op->node->attributes.factors.dim);
  if (op->fields) {
    const char *zero = px_write_integer(to, 0), *one = px_write_integer(to, 1),
               *all = PX_WRITE(to, "Range", zero,
                               px_write_integer(to, op->node->attributes.factors.n_fields), one),
               *axis = PX_WRITE_LIST(to, 1), *each = PX_WRITE(to, "Unsqueeze", all, axis),
               *belongs = PX_WRITE(to, "Equal", each, PX_WRITE(to, "Unsqueeze", op->fields, axis)),
               *ones = px_write_attribute(to, PX_WRITE(to, "Cast", belongs), "to",
                                          ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT);
    factors = PX_WRITE(to, "MatMul", ones, factors);
  }
  const char *flat = PX_WRITE(to, "Flatten", factors);
  if (!px_graph_width(op->graph, op->node->inputs[IN_NUMBERS])) return flat;
  return px_write_concat(to, flat, op->in[IN_NUMBERS]);
}

PX_DEFINE_SIMD_OP(PX_OP_EMBED, "embed", embed_shape, px_lookup_tile, run_embed,
                  .gradient = embed_gradient, .onnx = embed_onnx, .unread = PX_LOOKUP_UNREAD,
                  .takes_unbounded = true);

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

PX_DEFINE_SIMD_OP(PX_OP_PLACES, "places", places_shape, .run = run_places, .takes_unbounded = true);
