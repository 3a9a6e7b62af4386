/* From a model's config to a compiled actor set. */
#include "worker/engine/program.h"

#include "actors/kinds/host_source.h"
#include "worker/models/models.h"
#include "worker/ops/tensors.h"

/* Clips this worker's gradient, and adds the occurrences that the servers count. */
static void finish_gradients(px_graph *graph, const px_program_spec *spec, const px_model *model,
                             px_gradients *gradients) {
  px_value inputs[PX_MAX_TABLES + 1] = {model->in[PX_BATCH_WEIGHTS], gradients->dense},
                                  tables[PX_MAX_TABLES], factor = PX_NO_VALUE;
  uint32_t n_learning = 0;
  for (px_value value = 0; value < graph->n_nodes; value++) {
    const px_graph_node *node = &graph->nodes[value];
    if (node->kind == PX_VALUE_TABLE && node->averaged)
      gradients->tables[node->index] = model->updates[node->index];
    if (node->kind != PX_VALUE_TABLE || node->averaged) continue;
    inputs[2 + n_learning] = gradients->tables[node->index];
    tables[n_learning++] = value;
  }
  if (spec->training->clip_norm > 0) {
    factor = px_graph_apply(graph, PX_OP_CLIP_FACTOR,
                            (px_attributes){.max_norm = spec->training->clip_norm}, inputs,
                            2 + n_learning);
    gradients->dense = px_multiply(graph, gradients->dense, factor);
  }
  for (uint32_t i = 0; i < n_learning; i++) {
    const px_graph_node table = graph->nodes[tables[i]];
    px_value *gradient = &gradients->tables[table.index],
             spans = model->in[px_id_tensor(table.index, PX_BATCH_KEY_SPANS)];
    if (factor != PX_NO_VALUE)
      *gradient = PX_APPLY(graph, PX_OP_VIEW_AS, px_multiply(graph, *gradient, factor), *gradient);
    if (!spec->params->tables[table.index].spec.min_count) continue;
    *gradient = PX_APPLY(graph, PX_OP_OCCURRENCES, *gradient, spans);
  }
}

px_status px_program_graph(px_graph *graph, const px_program_spec *spec, px_program_values *out,
                           px_error *err) {
  const px_signature *signature = &spec->schema->signature;
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_model model;
  px_model_config config = *spec->model;
  config.dropout = spec->training ? spec->training->dropout : 0;
  config.training = spec->training;
  if (!spec->training) config.start = NULL; /* scoring has no use for starting values */
  px_batch_max_shapes(signature, px_order_batch_rows(&spec->order), max_shapes);
  PX_TRY(px_model_build(graph, &config, signature, max_shapes, &model, err));
  *out = (px_program_values){.named = model.named};
  px_objective_results(graph, &config, signature, &model, &spec->search, out->results);
  for (uint32_t i = 0; i < model.named.count; i++)
    out->results[PX_RESULTS + i] = model.named.values[i];
  if (!spec->training) return PX_OK;
  px_params_describe(spec->params, graph, &spec->training->optimizer);
  out->results[PX_RESULT_TRAINING_SCORES] = out->results[PX_RESULT_SCORES];
  px_value minimised;
  out->results[PX_RESULT_LOSS] =
      px_objective_loss(graph, &config, signature, &model, &spec->search, &minimised);
  PX_TRY(px_graph_add_gradients(graph, minimised, &out->gradients, err));
  finish_gradients(graph, spec, &model, &out->gradients);
  px_graph_set_precision(graph, spec->training->precision);
  return px_graph_check(graph, err);
}

