/* The loops of a training run, and what happens between them: reports, evaluation, saving. The
 * steps themselves run in the actor set. */
#include "worker/train/train.h"

#include "actors/base/memory.h"
#include "worker/report/report.h"
#include "worker/report/unseen.h"
#include "worker/train/interrupt.h"
#include "worker/train/setup.h"

#include <inttypes.h>
#include <signal.h>

enum { EVAL_LOOP_STEPS = 32 };

/* For a rate in rows a second. */
typedef struct {
  double rows, seconds;
} pace;

typedef struct {
  px_training_job job;
  px_loop_record last_loop;
  pace overall, epoch;
  int64_t saved_at_ns;
  bool stopping, called_off, time_is_up; /* as the workers agreed at the last loop's end */
  bool keeps_best; /* training has ended, and an earlier checkpoint is the model */
  px_metric_tally tally;
  px_metrics metrics;
  px_manifest saved; /* of the checkpoint that the run ends with */
} trainer;

static void add_to_pace(pace *sum, double n_rows, int64_t loop_ns) {
  sum->rows += n_rows;
  sum->seconds += (double)loop_ns / 1e9;
}

static px_status evaluate(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_program *program = &job->evaluation;
  const px_head *head = &job->schema.signature.head;
  const uint64_t n_steps = px_order_steps(&program->order);
  for (uint64_t step = 0; step < n_steps; step += EVAL_LOOP_STEPS) {
    PX_TRY(
        px_program_run(program, job->worker, step, PX_MIN(n_steps - step, EVAL_LOOP_STEPS), err));
    PX_TRY(px_metrics_add(&self->tally, head, program->results.tensors, err));
    px_log_progress(job->log, "epoch %" PRIu64 "/%" PRIu64 ": evaluating, %" PRIu64 "%%",
                    self->last_loop.epoch, job->settings->epochs, 100 * step / n_steps);
  }
  self->last_loop.eval = &self->metrics;
  return px_metrics_finish(&self->tally, head, job->eval_data.grouped, job->group, &self->metrics,
                           err);
}

static px_status run_loop(trainer *self, uint64_t n_steps, px_error *err) {
  enum { LOSS, ROWS, WEIGHT, INTERRUPTED, CTRL_C, REPLACING, TIME_IS_UP, N_SUMS };
  px_training_job *job = &self->job;
  px_progress *progress = &job->progress;
  const double interval_s = job->settings->checkpoint_seconds;
  const uint64_t epoch_steps = px_order_steps(&job->training.order), first = job->position.step;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_program_run(&job->training, job->worker, first, n_steps, err));
  const px_results *results = &job->training.results;
  double sums[N_SUMS] = {[ROWS] = (double)px_rows(&results->tensors[PX_RESULT_WEIGHTS]),
                         [INTERRUPTED] = px_interrupted() != 0,
                         [CTRL_C] = px_interrupted() == SIGINT,
                         [REPLACING] = job->folder.replacing,
                         [TIME_IS_UP] =
                             interval_s > 0 &&
                             (double)(px_now_ns() - self->saved_at_ns) >= interval_s * 1e9};
  for (uint64_t i = 0; i < n_steps; i++)
    sums[LOSS] += ((const float *)results->tensors[PX_RESULT_LOSS].data)[i];
  for (int64_t i = 0; i < px_rows(&results->tensors[PX_RESULT_WEIGHTS]); i++)
    sums[WEIGHT] += ((const float *)results->tensors[PX_RESULT_WEIGHTS].data)[i];
  PX_TRY(px_group_sum(job->group, sums, N_SUMS, err));
  self->stopping = sums[INTERRUPTED] > 0;
  /* Ctrl-C is what one presses on noticing that --overwrite has the wrong folder. */
  self->called_off = sums[CTRL_C] > 0 && sums[REPLACING] > 0;
  self->time_is_up = sums[TIME_IS_UP] > 0;

  const int64_t loop_ns = px_now_ns() - start_ns;
  progress->train_seconds += (double)loop_ns / 1e9;
  if (first % epoch_steps == 0)
    progress->epoch_loss_sum = progress->epoch_weight = 0, self->epoch = (pace){0};
  progress->epoch_loss_sum += sums[LOSS];
  progress->epoch_weight += sums[WEIGHT];
  progress->rows_trained += (uint64_t)sums[ROWS];
  add_to_pace(&self->overall, sums[ROWS], loop_ns);
  add_to_pace(&self->epoch, sums[ROWS], loop_ns);
  PX_TRY(px_training_job_end_loop(job, n_steps, err));
  self->last_loop = (px_loop_record){
      first / epoch_steps + 1,
      job->position.step,
      progress->rows_trained,
      .train_seconds = progress->train_seconds,
      .loss = px_reported_loss(&job->schema.signature.head, sums[LOSS] / sums[WEIGHT]),
      .rows_per_second = sums[ROWS] * 1e9 / (double)loop_ns};
  for (uint32_t i = 0; i < job->params.n_tables; i++)
    self->last_loop.table_rows += job->params.n_rows[i];
  return PX_OK;
}

