/* The loops of a training run, and what happens between them: reports, evaluation, saving. The
 * steps themselves run in the actor set. */
#include "worker/train/train.h"

#include "actors/base/memory.h"
#include "worker/train/interrupt.h"
#include "worker/train/job.h"
#include "worker/train/resume.h"
#include "worker/train/summary.h"

#include <inttypes.h>

enum { EVAL_LOOP_STEPS = 32 };

/* The loops that this process has run. */
typedef struct {
  double rows, seconds;
} pace;

typedef struct {
  px_training_job job;
  px_progress progress;
  pace overall, epoch;
  int64_t saved_at_ns;
  bool stopping, time_is_up; /* as the workers agreed at the last loop's end */
  bool keeps_best;           /* training has ended, and an earlier checkpoint is the model */
  px_metric_tally tally;
  px_metrics metrics;
} trainer;

static void add_to_pace(pace *sum, double n_rows, int64_t loop_ns) {
  sum->rows += n_rows;
  sum->seconds += (double)loop_ns / 1e9;
}

static void note_progress(trainer *self) {
  const px_manifest *manifest = &self->job.manifest;
  self->progress = (px_progress){
      PX_CEIL_DIV(manifest->steps, px_order_steps(&self->job.training.order)), manifest->steps,
      manifest->rows_trained, .train_seconds = manifest->train_seconds};
  for (uint32_t i = 0; i < manifest->n_tables; i++)
    self->progress.table_rows += self->job.training.table_rows[i];
}

static px_status evaluate(trainer *self, px_error *err) {
  px_worker *worker = self->job.worker;
  px_program *pass = &self->job.evaluation;
  const px_schema *schema = &self->job.manifest.schema;
  const uint64_t n_steps = px_order_steps(&pass->order);
  for (uint64_t step = 0; step < n_steps; step += EVAL_LOOP_STEPS) {
    PX_TRY(px_program_run(pass, worker, step, PX_MIN(n_steps - step, EVAL_LOOP_STEPS), err));
    PX_TRY(px_metrics_add(&self->tally, schema, pass->results.tensors, err));
    px_log_progress(px_worker_log(worker),
                    "epoch %" PRIu64 "/%" PRIu64 ": evaluating, %" PRIu64 "%%",
                    self->progress.epoch, worker->settings.epochs, 100 * step / n_steps);
  }
  self->progress.eval = &self->metrics;
  return px_metrics_finish(&self->tally, schema, self->job.eval_data.grouped,
                           px_worker_group(worker), &self->metrics, err);
}

static px_status run_loop(trainer *self, uint64_t n_steps, px_error *err) {
  enum { LOSS, ROWS, WEIGHT, INTERRUPTED, TIME_IS_UP, N_SUMS };
  px_training_job *job = &self->job;
  px_manifest *manifest = &job->manifest;
  const double interval_s = job->worker->settings.checkpoint_seconds;
  const uint64_t epoch_steps = px_order_steps(&job->training.order), first = job->position.step;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_program_run(&job->training, job->worker, first, n_steps, err));
  const px_results *results = &job->training.results;
  double sums[N_SUMS] = {[ROWS] = (double)px_rows(&results->tensors[PX_RESULT_WEIGHTS]),
                         [INTERRUPTED] = px_interrupted(),
                         [TIME_IS_UP] =
                             interval_s > 0 &&
                             (double)(px_now_ns() - self->saved_at_ns) >= interval_s * 1e9};
  for (uint64_t i = 0; i < n_steps; i++)
    sums[LOSS] += ((const float *)results->tensors[PX_RESULT_LOSS].data)[i];
  for (int64_t i = 0; i < px_rows(&results->tensors[PX_RESULT_WEIGHTS]); i++)
    sums[WEIGHT] += ((const float *)results->tensors[PX_RESULT_WEIGHTS].data)[i];
  PX_TRY(px_group_sum(px_worker_group(job->worker), sums, N_SUMS, err));
  self->stopping = sums[INTERRUPTED] > 0;
  self->time_is_up = sums[TIME_IS_UP] > 0;

  const int64_t loop_ns = px_now_ns() - start_ns;
  job->train_ns += loop_ns;
  if (first % epoch_steps == 0)
    manifest->epoch_loss_sum = manifest->epoch_weight = 0, self->epoch = (pace){0};
  manifest->epoch_loss_sum += sums[LOSS];
  manifest->epoch_weight += sums[WEIGHT];
  manifest->rows_trained += (uint64_t)sums[ROWS];
  add_to_pace(&self->overall, sums[ROWS], loop_ns);
  add_to_pace(&self->epoch, sums[ROWS], loop_ns);
  PX_TRY(px_training_job_end_loop(job, n_steps, err));
  note_progress(self);
  self->progress.loss = px_reported_loss(&manifest->schema, sums[LOSS] / sums[WEIGHT]);
  self->progress.rows_per_second = sums[ROWS] * 1e9 / (double)loop_ns;
  return PX_OK;
}

