/* The predict command. Under mpirun all workers load the model, and the first one predicts. */
#include "actors/base/memory.h"
#include "worker/cli/commands.h"
#include "worker/data/formats/table_file.h"
#include "worker/infer/scorer.h"
#include "worker/report/unseen.h"

typedef struct {
  px_scorer scorer;
  px_column_block carrier; /* for the fields of --carry */
  px_span *carried;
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

static px_status print_carried(predictor *self, const px_row *row, px_error *err) {
  const px_dataset *data = &self->scorer.data;
  if (!self->scorer.reading.carry) return PX_OK;
  const px_data_file *file = &data->files[row->file];
  const uint32_t count = ((const px_table_file *)file->layout)->n_carried;
  if (!self->carried) {
    PX_ALLOC(self->carried, count, err);
    PX_TRY(px_column_block_new(&self->carrier, data->reader, &self->scorer.model.manifest.schema,
                               true, err));
  }
  PX_TRY(data->reader->carry(&self->carrier, file, px_row_buffer_text(&self->scorer.buffer, row),
                             self->carried, err));
  for (uint32_t i = 0; i < count; i++) {
    print_field(self->carried[i], true);
    putchar(',');
  }
  return PX_OK;
}

static void print_row(const px_head *head, const float *scores) {
  double values[PX_MAX_CLASSES];
  const uint32_t count = px_head_outputs(head);
  px_scores_explain(head, scores, values);
  if (head->task == PX_MULTICLASS) print_class(head->classes[px_best_class(scores, count)].name);
  for (uint32_t i = 0; i < count; i++)
    printf("%s%.*g", i || head->task == PX_MULTICLASS ? "," : "",
           head->task == PX_REGRESSION ? 12 : 9, values[i]);
  putchar('\n');
}

static px_status print_batch(void *context, const px_row *rows, const px_tensor *results,
                             px_error *err) {
  predictor *self = context;
  const px_head *head = &self->scorer.model.manifest.schema.signature.head;
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  PX_TRY(px_metrics_add(&self->tally, head, results, err));
  for (int64_t row = 0; row < px_rows(scores); row++) {
    PX_TRY(print_carried(self, &rows[row], err));
    print_row(head, (const float *)scores->data + row * px_width(scores));
  }
  if (fflush(stdout) != 0) return px_file_error("write", "the predictions", err);
  return px_group_at_work(px_worker_group(self->scorer.worker), err);
}

static px_status predict_all(predictor *self, px_error *err) {
  px_log *log = &self->scorer.worker->log;
  const px_restore *model = &self->scorer.model;
  const px_progress *progress = &model->manifest.progress;
  if (!progress->finished)
    px_log_line(log, "%s is a checkpoint from before training ended", model->folder.text);
  if (!progress->finished && progress->best.steps && progress->best.steps != model->manifest.steps)
    px_log_line(log,
                "  " PX_CHECKPOINT_NAME " had the lowest held-out loss; --from takes its folder",
                progress->best.steps);
  px_dataset_describe(&self->scorer.data, "predicting on", log);
  PX_TRY(px_scorer_run(&self->scorer, print_batch, self, err));
  PX_TRY(px_check_unseen(self->scorer.worker->process.client, &model->manifest, &self->scorer.data,
                         "the data", log, err));
  px_group alone = px_group_single();
  px_metrics metrics;
  px_error text;
  PX_TRY(px_metrics_finish(&self->tally, &model->manifest.schema.signature.head,
                           self->scorer.data.grouped, &alone, &metrics, err));
  px_metrics_describe(&metrics, &text);
  const uint64_t n_bad_weights = px_parser_bad_weights(self->scorer.parser);
  if (n_bad_weights)
    px_log_warn(log,
                "%" PRIu64 " weights are not numbers from 0 to 1e18, and count as 1 in the metrics",
                n_bad_weights);
  if (metrics.rows) px_log_line(log, "against the labels: %s", text.text);
  return PX_OK;
}

static px_status predict(predictor *self, px_worker *worker, const px_settings *settings,
                         px_error *err) {
  PX_TRY(px_scorer_open(&self->scorer, worker, settings->from, &settings->reading, err));
  if (px_worker_leads(worker)) PX_TRY(px_scorer_read(&self->scorer, &settings->data, err));
  PX_TRY(px_scorer_load(&self->scorer, err));
  if (px_worker_leads(worker)) PX_TRY(predict_all(self, err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_predict(px_worker *worker, px_options *options, px_error *err) {
  predictor self = {0};
  const px_status status =
      px_worker_finish(worker, predict(&self, worker, options->values, err), err);
  px_scorer_free(&self.scorer);
  px_metric_tally_free(&self.tally);
  px_column_block_free(&self.carrier);
  free(self.carried);
  return status;
}
