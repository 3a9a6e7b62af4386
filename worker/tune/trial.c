/* A trial is a training job that borrows another's rows, schema and starting weights, and has no
 * folder. */
#include "worker/tune/trial.h"

#include "actors/base/memory.h"
#include "worker/train/defaults.h"
#include "worker/train/interrupt.h"
#include "worker/train/length.h"
#include "worker/train/programs.h"

#include <math.h>

typedef struct {
  px_trial *trial;
  px_group *waiting; /* the workers of the search */
  int64_t deadline_ms;
  px_worker worker;
  px_settings settings;
  px_options options;
  px_training_job job;
} runner;

static px_status prepare(runner *self, px_error *err) {
  px_training_job *job = &self->job;
  px_settings *settings = &self->settings;
  PX_TRY(px_candidate_apply(&self->trial->candidate, &self->options, err));
  settings->dump_tensors = NULL;
  settings->staleness = settings->async = 0;
  job->progress.finds_length &= !settings->decay && !self->trial->short_rows;
  PX_TRY(px_defaults_settle(job, err)); /* those of another model */
  if (self->trial->short_rows) {
    job->progress.planned_steps =
        PX_CEIL_DIV(self->trial->short_rows, PX_MIN(settings->batch_size, job->data.n_rows));
    settings->decay = PX_DECAY_LINEAR;
    settings->warmup = PX_MIN(settings->warmup, job->progress.planned_steps / 2);
    settings->patience = 0;
  }
  PX_TRY(px_settings_model_config(settings, &job->schema, &job->model, err));
  PX_TRY(px_worker_join(&self->worker, err));
  PX_TRY(px_programs_build(job, err));
  job->position = px_order_start(&job->training.order);
  PX_TRY(px_programs_start(job, err));
  return px_programs_fill_tables(job, err);
}

/* Steers the job as train would, and takes the loss of each model that train would keep. */
static px_status check(runner *self, px_error *err) {
  px_training_job *job = &self->job;
  px_program *judge = job->evaluation.set ? &job->evaluation : &job->validation,
             *steering = self->settings.patience      ? &job->evaluation
                         : job->progress.finds_length ? &job->validation
                                                      : NULL;
  px_metrics metrics;
  if (steering) PX_TRY(px_training_job_evaluate(job, steering, &metrics, err));
  if (steering ? !px_length_steer(job, &metrics) : !job->progress.finished) return PX_OK;
  if (steering != judge) PX_TRY(px_training_job_evaluate(job, judge, &metrics, err));
  self->trial->loss = isnan(metrics.loss) ? INFINITY : (float)metrics.loss;
  self->trial->best_epoch = PX_CEIL_DIV(job->position.step, px_order_steps(&job->training.order));
  return PX_OK;
}

static px_status run(runner *self, px_error *err) {
  enum { LOOP_STEPS = 50 };
  px_training_job *job = &self->job;
  PX_TRY(prepare(self, err));
  while (!job->progress.finished) {
    if (px_interrupted() || px_now_ms() > self->deadline_ms) return PX_OK;
    const uint64_t step = job->position.step, next = px_length_next_check(job, step),
                   n_steps = PX_MIN(next - step, LOOP_STEPS);
    PX_TRY(px_program_run(&job->training, job->worker, step, n_steps, err));
    PX_TRY(px_training_job_end_loop(job, n_steps, err));
    self->trial->rows_trained += n_steps * job->training.order.batch_size;
    if (job->position.step == next) PX_TRY(check(self, err));
    PX_TRY(px_group_at_work(self->waiting, err));
  }
  self->trial->is_done = true;
  return PX_OK;
}

px_status px_trial_run(px_trial *trial, const px_training_job *job, int64_t deadline_ms,
                       px_error *err) {
  const int64_t start_ns = px_now_ns();
  runner *self = NULL;
  PX_ALLOC(self, 1, err);
  const px_cluster_spec cluster = {.process.threads = px_worker_threads(job->worker),
                                   .timeout_s = job->settings->timeout};
  *self = (runner){trial,
                   job->group,
                   deadline_ms,
                   {cluster, .launch = px_launch_alone()},
                   .settings = *job->settings};
  self->options = px_options_borrow(job->options, &self->settings);
  px_training_job *own = &self->job;
  *own = px_training_job_new(&self->worker, &self->options);
  own->data = job->data;
  own->eval_data = job->eval_data;
  own->eval_data.grouped = false;
  own->validation_data = job->validation_data;
  own->schema = job->schema;
  own->model = job->model;
  own->pretrained = job->pretrained;
  own->accelerator = job->accelerator;
  own->data_record = job->data_record;
  own->progress.finds_length = job->progress.finds_length;
  px_status status = run(self, err);
  if (status == PX_NUMERIC) trial->is_done = true, trial->loss = INFINITY, status = PX_OK;
  px_client_leave(self->worker.process.client, NULL);
  px_process_stop(&self->worker.process);
  px_training_job_free_programs(own);
  px_process_free(&self->worker.process);
  px_options_free(&self->options);
  free(self);
  trial->seconds = (double)(px_now_ns() - start_ns) / 1e9;
  return status;
}
