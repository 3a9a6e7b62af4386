/* The run command: one step of an actor set that is a model's graph alone. */
#include "actors/base/memory.h"
#include "actors/kinds/host_source.h"
#include "worker/cli/commands.h"
#include "worker/data/formats/npz.h"
#include "worker/data/reader/spool.h"
#include "worker/engine/program.h"
#include "worker/models/onnx/operators.h"

typedef struct {
  px_worker *worker;
  const px_settings *settings;
  px_params params;
  px_program program;
  px_onnx_model *model;
  px_translator translator;
  px_source source;
  px_npz npz;
  px_array array;
  px_tensor *inputs;
  px_shape *max_shapes;
  uint32_t n_inputs;
} runner;

static px_status check_shape(const px_onnx_port *port, const px_array *array, px_error *err) {
  px_shape wanted;
  if (!px_onnx_port_shape(port, &wanted)) return PX_OK;
  bool fits = wanted.rank == array->shape.rank;
  for (uint32_t i = 1; fits && i < wanted.rank; i++)
    fits = wanted.dims[i] == PX_UNBOUNDED || wanted.dims[i] == array->shape.dims[i];
  return fits ? PX_OK
              : PX_FAIL(err, PX_INVALID, "%s: array \"%s\" is %s, but the model takes %s",
                        array->path, port->name, PX_SHAPE_TEXT(&array->shape),
                        PX_SHAPE_TEXT(&wanted));
}

static px_status add_input(runner *self, const px_onnx_port *port, px_error *err) {
  px_graph *graph = &self->program.graph;
  if (!self->npz.archive)
    return PX_FAIL(err, PX_INVALID,
                   "the model takes \"%s\"\n  Give an .npz of its inputs with --data.", port->name);
  px_array_close(&self->array);
  PX_TRY(px_array_open(&self->array, &self->npz, port->name, err));
  PX_TRY(check_shape(port, &self->array, err));
  px_tensor *input = &self->inputs[self->n_inputs];
  input->shape = self->array.shape;
  int32_t type = px_onnx_port_type(port);
  if (!type) type = input->shape.dtype == PX_F32 ? PX_ONNX_FLOAT : PX_ONNX_INT64;
  input->shape.dtype = type == PX_ONNX_FLOAT ? PX_F32 : PX_I64;
  if (!(input->data = px_heap_take(&graph->heap, px_shape_bytes(&input->shape), 1)))
    return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_array_read(&self->array, type == PX_ONNX_FLOAT ? PX_AS_FLOATS : PX_AS_INTEGERS,
                       px_items(input), input->data, err));
  for (int64_t i = 0, *items = input->data; type == PX_ONNX_BOOL && i < px_items(input); i++)
    items[i] = items[i] != 0;
  self->max_shapes[self->n_inputs] = input->shape;
  px_translator_bind(
      &self->translator, port->name,
      (px_typed){px_graph_input(graph, port->name, self->n_inputs++, input->shape), type});
  return PX_OK;
}

static px_status read_inputs(runner *self, px_error *err) {
  const px_settings *settings = self->settings;
  const px_onnx_graph *graph = self->model->graph;
  if (settings->data.count > 1) return PX_FAIL(err, PX_INVALID, "--data takes one .npz here");
  if (settings->data.count) {
    PX_TRY(px_spool_open(&self->source, settings->data.paths[0], err));
    PX_TRY(px_npz_open(&self->npz, &self->source, err));
  }
  PX_TAKE(&self->program.graph.heap, self->inputs, graph->n_input + 1, err);
  PX_TAKE(&self->program.graph.heap, self->max_shapes, graph->n_input + 1, err);
  self->inputs[0].shape = self->max_shapes[0] = px_vector(PX_F32, 0); /* a source needs an output */
  self->n_inputs = 1;
  for (size_t i = 0; i < graph->n_input; i++)
    if (px_npz_has(&self->npz, graph->input[i]->name) ||
        !px_onnx_initializer(graph, graph->input[i]->name))
      PX_TRY(add_input(self, graph->input[i], err));
  return PX_OK;
}

static px_status compute(runner *self, const px_typed *outputs, px_error *err) {
  px_program *program = &self->program;
  px_value *results = NULL;
  px_lowering lowering = {.params = &self->params,
                          .n_results = (uint32_t)self->model->graph->n_output};
  PX_TAKE(&program->graph.heap, results, lowering.n_results, err);
  /* Each gets an actor, even if it is a constant. */
  for (uint32_t i = 0; i < lowering.n_results; i++)
    results[i] = px_forget_shape(&program->graph, outputs[i].value);
  PX_TRY(px_graph_check(&program->graph, err));
  PX_TRY(px_process_start(&self->worker->process, (uint32_t)self->settings->process.threads, err));
  PX_TRY(px_params_bind(&self->params, &program->graph, (px_placement){0}, &program->store, err));
  PX_TRY(px_set_new(self->worker->process.pool, program->store, &program->set, err));
  PX_TRY(px_host_source_add(program->set, self->max_shapes, self->n_inputs, &lowering.source, err));
  lowering.results = results;
  PX_TRY(px_graph_lower(&program->graph, &lowering, err));
  PX_TRY(px_set_compile(program->set, NULL, err));
  PX_TRY(px_host_source_push(lowering.source, self->inputs, err));
  return px_program_run(program, self->worker, 0, 1, err);
}

static px_status write_outputs(runner *self, const px_typed *outputs, px_error *err) {
  const px_results *results = &self->program.results;
  px_array_out *arrays = NULL;
  PX_TAKE(&self->program.graph.heap, arrays, results->count, err);
  px_status status = PX_OK;
  for (uint32_t i = 0; status == PX_OK && i < results->count; i++) {
    const px_tensor *result = &results->tensors[i];
    arrays[i] = (px_array_out){self->model->graph->output[i]->name,
                               px_onnx_numpy_type(outputs[i].type), .shape = result->shape};
    status = px_array_write(&arrays[i], result->data, px_items(result), err);
  }
  return px_npz_write(self->settings->to, arrays, results->count, status, &self->worker->log, err);
}

static px_status run(runner *self, const char *path, px_error *err) {
  px_graph *graph = &self->program.graph;
  PX_TRY(px_onnx_load(&graph->heap, path, &self->model, &(uint64_t){0}, err));
  if (px_onnx_prepare(&graph->heap, self->model, err) != PX_OK)
    return px_error_prefix(err, "%s: ", path);
  self->translator = px_translator_for(graph, self->model, PX_TO_RUN);
  PX_TRY(read_inputs(self, err));
  const px_typed *outputs =
      px_translator_add(&self->translator, self->model->graph, self->translator.n_names);
  if ((outputs ? compute(self, outputs, err) : px_graph_check(graph, err)) != PX_OK || !outputs)
    return px_error_prefix(err, "%s: ", path);
  return write_outputs(self, outputs, err);
}

px_status px_run_model(px_worker *worker, px_options *options, px_error *err) {
  runner self = {worker, .settings = options->values};
  const px_status status = px_worker_finish(
      worker, px_worker_leads(worker) ? run(&self, options->operand, err) : PX_OK, err);
  px_array_close(&self.array);
  px_npz_close(&self.npz);
  px_source_close(&self.source);
  px_program_free(&self.program);
  px_params_free(&self.params);
  return status;
}