static void show_progress(trainer *self) {
  px_worker *worker = self->job.worker;
  const px_progress *progress = &self->progress;
  const double total = (double)self->job.data.n_rows * (double)worker->settings.epochs,
               done = (double)progress->rows_trained,
               rate = self->overall.rows / self->overall.seconds;
  const uint64_t left = (uint64_t)((total - done) / rate + 0.5);
  px_log_progress(px_worker_log(worker),
                  "epoch %" PRIu64 "/%" PRIu64 ", %.0f%%: loss %.5g, %.0f rows/s, %" PRIu64
                  ":%02" PRIu64 ":%02" PRIu64 " left",
                  progress->epoch, worker->settings.epochs, 100 * done / total, progress->loss,
                  rate, left / 3600, left / 60 % 60, left % 60);
}

static void show_results(trainer *self, bool ends_epoch) {
  px_worker *worker = self->job.worker;
  const px_manifest *manifest = &self->job.manifest;
  px_error place = {PX_OK, ""}, eval = place;
  if (!ends_epoch) px_error_append(&place, ", step %" PRIu64, manifest->steps);
  if (self->progress.eval) {
    px_metrics_describe(self->progress.eval, &eval);
    px_error_prefix(&eval, "; eval: ");
  }
  px_log_line(
      px_worker_log(worker), "epoch %" PRIu64 "/%" PRIu64 "%s: loss %.5g, %.0f rows/s%s",
      self->progress.epoch, worker->settings.epochs, place.text,
      px_reported_loss(&manifest->schema, manifest->epoch_loss_sum / manifest->epoch_weight),
      self->epoch.rows / self->epoch.seconds, eval.text);
}

static px_status save(trainer *self, bool full, px_error *err) {
  px_training_job *job = &self->job;
  px_worker *worker = job->worker;
  const px_manifest *manifest = &job->manifest;
  const int64_t start_ns = px_now_ns();
  const px_save_target target = {job->folder.work.text, worker->settings.keep,
                                 worker->process.client, px_worker_group(worker), full};
  PX_TRY(px_used_rows_record(job, err));
  PX_TRY(px_checkpoint_save(&job->manifest, &job->history, target, err));
  PX_TRY(px_run_folder_note_checkpoint(&job->folder, err));
  self->saved_at_ns = px_now_ns();
  if (!manifest->finished)
    px_log_line(px_worker_log(worker), "checkpoint at step %" PRIu64 ": %s, %.1f MB in %.2f s",
                manifest->steps, manifest->base.steps ? "changes" : "full",
                (double)px_manifest_bytes(manifest) / 1e6,
                (double)(self->saved_at_ns - start_ns) / 1e9);
  return PX_OK;
}

/* Returns whether the last evaluation was the best so far. */
static bool judge(trainer *self) {
  px_best *best = &self->job.manifest.best;
  const bool better = !best->steps || self->metrics.loss < best->eval.loss;
  if (better)
    *best = (px_best){self->job.position.step, 0, self->metrics};
  else
    best->n_worse++;
  return better;
}

static bool passed_multiple(uint64_t every, uint64_t from, uint64_t to) {
  return every && to / every > from / every;
}

/* The later checkpoints are about to go in favour of the best one. If that is damaged, the model in
 * the servers is the best that is left, and is saved as the last of any job is. */
