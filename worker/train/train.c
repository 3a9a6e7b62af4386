/* The loops of a training run, and what happens between them: reports, evaluation, saving. The
 * steps themselves run in the actor set. */
#include "worker/train/train.h"

#include "actors/base/memory.h"
#include "worker/eval/metric_text.h"
#include "worker/train/conclude.h"
#include "worker/train/interrupt.h"
#include "worker/train/length.h"
#include "worker/train/live_metrics.h"
#include "worker/train/setup.h"
#include "worker/train/streaming.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>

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
  px_streaming streaming;
  int64_t shown_at_ms; /* a stream's metrics, in the log */
  px_conclusion end;
  px_live_metrics *live;
} trainer;

static void add_to_pace(pace *sum, double n_rows, int64_t loop_ns) {
  sum->rows += n_rows;
  sum->seconds += (double)loop_ns / 1e9;
}

enum { LOSS, ROWS, WEIGHT, INTERRUPTED, CTRL_C, REPLACING, TIME_IS_UP, N_SUMS };

/* Adds up a loop's sums over the workers, and agrees on whether to stop or to save. */
static px_status meet(trainer *self, double sums[N_SUMS], px_error *err) {
  const px_training_job *job = &self->job;
  const double interval_s = job->settings->checkpoint_seconds;
  sums[INTERRUPTED] = px_interrupted() != 0;
  sums[CTRL_C] = px_interrupted() == SIGINT;
  sums[REPLACING] = job->folder.replacing;
  sums[TIME_IS_UP] =
      interval_s > 0 && (double)(px_now_ns() - self->saved_at_ns) >= interval_s * 1e9;
  PX_TRY(px_group_sum(job->group, sums, N_SUMS, err));
  self->stopping = sums[INTERRUPTED] > 0;
  /* Ctrl-C is what one presses on noticing that --overwrite has the wrong folder. */
  self->called_off = sums[CTRL_C] > 0 && sums[REPLACING] > 0;
  self->time_is_up = sums[TIME_IS_UP] > 0;
  return PX_OK;
}

static px_status run_loop(trainer *self, uint64_t n_steps, px_error *err) {
  px_training_job *job = &self->job;
  px_progress *progress = &job->progress;
  const uint64_t epoch_steps = px_order_steps(&job->training.order), first = job->position.step;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_program_run(&job->training, job->worker, first, n_steps, err));
  const px_results *results = &job->training.results;
  double sums[N_SUMS] = {[ROWS] = (double)px_rows(&results->tensors[PX_RESULT_WEIGHTS])};
  for (uint64_t i = 0; i < n_steps; i++)
    sums[LOSS] += ((const float *)results->tensors[PX_RESULT_LOSS].data)[i];
  for (int64_t i = 0; i < px_rows(&results->tensors[PX_RESULT_WEIGHTS]); i++)
    sums[WEIGHT] += ((const float *)results->tensors[PX_RESULT_WEIGHTS].data)[i];
  PX_TRY(meet(self, sums, err));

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

static void name_epoch(const trainer *self, px_error *text) {
  px_error_set(text, PX_OK, "epoch %" PRIu64, self->last_loop.epoch);
  if (!self->job.progress.finds_length)
    px_error_append(text, "/%" PRIu64, self->job.settings->epochs);
}

/* A job that finds its length knows only how far its epoch has come. */
static void show_progress(trainer *self) {
  const px_training_job *job = &self->job;
  const px_loop_record *loop = &self->last_loop;
  const bool is_open = job->progress.finds_length;
  const double n_rows = (double)job->data.n_rows,
               total = n_rows * (is_open ? 1 : (double)job->settings->epochs),
               done =
                   is_open ? fmod((double)loop->rows_trained, n_rows) : (double)loop->rows_trained,
               rate = self->overall.rows / self->overall.seconds;
  const uint64_t left = (uint64_t)((total - done) / rate + 0.5);
  px_error epoch;
  name_epoch(self, &epoch);
  px_log_progress(job->log,
                  "%s, %.0f%%: loss %.5g, %.0f rows/s, %" PRIu64 ":%02" PRIu64 ":%02" PRIu64
                  " left%s",
                  epoch.text, 100 * done / total, loop->loss, rate, left / 3600, left / 60 % 60,
                  left % 60, is_open ? " of it" : "");
}