static void show_progress(trainer *self) {
  const px_training_job *job = &self->job;
  const px_loop_record *loop = &self->last_loop;
  const double total = (double)job->data.n_rows * (double)job->settings->epochs,
               done = (double)loop->rows_trained, rate = self->overall.rows / self->overall.seconds;
  const uint64_t left = (uint64_t)((total - done) / rate + 0.5);
  px_log_progress(job->log,
                  "epoch %" PRIu64 "/%" PRIu64 ", %.0f%%: loss %.5g, %.0f rows/s, %" PRIu64
                  ":%02" PRIu64 ":%02" PRIu64 " left",
                  loop->epoch, job->settings->epochs, 100 * done / total, loop->loss, rate,
                  left / 3600, left / 60 % 60, left % 60);
}

static void show_results(trainer *self, bool ends_epoch) {
  const px_training_job *job = &self->job;
  px_error place = {PX_OK, ""}, eval = place;
  if (!ends_epoch) px_error_append(&place, ", step %" PRIu64, job->position.step);
  if (self->last_loop.eval) {
    px_metrics_describe(self->last_loop.eval, &eval);
    px_error_prefix(&eval, "; eval: ");
  }
  px_log_line(job->log, "epoch %" PRIu64 "/%" PRIu64 "%s: loss %.5g, %.0f rows/s%s",
              self->last_loop.epoch, job->settings->epochs, place.text,
              px_reported_loss(&job->schema.signature.head,
                               job->progress.epoch_loss_sum / job->progress.epoch_weight),
              self->epoch.rows / self->epoch.seconds, eval.text);
}

/* Returns whether the last evaluation was the best so far. */
static bool note_if_best(trainer *self) {
  px_best *best = &self->job.progress.best;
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
  px_restore best = {0};
  const px_status status = px_restore_open_step(
      &best, job->group, job->folder.path.text, job->progress.best.steps,
      "warning: the best model is lost, so the last one is kept", job->log, err);
  self->keeps_best = best.found;
  px_restore_free(&best);
  return status;
}

/* A loop, and all that happens at its end. */
static px_status advance(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_progress *progress = &job->progress;
  const px_settings *settings = job->settings;
  const uint64_t first = job->position.step, epoch_steps = px_order_steps(&job->training.order);
  PX_TRY(run_loop(self,
                  PX_MIN(settings->loop_steps - first % settings->loop_steps,
                         epoch_steps - first % epoch_steps),
                  err));
  const bool ends_epoch = job->position.step % epoch_steps == 0;
  if (job->evaluation.set &&
      (ends_epoch || passed_multiple(settings->eval_every, first, job->position.step)))
    PX_TRY(evaluate(self, err));
  if (ends_epoch || self->last_loop.eval)
    show_results(self, ends_epoch);
  else
    show_progress(self);
  if (px_worker_leads(job->worker))
    PX_TRY(px_run_folder_record_loop(&job->folder, &self->last_loop, err));
  const bool best = settings->patience && self->last_loop.eval && note_if_best(self);
  if (settings->patience && progress->best.n_worse >= settings->patience) progress->finished = true;
  if (progress->finished && progress->best.n_worse) PX_TRY(check_best(self, err));
  if (self->keeps_best || (self->called_off && !progress->finished)) return PX_OK;
  const bool due =
      self->time_is_up || passed_multiple(settings->checkpoint_steps, first, job->position.step);
  if (!due && !best && !self->stopping && !progress->finished) return PX_OK;
  PX_TRY(px_training_job_save(job, best || progress->finished, err));
  self->saved_at_ns = px_now_ns();
  return PX_OK;
}

