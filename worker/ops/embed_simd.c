/* The input of a deep net: each field's pooled embedding, then the numbers. */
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
  const int64_t dim = px_attributes_of(args)->first, width = px_width(args->out);
  px_id_walk uses = px_walk_from(args, begin);
  float *out = px_row_of(args->out, begin);
  if (width > dim) memset(out, 0, (size_t)((end - begin) * width) * sizeof *out);
  for (int64_t key = begin; key < end; key++, out += width) {
    px_walk_advance(&uses);
    PX_FOR_LANES(dim, sum_uses, &uses, dim, out);
  }
  return PX_OK;
}

const px_op PX_SIMD_NAME(px_op_embed_back) = {
    .kernel = {"embed_back", px_lookup_back_shape, px_lookup_tile, run_embed_back}};

/* The lookup inputs, numbers (batch, n) -> (batch, count * first + n). For each of `count` fields:
 * the sum over its ids of value * the first `first` weights of the id's row. */
static px_shape embed_shape(const px_kernel_args *args) {
  return px_lookup_shape(args, px_attributes_of(args)->count * px_attributes_of(args)->first +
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
  const int64_t dim = px_attributes_of(args)->first, n_fields = px_attributes_of(args)->count;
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

static void embed_gradient(px_graph *graph, px_value self, px_value upstream, const bool *wanted,
                           px_value *gradients) {
  px_graph_node node = graph->nodes[self];
  const px_attributes numbers = {.first = node.attributes.count * node.attributes.first,
                                 .count = px_graph_width(graph, node.inputs[IN_NUMBERS])};
  if (wanted[IN_NUMBERS]) gradients[IN_NUMBERS] = PX_APPLY_WITH(graph, columns, numbers, upstream);
  node.attributes.width = px_graph_width(graph, node.inputs[PX_IN_ROWS]);
  gradients[PX_IN_ROWS] = PX_APPLY_WITH(graph, embed_back, node.attributes, upstream,
                                        node.inputs[PX_IN_KEY_SPANS], node.inputs[PX_IN_USES]);
}

const px_op PX_SIMD_NAME(px_op_embed) = {{"embed", embed_shape, px_lookup_tile, run_embed},
                                         .gradient = embed_gradient,
                                         .unread = PX_LOOKUP_UNREAD};
