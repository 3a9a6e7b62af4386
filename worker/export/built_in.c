/* Each of the model's operators writes its own ONNX form, so a new model exports as it is. Ids come
 * as a matrix, and all lookups share its rows: (batch, ids, the table's width). */
#include "worker/export/built_in.h"

#include "actors/base/memory.h"
#include "worker/models/models.h"
#include "worker/ops/ops.h"

typedef struct {
  const px_export_tensors *exported;
  const px_signature *signature;
  px_writer *to;
  px_graph graph;
  const char **names; /* by value */
  const char *embeddings;
} exporter;

static const char *looked_up(exporter *self) {
  px_writer *to = self->to;
  const px_named_tensor *keys = px_export_tensors_keys_of(
      self->exported, px_export_tensors_find(self->exported, PX_ID_TABLE_NAME));
  const char *rows = self->embeddings = PX_WRITE(
      to, "Gather", PX_ID_TABLE_NAME, px_write_search(to, keys->name, keys->shape.dims[0], "keys"));
  return self->signature->ragged
             ? PX_WRITE(to, "Mul", rows, PX_WRITE(to, "Unsqueeze", "values", PX_WRITE_LIST(to, 2)))
             : rows;
}

static px_status write_operator(exporter *self, px_value value, px_error *err) {
  const px_graph_node *node = &self->graph.nodes[value];
  const char **in = NULL;
  PX_TAKE(self->to->heap, in, node->n_inputs, err);
  for (uint32_t i = 0; i < node->n_inputs; i++) in[i] = self->names[node->inputs[i]];
  const px_op *op = px_op_of(node->op);
  const px_written_op written = {&self->graph, node,
                                 in,           self->signature->ragged ? "fields" : NULL,
                                 "values",     self->embeddings};
  if (op->onnx && (self->names[value] = op->onnx(self->to, &written))) return PX_OK;
  return PX_FAIL(err, PX_INTERNAL, "operator \"%s\" cannot be exported", node->name);
}

static const char *prediction_of(px_writer *to, const px_head *head, const char *scores) {
  if (head->task <= PX_MULTICLASS)
    return PX_WRITE(to, head->task == PX_BINARY ? "Sigmoid" : "Softmax", scores);
  if (head->task == PX_REGRESSION) {
    const char *spread =
        PX_WRITE(to, "Mul", scores, px_write_float(to, (float)head->label_deviation));
    return PX_WRITE(to, "Add", spread, px_write_float(to, (float)head->label_mean));
  }
  const char *all = head->n_heads ? NULL : scores;
  for (int64_t i = 0, first = 0, end = 0; i < head->n_heads; i++, first = end) {
    end += px_head_outputs(&head->heads[i]);
    const char *own = prediction_of(to, &head->heads[i], px_write_slice(to, scores, 1, first, end));
    all = all ? px_write_concat(to, all, own) : own;
  }
  return all;
}

static void write_output(px_writer *to, const char *value, const char *name, int64_t width) {
  PX_WRITE(to, "Identity", value);
  if (!to->failed) to->newest->output[0] = px_writer_text(to, "%s", name);
  px_write_port(to, true, name, PX_F32, width);
}

static void write_ports(const exporter *self, const px_model *model) {
  const px_signature *signature = self->signature;
  px_writer *to = self->to;
  if (signature->n_numbers) px_write_port(to, false, "numbers", PX_F32, signature->n_numbers);
  if (signature->n_fields)
    px_write_port(to, false, "keys", PX_I64,
                  signature->ragged ? PX_UNBOUNDED : (int64_t)signature->n_fields);
  if (signature->ragged) px_write_port(to, false, "values", PX_F32, PX_UNBOUNDED);
  if (signature->ragged) px_write_port(to, false, "fields", PX_I64, PX_UNBOUNDED);
  write_output(to, prediction_of(to, &signature->head, self->names[model->scores]), "prediction",
               px_head_outputs(&signature->head));
  if (signature->head.task != PX_RETRIEVAL) return;
  write_output(to, self->names[model->queries], "query",
               px_graph_width(&self->graph, model->queries));
  write_output(to, self->names[model->items], "item", px_graph_width(&self->graph, model->items));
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
  write_ports(self, &model);
  return PX_OK;
}

px_status px_built_in_write(const px_export_tensors *exported, px_writer *writer, px_error *err) {
  exporter self = {exported, &exported->manifest->schema.signature, .to = writer};
  const px_status status = write_graph(&self, err);
  px_graph_free(&self.graph);
  return status;
}
