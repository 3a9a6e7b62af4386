/* Rows are parsed on the caller's thread and handed to the program, a batch a loop. */
#include "worker/infer/scorer.h"

#include "worker/data/formats/formats.h"
#include "worker/data/reader/index.h"
#include "worker/ops/link.h"

px_status px_scorer_open(px_scorer *self, px_worker *worker, const char *from,
                         const px_data_options *reading, px_error *err) {
  self->worker = worker;
  self->reading = *reading;
  self->reading.scoring = true;
  PX_TRY(px_worker_join(worker, err));
  return px_restore_open(&self->model, px_worker_group(worker), from, err);
}

px_status px_scorer_load(px_scorer *self, px_error *err) {
  const px_manifest *manifest = &self->model.manifest;
  px_params *params = &self->params;
  params->n_tables = px_manifest_model_tables(manifest);
  for (uint32_t i = 0; i < params->n_tables; i++) {
    const px_table_spec *saved = &manifest->tables[i].spec;
    /* SGD has no state, so rows are their weights alone. */
    params->tables[i].spec =
        (px_table_spec){i, saved->width, .optimizer = PX_SGD, .row_type = saved->row_type};
  }
  if (px_worker_leads(self->worker)) {
    px_program_spec spec = {&manifest->schema, &manifest->model, .params = params};
    if (self->catalogue.n_items)
      PX_TRY(px_item_vectors_open(&self->items, self->worker, spec, &self->catalogue, err));
    if (self->top)
      spec.search = (px_search_spec){&self->catalogue, self->items.vectors, .top = self->top};
    PX_TRY(px_parser_new(&manifest->schema, true, &self->parser, err));
    px_parser_group_keys(self->parser, px_client_servers(self->worker->process.client));
    PX_TRY(px_program_build(&self->program, self->worker, spec, err));
    PX_TRY(px_manifest_check_graph(manifest, &self->program.graph, err));
  }
  px_client *client = self->worker->process.client;
  PX_TRY(px_open_tables(client, params->tables, params->n_tables, err));
  PX_TRY(px_restore_load(&self->model, client, params->tables, params->n_tables, err));
  return self->items.vectors ? px_item_vectors_refresh(&self->items, self->worker, err) : PX_OK;
}

static px_status read_files(px_scorer *self, const px_files *paths, const px_data_options *reading,
                            px_dataset *data, px_error *err) {
  px_group alone = px_group_single();
  PX_TRY(px_dataset_open(data, paths, reading, &self->model.manifest.schema, err));
  data->n_threads = self->worker ? px_worker_threads(self->worker) : 1;
  return px_dataset_index(data, &alone, err);
}

px_status px_scorer_read(px_scorer *self, const px_files *paths, px_error *err) {
  return read_files(self, paths, &self->reading, &self->data, err);
}

px_status px_scorer_expect(px_scorer *self, px_side side, px_error *err) {
  const px_manifest *manifest = &self->model.manifest;
  if (manifest->schema.signature.head.task != PX_RETRIEVAL)
    return PX_FAIL(err, PX_INVALID,
                   "%s holds a %s model, which has no vectors of queries and items\n  Train one "
                   "with --model two-tower.",
                   self->model.folder.text, px_model_names[manifest->model.kind]);
  px_schema_expect_side(&self->model.manifest.schema, side);
  return PX_OK;
}

px_status px_scorer_read_items(px_scorer *self, const px_files *paths, px_error *err) {
  px_data_options reading = self->reading;
  reading.carry = NULL;
  reading.carries_item = true;
  PX_TRY(px_scorer_expect(self, PX_ITEM_SIDE, err));
  PX_TRY(read_files(self, paths, &reading, &self->item_data, err));
  if (!self->item_data.n_rows) return PX_FAIL(err, PX_INVALID, "%s has no items", *paths->paths);
  return px_catalogue_add(&self->catalogue, &self->item_data, &self->model.manifest.schema,
                          px_worker_group(self->worker), err);
}

px_status px_scorer_read_source(px_scorer *self, px_source source, px_error *err) {
  px_group alone = px_group_single();
  PX_TRY(px_dataset_open_source(&self->data, source, &self->reading, &self->model.manifest.schema,
                                err));
  return px_dataset_index(&self->data, &alone, err);
}

px_status px_scorer_run(px_scorer *self, px_scored_batch *visit, void *context, px_error *err) {
  const px_order order = {self->data.n_rows, PX_SCORING_BATCH_ROWS, .n_workers = 1};
  for (px_position at = px_order_start(&order), end; at.step < px_order_steps(&order); at = end) {
    end = px_order_round_end(&order, at);
    PX_TRY(px_order_load(&order, &self->data, at, &self->buffer, err));
    for (uint64_t step = at.step; step < end.step; step++) {
      size_t n_rows = 0;
      const px_row *rows = px_order_batch(&order, &self->buffer, step - at.step, &n_rows);
      PX_TRY(px_program_score(&self->program, self->worker, self->parser, &self->buffer, rows,
                              n_rows, err));
      PX_TRY(visit(context, rows, self->program.results.tensors, err));
    }
  }
  return PX_OK;
}

void px_scorer_free(px_scorer *self) {
  px_program_free(&self->program);
  px_item_vectors_free(&self->items);
  px_catalogue_free(&self->catalogue);
  px_dataset_close(&self->item_data);
  px_params_free(&self->params);
  px_parser_free(&self->parser);
  px_row_buffer_free(&self->buffer);
  px_dataset_close(&self->data);
  px_restore_free(&self->model);
}

void px_scores_explain(const px_head *head, const float *scores, double *values) {
  if (head->task == PX_BINARY) {
    *values = px_sigmoid(*scores);
  } else if (head->task == PX_REGRESSION) {
    *values = *scores * head->label_deviation + head->label_mean;
  } else if (head->task == PX_MULTITASK) {
    for (uint32_t i = 0, first = 0; i < head->n_heads; first += px_head_outputs(&head->heads[i++]))
      px_scores_explain(&head->heads[i], scores + first, values + first);
  } else if (head->task != PX_MULTICLASS) {
    for (uint32_t i = 0; i < px_head_outputs(head); i++) values[i] = scores[i];
  } else {
    const double total = px_log_sum_exp(scores, head->n_classes);
    for (uint32_t i = 0; i < head->n_classes; i++) values[i] = exp(scores[i] - total);
  }
}