static px_status check_best(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_restore best = {.group = px_worker_group(job->worker)};
  const px_status status = px_restore_open_step(
      &best, job->folder.path.text, job->manifest.best.steps,
      "warning: the best model is lost, so the last one is kept", px_worker_log(job->worker), err);
  self->keeps_best = best.found;
  px_restore_free(&best);
  return status;
}

/* A loop, and all that happens at its end. */
static px_status advance(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_manifest *manifest = &job->manifest;
  const px_settings *settings = &job->worker->settings;
  const uint64_t first = job->position.step, epoch_steps = px_order_steps(&job->training.order);
  PX_TRY(run_loop(self,
                  PX_MIN(settings->loop_steps - first % settings->loop_steps,
                         epoch_steps - first % epoch_steps),
                  err));
  const bool ends_epoch = manifest->steps % epoch_steps == 0;
  if (job->evaluation.set &&
      (ends_epoch || passed_multiple(settings->eval_every, first, manifest->steps)))
    PX_TRY(evaluate(self, err));
  if (ends_epoch || self->progress.eval)
    show_results(self, ends_epoch);
  else
    show_progress(self);
  if (px_worker_leads(job->worker))
    PX_TRY(px_run_folder_record_loop(&job->folder, &self->progress, err));
  const bool best = settings->patience && self->progress.eval && judge(self);
  if (settings->patience && manifest->best.n_worse >= settings->patience) manifest->finished = true;
  if (manifest->finished && manifest->best.n_worse) PX_TRY(check_best(self, err));
  if (self->keeps_best) return PX_OK;
  const bool due =
      self->time_is_up || passed_multiple(settings->checkpoint_steps, first, manifest->steps);
  return due || best || self->stopping || manifest->finished
             ? save(self, best || manifest->finished, err)
             : PX_OK;
}

static px_status keep_best(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  const px_best *best = &job->manifest.best;
  px_log_line(&job->worker->log,
              "no lower held-out loss by step %" PRIu64 "; keeping the model of step %" PRIu64,
              job->position.step, best->steps);
  px_manifest saved = {0};
  px_status status = px_checkpoints_finish_at(job->folder.path.text, best->steps, &saved,
                                              job->manifest.planned_steps, err);
  if (status == PX_OK) status = px_summary_write(job, &saved, &best->eval, err);
  px_manifest_free(&saved);
  return status;
}

/* A job that is resumed from its end lacks at most its summary. */
static px_status conclude(trainer *self, px_error *err) {
  note_progress(self);
  if (self->job.evaluation.set) PX_TRY(evaluate(self, err));
  return px_worker_leads(self->job.worker)
             ? px_summary_write(&self->job, &self->job.start.manifest, self->progress.eval, err)
             : PX_OK;
}

static px_status train(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  const px_manifest *manifest = &job->manifest;
  PX_TRY(px_training_job_prepare(job, err));
  if (manifest->finished) return conclude(self, err);
  px_interrupt_widen();
  self->saved_at_ns = px_now_ns();
  while (!manifest->finished && !self->stopping) PX_TRY(advance(self, err));
  PX_TRY(px_timeline_show_split(job->worker, &job->training.time_split, err));
  if (!manifest->finished)
    px_log_line(px_worker_log(job->worker),
                "stopped at step %" PRIu64 " of %" PRIu64
                "; to go on: paramux-worker train %s/job.yaml --resume",
                manifest->steps, manifest->planned_steps, job->folder.path.text);
  else if (px_worker_leads(job->worker))
    PX_TRY(self->keeps_best ? keep_best(self, err)
                            : px_summary_write(job, manifest, self->progress.eval, err));
  return px_timeline_write(&job->timeline, job->worker, err);
}

px_status px_train(px_worker *worker) {
  trainer self = {.job = {.worker = worker}};
  px_error err = {PX_OK, ""};
  px_status status = px_worker_finish(worker, train(&self, &err), &err);
  if (status == PX_OK && !self.job.manifest.finished) status = PX_STOPPED;
  px_run_folder_note_end(&self.job.folder, status);
  px_training_job_free(&self.job);
  px_ranking_free(&self.tally.ranking);
  return status;
}
