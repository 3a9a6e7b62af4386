/* The loops of a training run, and what happens between them: reports, evaluation, saving. The
 * steps themselves run in the actor set. */
#include "actors/base/memory.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/train/commands.h"
#include "worker/train/job.h"

#include <inttypes.h>

enum { EVAL_LOOP_STEPS = 32 };

typedef struct {
  px_training_job job;
  px_progress progress;
  double epoch_loss_sum, loop_seconds;
  px_metric_tally tally;
  px_metrics metrics;
} trainer;

static px_status evaluate(trainer *self, px_error *err) {
  px_worker *worker = self->job.worker;
  px_pass *pass = &self->job.evaluation;
  const px_schema *schema = &self->job.manifest.schema;
  const uint64_t n_steps = px_order_steps(&pass->order);
  for (uint64_t step = 0; step < n_steps; step += EVAL_LOOP_STEPS) {
    PX_TRY(px_pass_run(pass, worker, step, PX_MIN(n_steps - step, EVAL_LOOP_STEPS), err));
    PX_TRY(px_metrics_add(&self->tally, schema, &pass->results.tensors[PX_RESULT_SCORES],
                          &pass->results.tensors[PX_RESULT_LABELS], err));
    px_log_progress(px_worker_log(worker),
                    "epoch %" PRIu64 "/%" PRIu64 ": evaluating, %" PRIu64 "%%",
                    self->progress.epoch, worker->settings.epochs, 100 * step / n_steps);
  }
  self->progress.eval = &self->metrics;
  return px_metrics_finish(&self->tally, schema, px_worker_group(worker), &self->metrics, err);
}

static px_status run_loop(trainer *self, uint64_t n_steps, px_error *err) {
  px_training_job *job = &self->job;
  px_progress *progress = &self->progress;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_pass_run(&job->training, job->worker, progress->steps, n_steps, err));
  const px_results *results = &job->training.results;
  double sums[2] = {0, (double)px_rows(&results->tensors[PX_RESULT_LABELS])};
  for (uint64_t i = 0; i < n_steps; i++)
    sums[0] += ((const float *)results->tensors[PX_RESULT_LOSS].data)[i];
  PX_TRY(px_group_sum(px_worker_group(job->worker), sums, 2, err));
  const int64_t loop_ns = px_now_ns() - start_ns;
  job->train_ns += loop_ns;
  self->loop_seconds += (double)loop_ns / 1e9;
  self->epoch_loss_sum += sums[0];
  *progress = (px_progress){progress->epoch,
                            progress->steps + n_steps,
                            progress->rows_trained + (uint64_t)sums[1],
                            (double)job->train_ns / 1e9,
                            px_reported_loss(&job->manifest.schema, sums[0] / sums[1]),
                            sums[1] * 1e9 / (double)loop_ns,
                            NULL};
  return PX_OK;
}

static void show_progress(trainer *self) {
  px_worker *worker = self->job.worker;
  const px_progress *progress = &self->progress;
  const double total = (double)self->job.data.n_rows * (double)worker->settings.epochs,
               done = (double)progress->rows_trained;
  const uint64_t left = (uint64_t)((total - done) * self->loop_seconds / done + 0.5);
  px_log_progress(px_worker_log(worker),
                  "epoch %" PRIu64 "/%" PRIu64 ", %.0f%%: loss %.5g, %.0f rows/s, %" PRIu64
                  ":%02" PRIu64 ":%02" PRIu64 " left",
                  progress->epoch, worker->settings.epochs, 100 * done / total, progress->loss,
                  done / self->loop_seconds, left / 3600, left / 60 % 60, left % 60);
}

static void show_epoch(trainer *self, double seconds) {
  px_worker *worker = self->job.worker;
  const double n_rows = (double)self->job.data.n_rows;
  px_error eval = {PX_OK, ""};
  if (self->progress.eval)
    px_metrics_describe(self->progress.eval, &eval), px_error_prefix(&eval, "; eval: ");
  px_log_line(px_worker_log(worker), "epoch %" PRIu64 "/%" PRIu64 ": loss %.5g, %.0f rows/s%s",
              self->progress.epoch, worker->settings.epochs,
              px_reported_loss(&self->job.manifest.schema, self->epoch_loss_sum / n_rows),
              n_rows / seconds, eval.text);
}

static px_status run_epoch(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_progress *progress = &self->progress;
  const uint64_t loop_steps = job->worker->settings.loop_steps,
                 end = ++progress->epoch * px_order_steps(&job->training.order);
  const double seconds_before = self->loop_seconds;
  self->epoch_loss_sum = 0;
  while (progress->steps < end) {
    PX_TRY(run_loop(self, PX_MIN(loop_steps - progress->steps % loop_steps, end - progress->steps),
                    err));
    if (progress->steps < end)
      show_progress(self);
    else if (job->evaluation.set)
      PX_TRY(evaluate(self, err));
    if (px_worker_leads(job->worker))
      PX_TRY(px_run_folder_record_loop(&job->folder, progress, err));
  }
  show_epoch(self, self->loop_seconds - seconds_before);
  return PX_OK;
}

static px_status save(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_manifest *manifest = &job->manifest;
  const px_progress *progress = &self->progress;
  px_group *group = px_worker_group(job->worker);
  if (!px_worker_leads(job->worker)) return px_group_follow(group, err);
  manifest->steps = progress->steps;
  manifest->rows_trained = progress->rows_trained;
  PX_TRY(
      px_checkpoint_save(manifest, job->folder.path.text, job->worker->process.client, group, err));
  uint64_t table_rows = 0;
  for (uint32_t i = PX_DENSE_TABLE + 1; i < manifest->n_tables; i++)
    table_rows += manifest->tables[i].rows;
  PX_TRY(px_run_folder_summarise(&job->folder, progress, table_rows, manifest->digest, err));
  printf("trained on %" PRIu64 " rows in %.2f s (%.0f rows/s)\n", progress->rows_trained,
         progress->train_seconds, (double)progress->rows_trained / progress->train_seconds);
  px_error eval;
  if (progress->eval) px_metrics_describe(progress->eval, &eval), printf("eval: %s\n", eval.text);
  printf("saved in %s: %" PRIu64 " id rows, digest %s\n", job->folder.path.text, table_rows,
         manifest->digest);
  fflush(stdout);
  return px_group_lead(group, true, err);
}

static px_status train(trainer *self, px_error *err) {
  PX_TRY(px_training_job_prepare(&self->job, err));
  while (self->progress.epoch < self->job.worker->settings.epochs) PX_TRY(run_epoch(self, err));
  PX_TRY(px_timeline_show_split(self->job.worker, &self->job.training.time_split, err));
  PX_TRY(save(self, err));
  return px_timeline_write(&self->job.timeline, self->job.worker, err);
}

px_status px_train(px_worker *worker) {
  trainer self = {.job = {.worker = worker}};
  px_error err = {PX_OK, ""};
  const px_status status = px_worker_finish(worker, train(&self, &err), &err);
  px_training_job_free(&self.job);
  px_auc_free(&self.tally.auc);
  return status;
}
