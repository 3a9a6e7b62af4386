/* Loads a saved model into the servers and prints a prediction for each row, in input order. Under
 * mpirun all workers load it, and the first one predicts. */
#include "actors/base/memory.h"
#include "actors/kinds/host_source.h"
#include "worker/checkpoint/restore.h"
#include "worker/data/parser.h"
#include "worker/ops/link.h"
#include "worker/train/commands.h"
#include "worker/train/pass.h"

#include <inttypes.h>

typedef struct {
  px_worker *worker;
  px_restore model;
  px_dataset data;
  px_pass pass;
  px_window window;
  px_parser *parser;
  px_fields fields;
  px_metric_tally tally;
} predictor;

/* One CSV field. Text that a spreadsheet would run as a formula gets an apostrophe. */
static void print_field(px_span text, bool quoted) {
  double number = 0;
  const bool formula =
      text.size && text.at[0] && strchr("=+-@\t\r", text.at[0]) && !px_parse_double(text, &number);
  fputs(quoted ? "\"" : "", stdout);
  fputs(formula ? "'" : "", stdout);
  for (size_t i = 0; i < text.size; i++) {
    if (text.at[i] == '"') putchar('"');
    putchar(text.at[i]);
  }
  fputs(quoted ? "\"" : "", stdout);
}

static void print_class(const char *name) {
  print_field(px_span_of(name), name[strcspn(name, ",;\"\t\r\n")]);
}

/* As the file has them, whatever its style of numbers. */
static px_status print_carried(predictor *self, const px_row *row, px_error *err) {
  const px_data_file *file = &self->data.files[row->file];
  if (!file->n_carried) return PX_OK;
  PX_TRY(px_fields_split(&self->fields, px_window_text(&self->window, row), file->separator, err));
  for (uint32_t i = 0; i < file->n_carried; i++) {
    print_field(px_field_text(&self->fields, file->carried[i]), true);
    putchar(',');
  }
  return PX_OK;
}

static void print_row(const px_schema *schema, const float *scores, int64_t count) {
  if (schema->task == PX_BINARY) printf("%.9g", px_sigmoid(*scores));
  if (schema->task == PX_REGRESSION)
    printf("%.12g", *scores * schema->label_deviation + schema->label_mean);
  if (schema->task == PX_MULTICLASS) {
    print_class(schema->classes[px_best_class(scores, count)].name);
    const double total = px_log_sum_exp(scores, count);
    for (int64_t i = 0; i < count; i++) printf(",%.9g", exp(scores[i] - total));
  }
  putchar('\n');
}

static px_status predict_batch(predictor *self, uint64_t step, uint64_t in_round, px_error *err) {
  const px_schema *schema = &self->model.manifest.schema;
  px_pass *pass = &self->pass;
  size_t n_rows = 0;
  const px_row *rows = px_order_batch(&pass->order, &self->window, in_round, &n_rows);
  px_tensor batch[PX_BATCH_TENSORS];
  PX_TRY(px_parser_run(self->parser, &self->window, rows, n_rows, batch, err));
  PX_TRY(px_host_source_push(pass->source, batch, err));
  PX_TRY(px_pass_run(pass, self->worker, step, 1, err));
  const px_tensor *scores = &pass->results.tensors[PX_RESULT_SCORES];
  PX_TRY(px_metrics_add(&self->tally, schema, pass->results.tensors, err));
  for (int64_t row = 0; row < px_rows(scores); row++) {
    PX_TRY(print_carried(self, &rows[row], err));
    print_row(schema, (const float *)scores->data + row * px_width(scores), px_width(scores));
  }
  if (fflush(stdout) != 0) return px_file_error("write", "the predictions", err);
  return px_group_at_work(px_worker_group(self->worker), err);
}

static px_status prepare(predictor *self, px_error *err) {
  px_worker *worker = self->worker;
  const px_schema *schema = &self->model.manifest.schema;
  px_group alone = px_group_single();
  PX_TRY(
      px_dataset_open(&self->data, &worker->settings.data, &worker->settings.reading, schema, err));
  PX_TRY(px_dataset_index(&self->data, &alone, err));
  const px_order order = {self->data.n_rows, PX_SCORING_BATCH_ROWS, .n_workers = 1};
  PX_TRY(px_pass_build(
      &self->pass, worker,
      (px_pass_spec){schema, &self->model.manifest.model, .order = order,
                     .row_type = self->model.manifest
                                     .tables[px_manifest_model_tables(&self->model.manifest) - 1]
                                     .spec.row_type},
      err));
  PX_TRY(px_manifest_check_graph(&self->model.manifest, &self->pass.graph, err));
  return px_parser_new(&self->data, schema, true, &self->parser, err);
}

static px_status load_weights(predictor *self, px_error *err) {
  px_client *client = self->worker->process.client;
  const px_manifest *manifest = &self->model.manifest;
  px_opening tables[PX_MAX_TABLES];
  const uint32_t n_tables = px_manifest_model_tables(manifest);
  for (uint32_t i = 0; i < n_tables; i++) {
    const px_table_spec *saved = &manifest->tables[i].spec;
    /* SGD has no state, so rows are their weights alone. */
    tables[i] = (px_opening){
        .spec = {.id = i, .width = saved->width, .optimizer = PX_SGD, .row_type = saved->row_type}};
  }
  PX_TRY(px_open_tables(client, tables, n_tables, err));
  return px_restore_load(&self->model, client, tables, n_tables, err);
}

static px_status predict_all(predictor *self, px_error *err) {
  px_worker *worker = self->worker;
  const px_schema *schema = &self->model.manifest.schema;
  const px_order *order = &self->pass.order;
  if (!self->model.manifest.finished)
    px_log_line(&worker->log, "%s is a checkpoint from before training ended",
                self->model.folder.text);
  px_dataset_describe(&self->data, "predicting on", &worker->log);
  for (px_position at = px_order_start(order), end; at.step < px_order_steps(order); at = end) {
    end = px_order_round_end(order, at);
    PX_TRY(px_order_load(order, &self->data, at, &self->window, err));
    for (uint64_t step = at.step; step < end.step; step++)
      PX_TRY(predict_batch(self, step, step - at.step, err));
  }
  px_group alone = px_group_single();
  px_metrics metrics;
  px_error text;
  PX_TRY(px_metrics_finish(&self->tally, schema, self->data.grouped, &alone, &metrics, err));
  px_metrics_describe(&metrics, &text);
  if (metrics.rows) px_log_line(&worker->log, "against the labels: %s", text.text);
  return PX_OK;
}

static px_status predict(predictor *self, px_error *err) {
  px_worker *worker = self->worker;
  PX_TRY(px_worker_join(worker, err));
  PX_TRY(px_restore_open(&self->model, worker->settings.from, err));
  if (px_worker_leads(worker)) PX_TRY(prepare(self, err));
  PX_TRY(load_weights(self, err));
  if (px_worker_leads(worker)) PX_TRY(predict_all(self, err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_predict(px_worker *worker) {
  predictor self = {.worker = worker, .model = {.group = px_worker_group(worker)}};
  px_error err = {PX_OK, ""};
  const px_status status = px_worker_finish(worker, predict(&self, &err), &err);
  px_process_stop(&worker->process);
  px_pass_free(&self.pass);
  px_parser_free(&self.parser);
  px_window_free(&self.window);
  px_ranking_free(&self.tally.ranking);
  px_fields_free(&self.fields);
  px_dataset_close(&self.data);
  px_restore_free(&self.model);
  return status;
}
