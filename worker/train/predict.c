/* Loads a saved model into the servers and prints a prediction for each row, in input order. Under
 * mpirun the first worker does that, and the others only lend their memory as servers. */
#include "actors/base/memory.h"
#include "actors/kinds/host_source.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/data/parser.h"
#include "worker/ops/link.h"
#include "worker/train/commands.h"
#include "worker/train/metrics.h"
#include "worker/train/pass.h"

#include <inttypes.h>

typedef struct {
  px_worker *worker;
  px_path folder;
  px_manifest manifest;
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
  const px_schema *schema = &self->manifest.schema;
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
  return px_group_lead(px_worker_group(self->worker), false, err);
}

static px_status predict_all(predictor *self, px_error *err) {
  px_worker *worker = self->worker;
  const px_schema *schema = &self->manifest.schema;
  px_group alone = px_group_single();
  PX_TRY(px_dataset_index(&self->data, &alone, err));
  const px_order order = {self->data.n_rows, PX_SCORING_BATCH_ROWS, .n_workers = 1};
  PX_TRY(px_pass_build(&self->pass, worker,
                       (px_pass_spec){schema, &self->manifest.model, .order = order}, err));
  PX_TRY(px_manifest_check_graph(&self->manifest, &self->pass.graph, err));
  PX_TRY(px_checkpoint_load_weights(&self->manifest, self->folder.text, worker->process.client,
                                    px_worker_group(worker), err));
  PX_TRY(px_parser_new(&self->data, schema, true, &self->parser, err));
  px_dataset_describe(&self->data, "predicting on", &worker->log);
  for (uint64_t i = 0; i < px_order_rounds(&order); i++) {
    const px_round round = px_order_round(&order, i);
    PX_TRY(px_order_load(&order, &self->data, 0, i, &self->window, err));
    for (uint64_t n = 0; n < round.n_steps; n++)
      PX_TRY(predict_batch(self, round.first_step + n, n, err));
  }
  px_metrics metrics;
  px_error text;
  PX_TRY(px_metrics_finish(&self->tally, schema, &alone, &metrics, err));
  px_metrics_describe(&metrics, &text);
  if (metrics.rows) px_log_line(&worker->log, "against the labels: %s", text.text);
  return px_group_lead(px_worker_group(worker), true, err);
}

static px_status predict(predictor *self, px_error *err) {
  px_worker *worker = self->worker;
  const px_settings *settings = &worker->settings;
  if (px_worker_leads(worker)) {
    PX_TRY(px_checkpoint_find(settings->from, &self->folder, err));
    PX_TRY(px_manifest_read(&self->manifest, self->folder.text, err));
    PX_TRY(px_dataset_open(&self->data, &settings->data, &settings->reading, &self->manifest.schema,
                           err));
  }
  PX_TRY(px_worker_join(worker, err));
  return px_worker_leads(worker) ? predict_all(self, err)
                                 : px_group_follow(px_worker_group(worker), err);
}

px_status px_predict(px_worker *worker) {
  predictor self = {.worker = worker};
  px_error err = {PX_OK, ""};
  const px_status status = px_worker_finish(worker, predict(&self, &err), &err);
  px_process_stop(&worker->process);
  px_pass_free(&self.pass);
  px_parser_free(&self.parser);
  px_window_free(&self.window);
  px_auc_free(&self.tally.auc);
  px_dataset_close(&self.data);
  px_manifest_free(&self.manifest);
  return status;
}