static void show_results(trainer *self, bool ends_epoch) {
  const px_training_job *job = &self->job;
  const px_loop_record *loop = &self->last_loop;
  px_error place, eval = {PX_OK, ""};
  name_epoch(self, &place);
  if (!ends_epoch) px_error_append(&place, ", step %" PRIu64, job->position.step);
  if (loop->eval) px_metrics_describe(loop->eval, &eval), px_error_prefix(&eval, "; eval: ");
  if (loop->validation) px_error_prefix(&eval, "; validation loss %.5g", loop->validation->loss);
  px_log_line(job->log, "%s: loss %.5g, %.0f rows/s%s", place.text, px_training_job_epoch_loss(job),
              self->epoch.rows / self->epoch.seconds, eval.text);
}

static void note_loss(px_training_job *job, double loss) {
  px_lowest *lowest = &job->progress.lowest;
  if (!lowest->known || loss < lowest->loss) *lowest = (px_lowest){true, job->position.step, loss};
}

/* Scores the rows that the job has, of those that are asked for. */
static px_status evaluate(trainer *self, bool held_out, bool validation, px_error *err) {
  px_training_job *job = &self->job;
  px_loop_record *loop = &self->last_loop;
  if ((self->end.evaluated = held_out && job->evaluation.set)) {
    PX_TRY(px_training_job_evaluate(job, &job->evaluation, &self->end.eval, err));
    loop->eval = &self->end.eval;
    note_loss(job, loop->eval->loss);
  }
  if (!validation || !job->validation.set) return PX_OK;
  PX_TRY(px_training_job_evaluate(job, &job->validation, &self->end.validation, err));
  loop->validation = &self->end.validation;
  if (!job->evaluation.set) note_loss(job, loop->validation->loss);
  return PX_OK;
}

static bool passed_multiple(uint64_t every, uint64_t from, uint64_t to) {
  return every && to / every > from / every;
}

static px_status save(trainer *self, bool full, px_error *err) {
  PX_TRY(px_training_job_save(&self->job, full, err));
  self->saved_at_ns = px_now_ns();
  return PX_OK;
}

/* A loop, and all that happens at its end. */
static px_status advance(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  px_progress *progress = &job->progress;
  const px_settings *settings = job->settings;
  const uint64_t first = job->position.step, epoch_steps = px_order_steps(&job->training.order);
  const bool validates = progress->finds_length && job->validation.set;
  const uint64_t check = validates ? px_length_next_check(job, first) : UINT64_MAX,
                 n_steps = PX_MIN(settings->loop_steps - first % settings->loop_steps,
                                  epoch_steps - first % epoch_steps);
  PX_TRY(run_loop(self, PX_MIN(n_steps, check - first), err));
  const uint64_t step = job->position.step;
  const bool ends_epoch = step % epoch_steps == 0;
  if (ends_epoch && progress->epoch_weight == 0)
    return PX_FAIL(err, PX_INVALID,
                   "every training row has the weight 0\n  Check the column of --weight.");
  const px_loop_record *loop = &self->last_loop;
  PX_TRY(evaluate(self, ends_epoch || passed_multiple(settings->eval_every, first, step),
                  step == check, err));
  if (ends_epoch && !job->evaluation.set && !job->validation.set)
    note_loss(job, px_training_job_epoch_loss(job));
  if (ends_epoch || loop->eval || loop->validation)
    show_results(self, ends_epoch);
  else
    show_progress(self);
  if (px_worker_leads(job->worker)) PX_TRY(px_run_folder_record_loop(&job->folder, loop, err));
  const px_metrics *steering = settings->patience ? loop->eval : loop->validation;
  const uint32_t n_cuts = progress->n_cuts;
  const bool best = steering && px_length_steer(job, steering);
  if (progress->n_cuts > n_cuts && !progress->finished)
    px_log_line(job->log, "the loss has levelled off; cutting the learning rates to a quarter");
  if (progress->finished && progress->best.n_worse)
    PX_TRY(px_conclusion_find_best(&self->end, job, err));
  if (self->end.best.found || (self->called_off && !progress->finished)) return PX_OK;
  const bool due =
      self->time_is_up || passed_multiple(settings->checkpoint_steps, first, job->position.step);
  if (!due && !best && !self->stopping && !progress->finished) return PX_OK;
  return save(self, best || progress->finished, err);
}

/* Of the steps since the last report. The file gets every one, and the log those before a save and
 * one every few seconds. */
