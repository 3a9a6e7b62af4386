/* Loads a saved model into the servers and prints a prediction for each row, in input order. Under
 * mpirun all workers load it, and the first one predicts. */
#include "actors/base/memory.h"
#include "actors/kinds/host_source.h"
#include "worker/checkpoint/restore.h"
#include "worker/data/parser.h"
#include "worker/ops/link.h"
#include "worker/train/commands.h"
#include "worker/train/metrics.h"
#include "worker/train/pass.h"

#include <inttypes.h>

typedef struct {
  px_worker *worker;
  px_restore model;
  px_dataset data;
  px_pass pass;
  px_window window;
  px_parser *parser;
  px_metric_tally tally;
} predictor;

/* One CSV field. A name that a spreadsheet would run as a formula gets an apostrophe. */
static void print_class(const char *name) {
  double number = 0;
  const bool formula =
      *name && strchr("=+-@", *name) && !px_parse_double(px_span_of(name), &number);
  const bool quoted = name[strcspn(name, ",;\"\t\r\n")];
  fputs(quoted ? "\"" : "", stdout);
  fputs(formula ? "'" : "", stdout);
  for (; *name; name++) printf(*name == '"' ? "\"%c" : "%c", *name);
  fputs(quoted ? "\"" : "", stdout);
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
  PX_TRY(
      px_metrics_add(&self->tally, schema, scores, &pass->results.tensors[PX_RESULT_LABELS], err));
  for (int64_t row = 0; row < px_rows(scores); row++)
    print_row(schema, (const float *)scores->data + row * px_width(scores), px_width(scores));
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
  PX_TRY(px_pass_build(&self->pass, worker,
                       (px_pass_spec){schema, &self->model.manifest.model, .order = order}, err));
  PX_TRY(px_manifest_check_graph(&self->model.manifest, &self->pass.graph, err));
  return px_parser_new(&self->data, schema, true, &self->parser, err);
}

static px_status load_weights(predictor *self, px_error *err) {
  px_client *client = self->worker->process.client;
  const px_manifest *manifest = &self->model.manifest;
  px_opening tables[PX_MAX_TABLES];
  for (uint32_t i = 0; i < manifest->n_tables; i++) {
    /* SGD has no state, so rows are their weights alone. */
    tables[i] = (px_opening){
        .spec = {.id = i, .width = manifest->tables[i].spec.width, .optimizer = PX_SGD}};
    PX_TRY(px_open_table(client, &tables[i], err));
  }
  return px_restore_load(&self->model, client, tables, err);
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
  PX_TRY(px_metrics_finish(&self->tally, schema, &alone, &metrics, err));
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
  px_auc_free(&self.tally.auc);
  px_dataset_close(&self.data);
  px_restore_free(&self.model);
  return status;
}
