/* The workers meet after every short wait, so an idle job neither times out nor misses a signal. */
#include "worker/train/streaming.h"

#include "actors/base/memory.h"
#include "worker/train/interrupt.h"

#include <inttypes.h>

enum { WAIT_MS = 100, WINDOW_ROWS = 1 << 16, LOOPS_A_SAVE = 4 };
enum { SAMPLE_ROWS = 10000, WARM_SAMPLE_ROWS = 1000 };

static px_status check_model(const px_schema *schema, px_error *err) {
  if (schema->signature.head.task == PX_RETRIEVAL) return px_settings_refuse_towers(err);
  return *schema->group ? px_settings_refuse_lists(err) : PX_OK;
}

static px_status check_servers(const px_training_job *job, px_error *err) {
  px_client *client = job->worker->process.client;
  return client ? px_client_check(client, err) : PX_OK;
}

static px_status is_stopping(const px_training_job *job, bool *stopping, px_error *err) {
  double n_interrupted = px_interrupted() != 0;
  PX_TRY(px_group_sum(job->group, &n_interrupted, 1, err));
  *stopping = n_interrupted > 0;
  return PX_OK;
}

static px_status await_sample(px_training_job *job, px_error *err) {
  px_log_line(job->log, "waiting for the first %" PRIu64 " rows, which decide the columns' types",
              job->settings->sample_rows);
  while (!job->data.n_files) {
    bool stopping = false;
    PX_TRY(is_stopping(job, &stopping, err));
    if (stopping) return PX_FAIL(err, PX_STOPPED, "stopped before the first step");
    PX_TRY(check_servers(job, err));
    PX_TRY(px_stream_sample(job->stream, WAIT_MS, &job->data, err));
  }
  return check_model(&job->schema, err);
}

px_status px_streaming_open(px_training_job *job, px_schema_use use, px_error *err) {
  px_settings *settings = job->settings;
  const px_stream_place *saved = &job->checkpoint.manifest.progress.stream;
  PX_TRY(check_model(&job->schema, err));
  if (px_options_settle(job->options, &settings->sample_rows))
    settings->sample_rows = settings->init_from ? WARM_SAMPLE_ROWS : SAMPLE_ROWS;
  const px_inlet_spec spec = {*settings->data.paths,
                              job->group,
                              job->log,
                              settings->reading,
                              &job->schema,
                              use,
                              px_worker_threads(job->worker),
                              job->resumed ? saved : NULL,
                              job->resumed ? settings->batch_size : settings->sample_rows};
  PX_TRY(px_stream_new(spec, &job->stream, err));
  return job->resumed ? PX_OK : await_sample(job, err);
}

static uint64_t steps_to_multiple(uint64_t every, uint64_t step) {
  return every ? every - step % every : UINT64_MAX;
}

/* With a backlog, loops stay short enough for a save to be on time. */
static px_status plan_steps(const px_streaming *self, const px_training_job *job, uint64_t *most,
                            px_error *err) {
  const px_settings *s = job->settings;
  const uint64_t step = job->position.step;
  *most = steps_to_multiple(s->loop_steps, step);
  if (s->staleness) return PX_OK;
  *most = PX_MIN(*most, steps_to_multiple(s->checkpoint_steps, step));
  *most = PX_MIN(*most, steps_to_multiple(s->eval_every, step));
  *most = PX_MIN(*most, PX_CEIL_DIV(WINDOW_ROWS, s->batch_size));
  if (s->checkpoint_seconds == 0) return PX_OK;
  const double fitting =
      self->step_seconds > 0 ? s->checkpoint_seconds / LOOPS_A_SAVE / self->step_seconds : 0;
  if (fitting < (double)*most) *most = (uint64_t)fitting + 1;
  return px_group_broadcast(job->group, most, sizeof *most, 0, err);
}