/* For the first worker: the report, the summary and the closing lines. Early stopping first makes
 * the best checkpoint the run's last. The summary comes last, so a run that has one has everything.
 */
static px_status conclude(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  const px_best *best = &job->progress.best;
  const px_metrics *eval = self->keeps_best ? &best->eval : self->last_loop.eval;
  const char *run = job->folder.path.text;
  px_manifest *saved = &self->saved;
  if (self->keeps_best) {
    px_log_line(job->log,
                "no lower held-out loss by step %" PRIu64 "; keeping the model of step %" PRIu64,
                job->position.step, best->steps);
    PX_TRY(px_checkpoints_finish_at(run, best->steps, saved, job->progress.planned_steps, err));
  } else {
    px_path folder;
    PX_TRY(px_checkpoints_path(run, job->position.step, "", &folder, err));
    PX_TRY(px_manifest_read(saved, folder.text, err));
  }

  const px_loop_record totals = {.steps = saved->steps,
                                 .rows_trained = saved->progress.rows_trained,
                                 .table_rows = px_manifest_id_rows(saved),
                                 .train_seconds = saved->progress.train_seconds,
                                 .eval = eval};
  const uint64_t n_skipped =
      job->data.selection.n_bad +
      (job->eval_data.selection.takes_held ? 0 : job->eval_data.selection.n_bad);
  PX_TRY(px_check_unseen(job->worker->process.client, saved, &job->eval_data, "the held-out rows",
                         job->log, err));
  PX_TRY(px_report_write(run, saved, eval, &job->time_split, job->log->warnings, err));
  PX_TRY(px_run_folder_summarise(&job->folder, &totals, saved->digest, n_skipped, err));
  printf("trained on %" PRIu64 " rows in %.2f s (%.0f rows/s)\n", totals.rows_trained,
         totals.train_seconds, (double)totals.rows_trained / totals.train_seconds);
  px_error text;
  if (eval) px_metrics_describe(eval, &text), printf("eval: %s\n", text.text);
  printf("saved in %s: %" PRIu64 " id rows, digest %s\n", run, totals.table_rows, saved->digest);
  fflush(stdout);
  return PX_OK;
}

static px_status train(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  PX_TRY(px_training_job_prepare(job, err));
  if (job->progress.finished) { /* it was resumed from its end, and lacks at most its summary */
    self->last_loop.epoch = PX_CEIL_DIV(job->position.step, px_order_steps(&job->training.order));
    if (job->evaluation.set) PX_TRY(evaluate(self, err));
    return px_worker_leads(job->worker) ? conclude(self, err) : PX_OK;
  }
  px_interrupt_widen();
  self->saved_at_ns = px_now_ns();
  while (!job->progress.finished && !self->stopping) PX_TRY(advance(self, err));
  PX_TRY(px_timeline_show_split(job->worker, &job->time_split, err));
  if (!job->progress.finished && self->called_off)
    px_log_line(
        job->log,
        "stopped without saving, so the run in %s is kept; to replace it, start this job again",
        job->folder.path.text);
  else if (!job->progress.finished)
    px_log_line(job->log,
                "stopped at step %" PRIu64 " of %" PRIu64
                "; to resume: paramux-worker train %s/job.yaml --resume",
                job->position.step, job->progress.planned_steps, job->folder.path.text);
  else if (px_worker_leads(job->worker))
    PX_TRY(conclude(self, err));
  return px_timeline_write(&job->timeline, job->worker, err);
}

px_status px_train(px_worker *worker, px_options *options, px_error *err) {
  trainer self = {.job = px_training_job_new(worker, options)};
  px_status status = px_worker_finish(worker, train(&self, err), err);
  if (status == PX_OK && !self.job.progress.finished) status = PX_STOPPED;
  px_training_job_close(&self.job, status);
  px_manifest_free(&self.saved);
  px_ranking_free(&self.tally.ranking);
  return status;
}