px_status px_program_build(px_program *program, const px_worker *worker, px_program_spec spec,
                           px_error *err) {
  const px_signature *signature = &spec.schema->signature;
  px_program_values values;
  if (!spec.data)
    spec.order = (px_order){PX_SCORING_BATCH_ROWS, PX_SCORING_BATCH_ROWS, .n_workers = 1};
  program->params = spec.params;
  program->trains = spec.training;
  program->order = spec.order;
  PX_TRY(px_program_graph(&program->graph, &spec, &values, err));
  program->named = values.named;
  px_lowering lowering = {.client = worker->process.client,
                          .params = spec.params,
                          .results = values.results,
                          .n_results = spec.training ? PX_RESULT_WEIGHTS + 1
                                                     : PX_RESULTS + values.named.count};
  if (spec.training) {
    if (spec.training->shows_scores) lowering.n_results = PX_RESULT_TRAINING_SCORES + 1;
    lowering.gradients = &values.gradients;
    lowering.staleness = spec.training->staleness;
    lowering.next_keys = px_batch_tensors(signature);
    lowering.row_weights = values.results[PX_RESULT_WEIGHTS];
    lowering.device = spec.placement.device;
    lowering.runs_unneeded = spec.compile.skipped & PX_PASS_PRUNE;
  }
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  px_batch_max_shapes(signature, px_order_batch_rows(&spec.order), max_shapes);
  PX_TRY(px_params_bind(spec.params, &program->graph, spec.placement, &program->store, err));
  PX_TRY(px_set_new(worker->process.pool, program->store, &program->set, err));
  program->set->is_call = !spec.data;
  if (spec.data)
    PX_TRY(px_feed_new(program->set, spec.data, spec.schema, spec.order, lowering.staleness + 1,
                       lowering.device, &program->feed, err));
  else
    PX_TRY(px_host_source_add(program->set, max_shapes, px_batch_tensors(signature),
                              &program->source, err));
  /* A norm adds up the keys' gradients in their order, which must not depend on the servers. */
  if (spec.data && lowering.client && !(spec.training && spec.training->clip_norm > 0))
    px_feed_group_keys(program->feed, px_client_servers(lowering.client));
  lowering.source = program->source = spec.data ? px_feed_source(program->feed) : program->source;
  PX_TRY(px_graph_lower(&program->graph, &lowering, err));
  return px_set_compile(program->set, &spec.compile, err);
}

void px_program_list_host_operators(const px_program *program, px_error *list) {
  bool listed[PX_OP_IDS] = {false};
  *list = (px_error){PX_OK, ""};
  for (size_t i = 0; i < program->set->n_nodes; i++) {
    const px_node *node = program->set->nodes[i];
    const px_kernel *kernel = px_kernel_of(node);
    const bool computes = kernel && kernel->run && node->outputs->max_shape.dtype == PX_F32;
    const uint32_t id = computes ? kernel->id : PX_NO_OP;
    if (node->device || !(computes || node->bodies[0]) || listed[id]) continue;
    listed[id] = true;
    px_error_append(list, "%s%s", *list->text ? ", " : "",
                    computes ? kernel->name : "branches and loops");
  }
}

px_status px_program_run(px_program *program, const px_worker *worker, uint64_t first_step,
                         uint64_t n_steps, px_error *err) {
  if (program->params)
    PX_TRY((program->trains ? px_params_take : px_params_refresh)(program->params,
                                                                  worker->process.client, err));
  return px_set_run(program->set, (px_loop){first_step, n_steps, px_worker_stall_ms(worker)},
                    &program->results, err);
}

px_status px_program_score(px_program *program, const px_worker *worker, px_parser *parser,
                           const px_row_buffer *buffer, const px_row *rows, size_t n_rows,
                           px_error *err) {
  px_tensor batch[PX_MAX_BATCH_TENSORS];
  PX_TRY(px_parser_run(parser, buffer, rows, n_rows, batch, err));
  PX_TRY(px_host_source_push(program->source, batch, err));
  return px_program_run(program, worker, 0, 1, err);
}

void px_program_free(px_program *program) {
  px_feed_free(&program->feed);
  px_set_free(&program->set);
  px_results_free(&program->results);
  px_store_free(&program->store);
  px_graph_free(&program->graph);
}