px_status px_streaming_begin_loop(px_streaming *self, px_training_job *job, uint64_t *n_steps,
                                  px_error *err) {
  const px_settings *settings = job->settings;
  const uint64_t batch = settings->batch_size;
  uint64_t most = 0;
  PX_TRY(plan_steps(self, job, &most, err));
  const uint64_t n_needed = settings->staleness ? most * batch : batch;
  PX_TRY(px_stream_gather(job->stream, n_needed, most * batch, WAIT_MS, err));
  const uint64_t n_held = PX_MIN(px_stream_rows(job->stream), most * batch);
  const bool ends = px_stream_ends(job->stream);
  /* Ctrl-C also kills the program that writes to the pipe, perhaps in the middle of a row. */
  bool stopping = false;
  if (ends) PX_TRY(is_stopping(job, &stopping, err));
  if (stopping) return *n_steps = 0, PX_OK;
  self->n_rows = ends ? n_held : n_held - n_held % n_needed;
  *n_steps = PX_CEIL_DIV(self->n_rows, batch);
  job->progress.finished = ends && !n_held;
  if (!*n_steps) return check_servers(job, err);
  const px_row_buffer *dealt = NULL;
  PX_TRY(px_stream_deal(job->stream, job->training.order, self->n_rows, &dealt, err));
  px_feed_offer(job->training.feed, dealt, job->position.step, *n_steps,
                settings->reading.skip_bad_rows > 0);
  self->started_ns = px_now_ns();
  return PX_OK;
}

/* Finding a row's line means reading its file, so a worker names only its first bad row, and the
 * one that ends the job. */
static px_status count_bad_rows(px_streaming *self, px_training_job *job, px_error *err) {
  const uint64_t limit = job->settings->reading.skip_bad_rows;
  if (!limit) return PX_OK;
  const px_skipped *mine = px_feed_skipped(job->training.feed);
  uint64_t n_new = mine->count, *n_all = &job->progress.stream.n_skipped;
  PX_TRY(px_group_sum_counts(job->group, &n_new, 1, err));
  const bool fails = (*n_all += n_new) > limit && n_new;
  if (mine->count && (fails || !self->has_named_bad_row)) {
    *err = mine->why;
    px_row_locate(mine->buffer, &mine->first, err);
    self->has_named_bad_row = true;
    if (fails)
      px_error_append(
          err, "\n  The stream has had more bad rows than --skip-bad-rows %" PRIu64 " allows.",
          limit);
    else
      px_log_line(&job->worker->log, "skipping bad rows; the first is %.*s",
                  (int)strcspn(err->text, "\n"), err->text);
  }
  return fails ? px_group_agree(job->group, mine->count ? PX_INVALID : PX_OK, err) : PX_OK;
}

static px_metric_spec metric_spec(const px_training_job *job) {
  px_metric_spec spec = px_training_job_metrics(job);
  spec.grouped = job->settings->reading.group;
  return spec;
}

px_status px_streaming_end_loop(px_streaming *self, px_training_job *job, uint64_t n_steps,
                                px_error *err) {
  self->step_seconds = (double)(px_now_ns() - self->started_ns) / 1e9 / (double)n_steps;
  PX_TRY(count_bad_rows(self, job, err));
  const px_metric_spec spec = metric_spec(job);
  px_tensor scored[PX_RESULTS];
  memcpy(scored, job->training.results.tensors, sizeof scored);
  scored[PX_RESULT_SCORES] = job->training.results.tensors[PX_RESULT_TRAINING_SCORES];
  PX_TRY(px_metrics_add(&self->tally, &spec, scored, err));
  self->n_unreported += n_steps;
  return px_stream_advance(job->stream, self->n_rows, &job->progress.stream, err);
}

px_status px_streaming_measure(px_streaming *self, px_training_job *job, px_error *err) {
  const px_metric_spec spec = metric_spec(job);
  self->n_unreported = 0;
  return px_metrics_finish(&self->tally, &spec, job->group, &self->progressive, err);
}

void px_streaming_free(px_streaming *self) { px_metric_tally_free(&self->tally); }
