/* The model is first built for a few rows with every weight dense. That graph shows what the loss
 * depends on, which weights are only looked up, and how wide the output is. */
#include "worker/models/onnx/import.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/models/onnx/ids.h"
#include "worker/models/onnx/operators.h"
#include "worker/models/onnx/tables.h"
#include "worker/models/onnx/tensor.h"
#include "worker/models/onnx/unscaled.h"

#include <string.h>

enum { SURVEY_ROWS = 3 };

px_status px_import_load(px_import *self, px_error *err) {
  return px_onnx_load(&self->heap, self->path, &self->model, &self->hash, err);
}

void px_import_free(px_import *self) {
  px_heap_free(&self->heap);
  if (self->config) self->config->start = NULL;
}

static bool is_trained(const px_initializer_role *role) {
  return role->kind == PX_ROLE_WEIGHT || role->kind == PX_ROLE_STATISTIC;
}

/* Leaves the file without its trained items in the config. */
static px_status strip(px_import *self, px_error *err) {
  px_onnx_graph graph = *self->model->graph;
  px_onnx_model model = *self->model;
  px_onnx_tensor *bare = NULL;
  PX_TAKE(&self->heap, graph.initializer, graph.n_initializer, err);
  PX_TAKE(&self->heap, bare, graph.n_initializer, err);
  for (size_t i = 0; i < graph.n_initializer; i++) {
    *(graph.initializer[i] = &bare[i]) = *self->model->graph->initializer[i];
    if (is_trained(&self->roles[i])) px_onnx_tensor_point(&bare[i], NULL, 0);
  }
  model.graph = &graph;
  size_t size = 0;
  free(self->config->graph);
  self->config->graph = NULL;
  PX_TRY(px_onnx_encode(&model, &self->config->graph, &size, err));
  self->config->n_graph = (uint32_t)size;
  return PX_OK;
}

static px_status list_input(const px_onnx_port *port, px_model_input *input, px_error *err) {
  px_shape shape;
  if (!px_onnx_port_shape(port, &shape) || !px_onnx_port_type(port) || !shape.rank)
    return PX_FAIL(
        err, PX_INVALID,
        "input \"%.100s\" must have a type and a shape, with the batch as its first axis",
        port->name);
  *input = (px_model_input){.type = (uint32_t)px_onnx_port_type(port),
                            .integers = shape.dtype != PX_F32,
                            .n_axes = shape.rank - 1};
  for (uint32_t i = 0; i < input->n_axes; i++)
    input->axes[i].size = (uint64_t)PX_MAX(shape.dims[i + 1], 0);
  if (px_text_copy(input->name, sizeof input->name, px_span_of(port->name))) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "the name of input \"%.100s...\" is longer than %zu bytes",
                 port->name, sizeof input->name - 1);
}

static px_status find_loss(px_import *self, px_schema *schema, px_error *err) {
  self->config->scores_output = !self->loss;
  if (!self->loss) return PX_OK;
  schema->signature.head.task = PX_OWN_LOSS;
  uint32_t output = 0;
  if (px_find_output(self->model->graph, px_span_of(self->loss), &output, err) != PX_OK)
    return px_error_prefix(err, "--loss: ");
  self->config->loss_output = output + 1;
  return PX_OK;
}

static px_status draft(px_import *self, px_schema *schema, px_error *err) {
  px_onnx_graph *graph = self->model->graph;
  px_error unjudged = {PX_OK, ""};
  /* What is not supported is the better message, and may be why this fails. */
  if (px_trainable_find(&self->heap, graph, self->freeze, self->train, &self->roles, &unjudged) ==
      PX_NO_MEMORY)
    return (*err = unjudged).status;
  PX_TRY(strip(self, err));
  PX_TRY(px_onnx_decode(&self->heap, self->config->graph, self->config->n_graph, &self->prepared,
                        err));
  PX_TRY(px_onnx_prepare(&self->heap, self->prepared, err));
  if (unjudged.status != PX_OK) return (*err = unjudged).status;
  PX_ALLOC(schema->signature.inputs, graph->n_input, err);
  for (size_t i = 0; i < graph->n_input; i++)
    if (!px_onnx_initializer(graph, graph->input[i]->name))
      PX_TRY(list_input(graph->input[i], &schema->signature.inputs[schema->signature.n_inputs++],
                        err));
  if (!schema->signature.n_inputs) return PX_FAIL(err, PX_INVALID, "it has no inputs");
  return find_loss(self, schema, err);
}

