/* The summary comes last, so a run that has one has everything. */
#include "worker/train/conclude.h"

#include "worker/eval/metric_text.h"
#include "worker/report/unseen.h"

#include <inttypes.h>
#include <math.h>

px_status px_conclusion_find_best(px_conclusion *self, px_training_job *job, px_error *err) {
  return px_restore_open_step(
      &self->best, job->group, job->folder.path.text, job->progress.best.steps,
      "warning: the best model is lost, so the last one is kept", job->log, err);
}

static px_status measure(px_conclusion *self, px_training_job *job, px_error *err) {
  if (self->best.found)
    PX_TRY(px_restore_rewind(&self->best, job->worker->process.client, job->params.tables,
                             job->params.n_tables, err));
  if (job->evaluation.set && (self->best.found || !self->evaluated))
    PX_TRY(px_training_job_evaluate(job, &job->evaluation, &self->eval, err));
  if (job->validation.set)
    PX_TRY(px_training_job_evaluate(job, &job->validation, &self->validation, err));
  if (px_worker_leads(job->worker))
    PX_TRY(px_review_run(
        &self->review, job->worker, px_training_job_scoring(job), px_training_job_metrics(job),
        job->evaluation.set ? &job->eval_data : &job->validation_data, job->settings->slice, err));
  return px_group_done(job->group, err);
}

/* A loss on held-out rows wavers, the more so the fewer they are. So does one in training, since
 * its model is on the move. */
static void warn_if_worse(const px_training_job *job, const px_metrics *held) {
  const px_progress *progress = &job->progress;
  const px_lowest lowest = progress->lowest;
  const double loss = held ? held->loss : px_training_job_epoch_loss(job),
               chance = held ? 1 / sqrt((double)held->rows) : 0,
               noticeable = (held ? 0.01 + chance / 3 : 0.1) *
                            fmax(fabs(lowest.loss), held ? held->baseline_loss / 10 : 0.01);
  const char *kind = job->evaluation.set ? "held-out" : held ? "validation" : "training";
  if (lowest.known && loss > lowest.loss + noticeable)
    px_log_warn(
        job->log,
        "the model ends worse than it was: its %s loss is %.5g, and was %.5g at step %" PRIu64
        "\n  %s",
        kind, loss, lowest.loss, lowest.steps,
        !lowest.steps ? "The model of --init-from is better on these rows."
        : !held       ? "Lower --lr."
        : progress->finds_length
            ? "If the held-out rows are of another time or kind, --patience stops by them."
            : "Give fewer --epochs, or leave them out for the job to find its length.");
  else if (held && loss > (1.01 + chance) * held->baseline_loss && held->baseline_loss > 0)
    px_log_warn(job->log, "the model is worse than %s: its %s loss is %.5g against %.5g",
                held->task == PX_RETRIEVAL ? "the items' popularity alone" : "a constant", kind,
                loss, held->baseline_loss);
}

/* Early stopping first makes the best checkpoint the run's last. */
static px_status take_model(px_conclusion *self, const px_training_job *job, px_error *err) {
  const char *run = job->folder.path.text;
  const uint64_t best = job->progress.best.steps;
  if (!self->best.found) {
    px_path folder;
    PX_TRY(px_checkpoints_path(run, job->position.step, "", &folder, err));
    return px_manifest_read(&self->saved, folder.text, err);
  }
  px_log_line(job->log, "no lower %s loss by step %" PRIu64 "; keeping the model of step %" PRIu64,
              job->settings->patience ? "held-out" : "validation", job->position.step, best);
  return px_checkpoints_finish_at(run, best, &self->saved, job->progress.planned_steps, err);
}

/* A job that was not asked for early stopping or for more checkpoints ends with its model alone,
 * unless the one before was due anyway. */
static px_status drop_former_best(const px_training_job *job, uint64_t kept, px_error *err) {
  const char *run = job->folder.path.text;
  uint64_t steps = 0;
  PX_TRY(px_checkpoints_newest(run, kept, &steps, err));
  if (!steps || !job->progress.finds_length || job->settings->patience || job->settings->keep > 2 ||
      job->settings->checkpoint_steps)
    return PX_OK;
  px_path folder;
  px_manifest former = {0};
  PX_TRY(px_checkpoints_path(run, steps, "", &folder, err));
  const bool was_best =
      px_manifest_read(&former, folder.text, err) == PX_OK && former.progress.best.steps == steps;
  px_manifest_free(&former);
  return was_best ? px_checkpoints_prune(run, 1, kept, err) : PX_OK;
}

static void print_metrics(const char *name, const px_metrics *metrics) {
  px_error text;
  if (metrics) px_metrics_describe(metrics, &text), printf("%s: %s\n", name, text.text);
}

px_status px_conclude(px_conclusion *self, px_training_job *job, px_error *err) {
  PX_TRY(measure(self, job, err));
  if (!px_worker_leads(job->worker)) return PX_OK;
  PX_TRY(take_model(self, job, err));
  const px_manifest *saved = &self->saved;
  PX_TRY(drop_former_best(job, saved->steps, err));
  const px_report report = {saved,
                            job->evaluation.set ? &self->eval : NULL,
                            job->validation.set ? &self->validation : NULL,
                            &self->review,
                            &job->time_split,
                            job->log->warnings};
  const uint64_t n_skipped =
      job->data.selection.n_bad + job->progress.stream.n_skipped +
      (job->eval_data.selection.takes_held ? 0 : job->eval_data.selection.n_bad);
  warn_if_worse(job, report.eval ? report.eval : report.validation);
  PX_TRY(px_check_unseen(job->worker->process.client, saved, &job->eval_data, "the held-out rows",
                         job->log, err));
  PX_TRY(px_report_write(job->folder.path.text, &report, err));
  PX_TRY(px_run_folder_summarise(&job->folder, &report, n_skipped, err));
  const px_progress *progress = &saved->progress;
  printf("trained on %" PRIu64 " rows in %.2f s (%.0f rows/s)\n", progress->rows_trained,
         progress->train_seconds, (double)progress->rows_trained / progress->train_seconds);
  if (job->stream) printf("progressive: loss %.6g\n", px_training_job_epoch_loss(job));
  print_metrics(report.eval ? "eval" : "validation", report.eval ? report.eval : report.validation);
  printf("saved in %s: %" PRIu64 " id rows, digest %s\n", job->folder.path.text,
         px_manifest_id_rows(saved), saved->digest);
  fflush(stdout);
  return PX_OK;
}

void px_conclusion_free(px_conclusion *self) {
  px_review_free(&self->review);
  px_restore_free(&self->best);
  px_manifest_free(&self->saved);
}
