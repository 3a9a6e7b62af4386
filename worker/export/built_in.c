/* Each of the model's operators is written out in turn, so a new model exports as it is. Ids come
 * as a matrix, and all lookups share its rows: (batch, ids, the table's width). */
#include "worker/export/built_in.h"

#include "actors/base/memory.h"
#include "worker/export/formats.h"
#include "worker/models/models.h"
#include "worker/ops/ops.h"

typedef struct {
  const px_export_tensors *exported;
  const px_signature *signature;
  px_writer *to;
  px_graph graph;
  const char **names; /* by value */
} exporter;

static const char *part_of(px_writer *to, const char *x, int64_t axis, int64_t first, int64_t end) {
  const char *starts = PX_WRITE_LIST(to, first), *ends = PX_WRITE_LIST(to, end);
  return PX_WRITE(to, "Slice", x, starts, ends, PX_WRITE_LIST(to, axis));
}

static const char *joined(px_writer *to, const char *a, const char *b) {
  return px_write_setting(to, PX_WRITE(to, "Concat", a, b), "axis", 1);
}
static const char *real(px_writer *to, double value) {
  return px_write_constant(to, px_scalar(PX_F32), &(float){(float)value});
}

static const char *summed_over_ids(px_writer *to, const char *x) {
  return px_write_setting(to, PX_WRITE(to, "ReduceSum", x, PX_WRITE_LIST(to, 1)), "keepdims", 0);
}

static const char *looked_up(const exporter *self) {
  px_writer *to = self->to;
  const px_named_tensor *keys = px_export_tensors_keys_of(
      self->exported, px_export_tensors_find(self->exported, PX_ID_TABLE_NAME));
  const char *rows = PX_WRITE(to, "Gather", PX_ID_TABLE_NAME,
                              px_write_search(to, keys->name, keys->shape.dims[0], "keys"));
  return self->signature->ragged
             ? PX_WRITE(to, "Mul", rows, PX_WRITE(to, "Unsqueeze", "values", PX_WRITE_LIST(to, 2)))
             : rows;
}

static const char *dense(const exporter *self, const px_graph_node *node, const char *const *in) {
  if (!px_graph_width(&self->graph, node->inputs[0])) return in[2];
  const char *y = px_write_node(self->to, "Gemm", in, node->n_inputs);
  return node->attributes.relu ? PX_WRITE(self->to, "Relu", y) : y;
}

static const char *add(const exporter *self, const px_graph_node *node, const char *const *in) {
  return px_write_node(self->to, "Add", in, node->n_inputs);
}
static const char *multiply(const exporter *self, const px_graph_node *node,
                            const char *const *in) {
  return px_write_node(self->to, "Mul", in, node->n_inputs);
}

static const char *columns(const exporter *self, const px_graph_node *node, const char *const *in) {
  return part_of(self->to, in[0], 1, node->attributes.first,
                 node->attributes.first + node->attributes.count);
}

static const char *embed(const exporter *self, const px_graph_node *node, const char *const *in) {
  px_writer *to = self->to;
  const char *factors = part_of(to, in[0], 2, 0, node->attributes.first);
  if (self->signature->ragged) {
    const char *zero = px_write_constant(to, px_scalar(PX_I64), &(int64_t){0}),
               *one = px_write_constant(to, px_scalar(PX_I64), &(int64_t){1}),
               *numbers =
                   PX_WRITE(to, "Range", zero,
                            px_write_constant(to, px_scalar(PX_I64), &node->attributes.count), one),
               *each = PX_WRITE(to, "Unsqueeze", numbers, PX_WRITE_LIST(to, 1)),
               *belongs = PX_WRITE(to, "Equal", each,
                                   PX_WRITE(to, "Unsqueeze", "fields", PX_WRITE_LIST(to, 1)));
    factors =
        PX_WRITE(to, "MatMul",
                 px_write_setting(to, PX_WRITE(to, "Cast", belongs), "to", PX_ONNX_FLOAT), factors);
  }
  const char *flat = PX_WRITE(to, "Flatten", factors);
  return px_graph_width(&self->graph, node->inputs[node->n_inputs - 1])
             ? joined(to, flat, in[node->n_inputs - 1])
             : flat;
}

static const char *moments(const exporter *self, const px_graph_node *node, const char *const *in) {
  px_writer *to = self->to;
  const int64_t dim = node->attributes.first;
  const char *sums = summed_over_ids(to, in[0]);
  if (!dim) return sums;
  const char *factors = part_of(to, in[0], 2, 0, dim),
             *squares = summed_over_ids(to, PX_WRITE(to, "Mul", factors, factors)),
             *of_factors = joined(to, part_of(to, sums, 1, 0, dim), squares);
  return joined(to, of_factors, part_of(to, sums, 1, dim, INT64_MAX));
}