static px_status report_stream(trainer *self, bool evaluates, bool saves, px_error *err) {
  enum { SHOWN_EVERY_MS = 5000 };
  px_training_job *job = &self->job;
  px_loop_record *loop = &self->last_loop;
  PX_TRY(px_streaming_measure(&self->streaming, job, err));
  PX_TRY(evaluate(self, evaluates, false, err));
  loop->progressive = &self->streaming.progressive;
  loop->loss = loop->progressive->loss;
  if (!px_worker_leads(job->worker)) return PX_OK;
  if (saves || loop->eval || px_now_ms() >= self->shown_at_ms + SHOWN_EVERY_MS) {
    px_error text;
    px_metrics_describe(loop->progressive, &text);
    px_log_line(job->log, "step %" PRIu64 ", progressive: %s", loop->steps, text.text);
    if (loop->eval)
      px_metrics_describe(loop->eval, &text), px_log_line(job->log, "  eval: %s", text.text);
    self->shown_at_ms = px_now_ms();
  }
  PX_TRY(px_run_folder_record_loop(&job->folder, loop, err));
  return px_run_folder_trim_metrics(&job->folder, err);
}

/* As `advance`, for a stream. It may only wait a little, and save what is due. A report comes
 * before each save, so that every row is in one line of the metrics even across crashes. */
static px_status follow(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  const px_settings *settings = job->settings;
  const uint64_t first = job->position.step;
  uint64_t n_steps = 0;
  PX_TRY(px_streaming_begin_loop(&self->streaming, job, &n_steps, err));
  PX_TRY(n_steps ? run_loop(self, n_steps, err) : meet(self, (double[N_SUMS]){0}, err));
  if (n_steps) PX_TRY(px_streaming_end_loop(&self->streaming, job, n_steps, err));
  const uint64_t step = job->position.step;
  const bool finished = job->progress.finished, fails = self->streaming.failure.status != PX_OK,
             due = self->time_is_up || self->stopping || fails ||
                   passed_multiple(settings->checkpoint_steps, first, step),
             saves = finished || (due && !self->called_off && step > job->history.newest.steps),
             evaluates = passed_multiple(settings->eval_every, first, step);
  self->end.evaluated &= !n_steps;
  if (self->streaming.n_unreported &&
      (saves || evaluates || passed_multiple(settings->loop_steps, first, step)))
    PX_TRY(report_stream(self, evaluates, saves, err));
  if (saves) PX_TRY(save(self, finished, err));
  return fails ? px_streaming_fail(&self->streaming, job, err) : PX_OK;
}

static px_status train(trainer *self, px_error *err) {
  px_training_job *job = &self->job;
  PX_TRY(px_live_metrics_start(job, &self->live, err));
  PX_TRY(px_training_job_prepare(job, err));
  px_live_metrics_update(self->live, job, &self->last_loop);
  /* It was resumed from its end, and lacks at most its summary. */
  if (job->progress.finished) return px_conclude(&self->end, job, err);
  if (job->checkpoint.found && !job->resumed)
    PX_TRY(evaluate(self, true, !job->evaluation.set, err));
  px_interrupt_widen();
  self->saved_at_ns = px_now_ns();
  while (!job->progress.finished && !self->stopping) {
    PX_TRY((job->stream ? follow : advance)(self, err));
    px_live_metrics_update(self->live, job, &self->last_loop);
  }
  if (self->last_loop.steps) PX_TRY(px_timeline_show_split(job->worker, &job->time_split, err));
  const uint64_t n_late = job->progress.stream.n_late_files;
  if (n_late)
    px_log_warn(job->log, "%" PRIu64 " file%s passed over, having come or changed too late", n_late,
                n_late == 1 ? " was" : "s were");
  px_error place;
  px_training_job_describe_step(job, &place);
  if (!job->progress.finished && self->called_off)
    px_log_line(
        job->log,
        "stopped without saving, so the run in %s is kept; to replace it, start this job again",
        job->folder.path.text);
  else if (!job->position.step)
    px_log_line(job->log, "stopped before the first step");
  else if (!job->progress.finished)
    px_log_line(job->log, "stopped at %s; to resume: paramux-worker train %s/job.yaml --resume",
                place.text, job->folder.path.text);
  else
    PX_TRY(px_conclude(&self->end, job, err));
  return px_timeline_write(&job->timeline, job->worker, err);
}

px_status px_train(px_worker *worker, px_options *options, px_error *err) {
  return px_train_after(NULL, worker, options, err);
}

px_status px_train_after(px_search *search, px_worker *worker, px_options *options, px_error *err) {
  trainer self = {.job = px_training_job_new(worker, options)};
  self.job.search = search;
  px_status status = px_worker_finish(worker, train(&self, err), err);
  if (status == PX_OK && !self.job.progress.finished) status = PX_STOPPED;
  px_streaming_free(&self.streaming);
  px_conclusion_free(&self.end);
  px_live_metrics_stop(&self.live);
  px_training_job_close(&self.job, status);
  return status;
}