px_status px_import_draft(px_import *self, px_schema *schema, px_error *err) {
  if (draft(self, schema, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "%s: ", self->path);
}

/* The items in a row of an output whose first axis alone is the batch's, or 0. */
static uint32_t width_of(const px_assembly *built, uint32_t output) {
  const px_graph_node *node = &built->graph->nodes[built->outputs[output].value];
  px_shape declared;
  if (!px_graph_knows_shape(built->graph, built->outputs[output].value))
    return px_onnx_port_shape(built->onnx->graph->output[output], &declared) &&
                   declared.rank == 2 && declared.dims[1] > 0
               ? (uint32_t)PX_MIN(declared.dims[1], INT32_MAX)
               : 0;
  const int64_t width = px_shape_width(&node->probes[0]);
  for (int64_t p = 0; p < PX_PROBES; p++)
    if (node->probes[p].dims[0] != p + 1 || px_shape_width(&node->probes[p]) != width) return 0;
  return (uint32_t)PX_MIN(width, INT32_MAX);
}

static px_status settle_outputs(px_import *self, const px_assembly *built, px_schema *schema,
                                px_error *err) {
  px_model_config *config = self->config;
  const px_graph *graph = built->graph;
  for (uint32_t i = 0; !config->scores_output && i < built->onnx->graph->n_output; i++)
    if (i + 1 != config->loss_output && width_of(built, i) - 1 < PX_MAX_CLASSES &&
        px_graph_is_float(graph, built->outputs[i].value))
      config->scores_output = i + 1;
  schema->signature.head.n_scores =
      config->scores_output ? width_of(built, config->scores_output - 1) : 1;
  const uint32_t output = (config->loss_output ? config->loss_output : config->scores_output) - 1;
  const px_value value = built->outputs[output].value;
  const px_graph_node *node = &graph->nodes[value];
  const bool single = px_shape_items(&node->shape) == 1,
             fits = config->loss_output ? single || width_of(built, output) == 1
                                        : schema->signature.head.n_scores > 0;
  if (node->shape.dtype != PX_F32 || (px_graph_knows_shape(graph, value) && !fits))
    return PX_FAIL(
        err, PX_INVALID, "output \"%.100s\" is %s for %d rows, but should be %s",
        built->onnx->graph->output[output]->name, PX_SHAPE_TEXT(&node->shape), SURVEY_ROWS,
        config->loss_output
            ? "one float, or one for each row"
            : "the same number of floats for each row\n  If it is a loss, name it with --loss.");
  return node->requires_grad
             ? PX_OK
             : PX_FAIL(err, PX_INVALID,
                       "there is nothing to train: output \"%.100s\" depends on no weight "
                       "that is not frozen",
                       built->onnx->graph->output[output]->name);
}

static px_status find_unused(px_import *self, const px_assembly *built, px_schema *schema,
                             bool *for_scores, px_error *err) {
  const px_model_config *config = self->config;
  const px_graph *graph = built->graph;
  bool *for_loss = NULL, *for_gradient = NULL;
  PX_TAKE(&self->heap, for_loss, graph->n_nodes, err);
  PX_TAKE(&self->heap, for_gradient, graph->n_nodes, err);
  const px_value loss =
      built->outputs[(config->loss_output ? config->loss_output : config->scores_output) - 1].value;
  px_mark_sources(graph, loss, false, for_loss);
  px_mark_sources(graph, loss, true, for_gradient);
  if (config->scores_output)
    px_mark_sources(graph, built->outputs[config->scores_output - 1].value, false, for_scores);
  for (uint32_t i = 0;
       config->scores_output && config->loss_output && i < schema->signature.n_inputs; i++)
    schema->signature.inputs[i].for_loss = !for_scores[built->inputs[i]];
  for (uint32_t i = 0; i < built->config->n_trained; i++)
    if (!for_gradient[built->trained[i]])
      self->roles[built->config->trained[i].initializer].kind =
          for_loss[built->trained[i]] ? PX_ROLE_DETACHED : PX_ROLE_UNUSED;
  return PX_OK;
}

/* Whether every way from an output back to the weights passes a Sigmoid or a Softmax, though the
 * output is not that operator's own. This changes the graph. */
static bool hides_probability(px_assembly *built, px_value output, bool *marks) {
  px_graph *graph = built->graph;
  if (px_final_link(built, output)) return false;
  for (size_t i = 0; i < built->translator.n_links; i++)
    graph->nodes[built->translator.links[i].result].requires_grad = false;
  px_mark_sources(graph, output, true, marks);
  for (uint32_t i = 0; i < built->config->n_trained; i++)
    if (marks[built->trained[i]]) return false;
  return true;
}

static px_status survey(px_import *self, px_graph *graph, px_schema *schema, px_error *err) {
  const px_onnx_graph *file = self->model->graph;
  px_model_config dense = {.training = true, .start = file};
  PX_TAKE(&self->heap, dense.trained, file->n_initializer, err);
  for (uint32_t i = 0; i < file->n_initializer; i++) {
    if (self->roles[i].kind == PX_ROLE_WEIGHT) dense.trained[dense.n_trained++].initializer = i;
    if (self->roles[i].kind == PX_ROLE_STATISTIC)
      self->prepared->graph->initializer[i] = file->initializer[i];
  }
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_model model;
  px_batch_max_shapes(&schema->signature, SURVEY_ROWS, max_shapes);
  px_model_add_inputs(graph, &schema->signature, max_shapes, &model);
  px_assembly built = {graph, &dense, &schema->signature, self->prepared, .model = &model};
  if (px_assemble(&built, err) != PX_OK) {
    px_shape first;
    if (px_onnx_port_shape(file->input[0], &first) && first.dims[0] != PX_UNBOUNDED)
      px_error_append(
          err, "\n  The file fixes the batch size. Export it with dynamic_axes or dynamic_shapes.");
    return err->status;
  }
  PX_TRY(settle_outputs(self, &built, schema, err));
  bool *for_scores = NULL;
  const size_t n_nodes = graph->n_nodes;
  PX_TAKE(&self->heap, for_scores, n_nodes, err);
  PX_TRY(find_unused(self, &built, schema, for_scores, err));
  PX_TRY(px_tables_find(&built, self->roles, &schema->signature, self->config, err));
  PX_TRY(px_binding_choose_keys(schema, err));
  if (self->config->loss_output)
    PX_TRY(px_unscale_labels(&built, built.outputs[self->config->loss_output - 1].value, for_scores,
                             schema, err));
  PX_TRY(px_unscale_codes(&built, schema, err));
  PX_TRY(px_ids_fit(&built, self->config, schema, &self->misread_ids, err));
  self->hides_probability = !self->loss && hides_probability(&built, built.outputs->value,
                                                             memset(for_scores, 0, n_nodes));
  return PX_OK;
}

px_status px_import_fit(void *import, px_schema *schema, px_error *err) {
  px_import *self = import;
  if (self->config->start) return PX_OK;
  PX_TRY(px_binding_complete(schema, err));
  px_graph graph = {0};
  const px_status status = survey(self, &graph, schema, err);
  px_graph_free(&graph);
  if (status != PX_OK) return px_error_prefix(err, "%s: ", self->path);
  self->config->start = self->model->graph;
  self->config->file_hash = self->hash;
  return strip(self, err);
}