static const char *pairs(const exporter *self, const px_graph_node *node, const char *const *in) {
  px_writer *to = self->to;
  const int64_t dim = node->attributes.first;
  const char *sum = part_of(to, in[0], 1, 0, dim), *square = PX_WRITE(to, "Mul", sum, sum),
             *twice = PX_WRITE(to, "Sub", square, part_of(to, in[0], 1, dim, 2 * dim));
  return PX_WRITE(to, "Mul", twice, real(to, 0.5));
}

static const char *dots(const exporter *self, const px_graph_node *node, const char *const *in) {
  px_writer *to = self->to;
  const int64_t dim = node->attributes.first,
                count = px_graph_width(&self->graph, node->inputs[0]) / dim;
  int64_t *places = px_heap_take(to->heap, (size_t)(count * count), sizeof *places), n_pairs = 0;
  if (!places) return to->failed = true, "";
  for (int64_t later = 1; later < count; later++)
    for (int64_t earlier = 0; earlier < later; earlier++)
      places[n_pairs++] = later * count + earlier;
  const char *vectors = PX_WRITE(to, "Reshape", in[0], PX_WRITE_LIST(to, -1, count, dim)),
             *turned = PX_WRITE(to, "Transpose", vectors);
  px_write_settings(to, "perm", (const int64_t[]){0, 2, 1}, 3);
  const char *all = PX_WRITE(to, "Flatten", PX_WRITE(to, "MatMul", vectors, turned)),
             *products = px_write_setting(
                 to,
                 PX_WRITE(to, "Gather", all,
                          px_write_constant(to, px_vector(PX_I64, n_pairs), places)),
                 "axis", 1);
  return node->attributes.count
             ? joined(to, part_of(to, in[0], 1, -node->attributes.count, INT64_MAX), products)
             : products;
}

static px_status write_operator(exporter *self, px_value value, px_error *err) {
  static const struct {
    const char *name;
    const char *(*write)(const exporter *self, const px_graph_node *node, const char *const *in);
  } known[] = {{"dense", dense}, {"add", add},         {"multiply", multiply}, {"columns", columns},
               {"embed", embed}, {"moments", moments}, {"pairs", pairs},       {"dots", dots}};
  const px_graph_node *node = &self->graph.nodes[value];
  const char **in = NULL;
  PX_TAKE(self->to->heap, in, node->n_inputs, err);
  for (uint32_t i = 0; i < node->n_inputs; i++) in[i] = self->names[node->inputs[i]];
  for (size_t i = 0; i < PX_COUNT(known); i++)
    if (strcmp(known[i].name, node->op->kernel.name) == 0)
      return self->names[value] = known[i].write(self, node, in), PX_OK;
  return PX_FAIL(err, PX_INTERNAL, "operator \"%s\" cannot be exported", node->name);
}

static void write_ports(const exporter *self, const char *scores) {
  const px_signature *signature = self->signature;
  px_writer *to = self->to;
  if (signature->n_numbers) px_write_port(to, false, "numbers", PX_F32, signature->n_numbers);
  if (signature->n_fields)
    px_write_port(to, false, "keys", PX_I64,
                  signature->ragged ? PX_UNBOUNDED : (int64_t)signature->n_fields);
  if (signature->ragged) px_write_port(to, false, "values", PX_F32, PX_UNBOUNDED);
  if (signature->ragged) px_write_port(to, false, "fields", PX_I64, PX_UNBOUNDED);
  if (signature->head.task == PX_REGRESSION) {
    const char *spread = PX_WRITE(to, "Mul", scores, real(to, signature->head.label_deviation));
    PX_WRITE(to, "Add", spread, real(to, signature->head.label_mean));
  } else {
    PX_WRITE(to, signature->head.task == PX_BINARY ? "Sigmoid" : "Softmax", scores);
  }
  if (!to->failed) to->newest->output[0] = px_writer_text(to, "prediction");
  px_write_port(to, true, "prediction", PX_F32, px_head_outputs(&signature->head));
}

static px_status write_graph(exporter *self, px_error *err) {
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_model model;
  px_batch_max_shapes(self->signature, 1, max_shapes);
  PX_TRY(px_model_build(&self->graph, &self->exported->manifest->model, self->signature, max_shapes,
                        &model, err));
  PX_TAKE(self->to->heap, self->names, self->graph.n_nodes, err);
  for (px_value value = 0; value < self->graph.n_nodes; value++) {
    const px_graph_node *node = &self->graph.nodes[value];
    self->names[value] = node->kind == PX_VALUE_TABLE ? looked_up(self)
                         : node->kind == PX_VALUE_CONSTANT
                             ? px_write_constant(self->to, node->shape, node->known[0])
                             : px_writer_text(self->to, "%s", node->name);
    if (node->kind == PX_VALUE_OP) PX_TRY(write_operator(self, value, err));
  }
  write_ports(self, self->names[model.scores]);
  return PX_OK;
}

px_status px_built_in_write(const px_export_tensors *exported, px_writer *writer, px_error *err) {
  exporter self = {exported, &exported->manifest->schema.signature, .to = writer};
  const px_status status = write_graph(&self, err);
  px_graph_free(&self.graph);
  return status;
}
