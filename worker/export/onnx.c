/* An imported model goes out as it came in, in evaluation mode, with the trained values, and with a
 * search before each gather from a table that has grown. */
#include "actors/base/memory.h"
#include "worker/export/built_in.h"
#include "worker/export/mapped.h"

#include <errno.h>
#include <unistd.h>

enum {
  EXTERNAL_FROM_BYTES = 8 << 20,
  MOST_INTERNAL_BYTES = 1 << 28,
  EXTERNAL_ALIGNMENT = 1 << 16,
  OPSET_OF_WHERE = 9
};

typedef struct {
  px_export_tensors *exported;
  px_writer writer;
  px_onnx_model *model;
  px_mapped data;
  uint8_t *bytes;
} exporter;

static void for_evaluation(px_onnx_node *node) {
  if (strcmp(node->op_type, "Dropout") == 0) node->n_input = PX_MIN(node->n_input, 2);
  if (strcmp(node->op_type, "BatchNormalization") != 0) return;
  px_onnx_attribute *mode = px_onnx_attribute_of(node, "training_mode");
  if (mode) mode->i = 0;
  node->n_output = 1;
}

static px_status rewrite(void *context, px_onnx_graph *graph, px_error *err) {
  exporter *self = context;
  px_onnx_node *const *nodes = graph->node;
  const size_t count = graph->n_node;
  self->writer.graph = graph;
  graph->n_node = graph->n_value_info = 0;
  for (size_t i = 0; i < count; i++) {
    px_onnx_node *node = nodes[i];
    for_evaluation(node);
    const px_named_tensor *keys =
        strcmp(node->op_type, "Gather") == 0
            ? px_export_tensors_keys_of(self->exported,
                                        px_export_tensors_find(self->exported, node->input[0]))
            : NULL;
    if (keys && px_onnx_opset(self->model) < OPSET_OF_WHERE)
      return PX_FAIL(err, PX_INVALID,
                     "a table that has grown needs opset %d or later\n  Export it to .safetensors.",
                     OPSET_OF_WHERE);
    if (keys)
      node->input[1] =
          (char *)px_write_search(&self->writer, keys->name, keys->shape.dims[0], node->input[1]);
    px_write_again(&self->writer, node);
  }
  return PX_OK;
}

static px_status write_imported(exporter *self, px_error *err) {
  px_onnx_graph *graph = (self->model = self->exported->imported)->graph;
  size_t n_inputs = 0;
  for (size_t i = 0; i < graph->n_input; i++)
    if (!px_onnx_initializer(graph, graph->input[i]->name))
      graph->input[n_inputs++] = graph->input[i];
  graph->n_input = n_inputs;
  self->model->ir_version =
      PX_MAX(self->model->ir_version, 4); /* before that, initializers had to be inputs */
  PX_TRY(px_onnx_each_graph(graph, rewrite, self, err));
  self->writer.graph = graph;
  return PX_OK;
}

static px_status write_built_in(exporter *self, px_error *err) {
  px_heap *heap = &self->exported->heap;
  Onnx__OperatorSetIdProto *opset = NULL;
  PX_TAKE(heap, self->model, 1, err);
  PX_TAKE(heap, self->writer.graph, 1, err);
  PX_TAKE(heap, opset, 1, err);
  onnx__model_proto__init(self->model);
  onnx__graph_proto__init(self->model->graph = self->writer.graph);
  onnx__operator_set_id_proto__init(opset);
  PX_TAKE(heap, self->model->opset_import, self->model->n_opset_import = 1, err);
  self->model->opset_import[0] = opset;
  opset->has_version = self->model->has_ir_version = true;
  opset->version = PX_EXPORT_OPSET;
  self->model->ir_version = PX_EXPORT_IR_VERSION;
  self->model->producer_name = px_writer_text(&self->writer, "paramux");
  self->model->producer_version = px_writer_text(&self->writer, PX_VERSION);
  self->model->graph->name =
      px_writer_text(&self->writer, "%s", px_model_names[self->exported->manifest->model.kind]);
  return px_built_in_write(self->exported, &self->writer, err);
}

/* Gives each tensor its initializer, and memory: its own, or a part of the data file. */
static px_status place_tensors(exporter *self, const char *path, px_error *err) {
  px_export_tensors *exported = self->exported;
  char *data_path = px_writer_text(&self->writer, "%s.data", path),
       *slash = strrchr(data_path, '/');
  size_t *offsets = NULL, external_bytes = 0, internal_bytes = 0;
  PX_TAKE(&exported->heap, offsets, exported->count, err);
  for (px_named_tensor *named = exported->items; named < PX_END(exported->items, exported->count);
       named++) {
    const size_t size = px_shape_bytes(&named->shape);
    if (!size && !named->initializer) continue;
    if (!named->initializer &&
        !(named->initializer = px_write_initializer(&self->writer, named->name, &named->shape)))
      return PX_OUT_OF_MEMORY(err);
    if (named->shape.rank) named->initializer->dims[0] = named->shape.dims[0];
    if (size < EXTERNAL_FROM_BYTES && internal_bytes < MOST_INTERNAL_BYTES) {
      if (!(named->data = px_heap_take(&exported->heap, size, 1))) return PX_OUT_OF_MEMORY(err);
      px_onnx_tensor_point(named->initializer, named->data, size);
      internal_bytes += size;
      continue;
    }
    const size_t offset = offsets[named - exported->items] =
        PX_ROUND_UP(external_bytes, EXTERNAL_ALIGNMENT);
    px_write_external(&self->writer, named->initializer, slash ? slash + 1 : data_path, offset,
                      size);
    external_bytes = offset + size;
  }
  if (self->writer.failed) return PX_OUT_OF_MEMORY(err);
  if (external_bytes) PX_TRY(px_mapped_create(&self->data, data_path, external_bytes, err));
  for (size_t i = 0; external_bytes && i < exported->count; i++)
    if (!exported->items[i].data) exported->items[i].data = self->data.bytes + offsets[i];
  return PX_OK;
}

px_status px_write_onnx(px_export_tensors *exported, const char *path, px_error *err) {
  exporter self = {exported, .writer = {.heap = &exported->heap}};
  size_t size = 0;
  px_status status = exported->imported ? write_imported(&self, err) : write_built_in(&self, err);
  if (status == PX_OK) status = place_tensors(&self, path, err);
  if (status == PX_OK) status = px_export_tensors_fill(exported, err);
  if (status == PX_OK) status = px_onnx_encode(self.model, &self.bytes, &size, err);
  /* The two files cannot be renamed at once, and the old model would load the new data. */
  if (status == PX_OK && self.data.bytes && unlink(path) != 0 && errno != ENOENT)
    status = px_file_error("replace", path, err);
  status = px_mapped_close(&self.data, status, err);
  if (status == PX_OK) status = px_file_replace(path, self.bytes, size, err);
  free(self.bytes);
  return status;
}
