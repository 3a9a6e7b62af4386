/* The predict command. Under mpirun all workers load the model, and the first one predicts. */
#include "actors/base/memory.h"
#include "worker/cli/commands.h"
#include "worker/cli/csv_out.h"
#include "worker/eval/metric_text.h"
#include "worker/infer/scorer.h"
#include "worker/report/unseen.h"

typedef struct {
  px_scorer scorer;
  px_carrier carrier;
  px_csv_out out;
  px_metric_spec metrics;
  px_metric_tally tally;
  int64_t widths[PX_MAX_NAMED_OUTPUTS]; /* of the outputs of --output, in the first batch */
  bool has_widths;
} predictor;

static void print_class(px_csv_out *out, const char *name) {
  px_print_field(out, px_span_of(name), name[strcspn(name, ",;\"\t\r\n")]);
}

static void print_value(const px_head *head, double value) {
  printf("%.*g", head->task == PX_REGRESSION ? 12 : 9, value);
}

/* Each of several labels has one field, so for classes it is the likeliest alone. */
static void print_row(px_csv_out *out, const px_head *all, const float *scores) {
  double values[PX_MAX_CLASSES];
  for (uint32_t number = 0; number < px_label_heads(all); number++) {
    const px_head *head = px_label_head(all, number);
    const uint32_t count = px_head_outputs(head);
    const bool has_classes = head->task == PX_MULTICLASS;
    px_scores_explain(head, scores, values);
    if (number) putchar(',');
    if (has_classes) print_class(out, head->classes[px_best_class(scores, count)].name);
    for (uint32_t i = 0; i < count && !(has_classes && head != all); i++) {
      if (i || has_classes) putchar(',');
      print_value(head, values[i]);
    }
    scores += count;
  }
  putchar('\n');
}

/* For the outputs whose shapes depend on the data. */
static px_status check_outputs(predictor *self, const px_tensor *outputs, int64_t n_rows,
                               px_error *err) {
  const char *list = self->scorer.model.manifest.model.outputs;
  px_span name;
  for (uint32_t i = 0; px_list_next(&list, &name); i++) {
    const px_shape *shape = &outputs[i].shape;
    if (!self->has_widths) self->widths[i] = px_shape_width(shape);
    if (!shape->rank || shape->dims[0] != n_rows || px_shape_width(shape) != self->widths[i])
      return PX_FAIL(
          err, PX_INVALID,
          "--output: \"%.*s\" does not have the same number of items for each row: it is "
          "%s for %" PRId64 " rows",
          PX_SPAN_ARGS(name), PX_SHAPE_TEXT(shape), n_rows);
  }
  self->has_widths = true;
  return PX_OK;
}

static void print_outputs(const px_tensor *outputs, uint32_t count, int64_t row) {
  const char *comma = "";
  for (const px_tensor *it = outputs; it < outputs + count; it++)
    for (int64_t i = row * px_width(it); i < (row + 1) * px_width(it); i++, comma = ",") {
      if (it->shape.dtype == PX_F32)
        printf("%s%.9g", comma, (double)((const float *)it->data)[i]);
      else
        printf("%s%" PRId64, comma, ((const int64_t *)it->data)[i]);
    }
  putchar('\n');
}

static px_status print_batch(void *context, const px_row *rows, const px_tensor *results,
                             px_error *err) {
  predictor *self = context;
  const px_schema *schema = &self->scorer.model.manifest.schema;
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  const uint32_t n_named = self->scorer.program.named.count;
  PX_TRY(check_outputs(self, results + PX_RESULTS, px_rows(scores), err));
  PX_TRY(px_metrics_add(&self->tally, &self->metrics, results, err));
  for (int64_t row = 0; row < px_rows(scores); row++) {
    PX_TRY(px_carrier_read(&self->carrier, schema, &self->scorer.buffer, &rows[row], err));
    px_print_carried(&self->out, &self->carrier);
    if (n_named)
      print_outputs(results + PX_RESULTS, n_named, row);
    else
      print_row(&self->out, &schema->signature.head,
                (const float *)scores->data + row * px_width(scores));
  }
  if (fflush(stdout) != 0) return px_file_error("write", "the predictions", err);
  return px_group_at_work(px_worker_group(self->scorer.worker), err);
}

/* The inputs that a file lacks would be read as zeros. */
static px_status check_targets(const px_scorer *scorer, px_error *err) {
  for (size_t i = 0; scorer->program.named.need_targets && i < scorer->data.n_files; i++)
    if (!scorer->data.files[i].has_label)
      return PX_FAIL(err, PX_INVALID,
                     "--output needs inputs that the prediction does without, such as labels, but "
                     "%s lacks some of those",
                     scorer->data.files[i].source.path);
  return PX_OK;
}

static px_status predict_all(predictor *self, px_error *err) {
  PX_TRY(check_targets(&self->scorer, err));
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
  px_csv_out_warn(&self->out, log);
  PX_TRY(px_check_unseen(self->scorer.worker->process.client, &model->manifest, &self->scorer.data,
                         "the data", log, err));
  px_group alone = px_group_single();
  px_metrics metrics;
  px_error text;
  PX_TRY(px_metrics_finish(&self->tally, &self->metrics, &alone, &metrics, err));
  px_metrics_describe(&metrics, &text);
  const uint64_t n_bad_weights = px_parser_bad_weights(self->scorer.parser);
  if (n_bad_weights)
    px_log_warn(log,
                "%" PRIu64 " weights are not numbers from 0 to 1e18, and count as 1 in the metrics",
                n_bad_weights);
  /* The batches follow the file, so they part the groups over which a model's own loss may be. */
  const px_schema *schema = &model->manifest.schema;
  if (metrics.rows && !(schema->signature.head.task == PX_OWN_LOSS && *schema->group))
    px_log_line(log, "against the labels: %s", text.text);
  return PX_OK;
}

static px_status predict(predictor *self, px_worker *worker, const px_settings *settings,
                         px_error *err) {
  self->out.verbatim = settings->verbatim;
  PX_TRY(px_scorer_open(&self->scorer, worker, settings->from, &settings->reading, err));
  px_model_config *model = &self->scorer.model.manifest.model;
  model->outputs = settings->output;
  if (model->outputs && model->kind != PX_MODEL_ONNX)
    return PX_FAIL(err, PX_INVALID, "--output is for an imported model, but %s holds a %s model",
                   settings->from, px_model_names[model->kind]);
  if (px_worker_leads(worker)) PX_TRY(px_scorer_read(&self->scorer, &settings->data, err));
  PX_TRY(px_scorer_load(&self->scorer, err));
  self->metrics = (px_metric_spec){&self->scorer.model.manifest.schema.signature.head,
                                   self->scorer.data.grouped, .top = (uint32_t)settings->top};
  if (px_worker_leads(worker)) PX_TRY(predict_all(self, err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_predict(px_worker *worker, px_options *options, px_error *err) {
  predictor self = {0};
  const px_status status =
      px_worker_finish(worker, predict(&self, worker, options->values, err), err);
  px_scorer_free(&self.scorer);
  px_metric_tally_free(&self.tally);
  px_carrier_free(&self.carrier);
  return status;
}
