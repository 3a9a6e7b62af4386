/* The workers meet after every short wait, so an idle job neither times out nor misses a signal. */
#include "worker/train/streaming.h"

#include "actors/base/memory.h"
#include "worker/data/features/labels.h"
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

/* The run's folder need not exist yet, so only the start of its path can be resolved. */
static px_status check_out_is_apart(const px_settings *settings, px_error *err) {
  px_path folder, start, real, out;
  const char *data = *settings->data.paths;
  if (!settings->out || !px_stream_folder_id(data) || !realpath(data, folder.text)) return PX_OK;
  PX_TRY(px_path_absolute(&out, settings->out, err));
  start = out;
  while (!realpath(start.text, real.text)) {
    char *slash = strrchr(start.text, '/');
    if (!slash) return PX_OK;
    *slash = '\0';
  }
  const size_t size = strlen(folder.text), n_resolved = strlen(start.text);
  PX_TRY(px_path_format(&start, err, "%s%s/", real.text, out.text + n_resolved));
  const char *inside = start.text + size;
  if (strncmp(start.text, folder.text, size) != 0 || *inside != '/' || strstr(inside, "/.") ||
      strstr(inside, "/_"))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "--out lies in the folder that is followed, so the run's files would be read as "
                 "data\n  Choose an --out outside %s.",
                 data);
}

/* --init-from a run of the same folder goes on from that run's place. */
static px_status take_place(px_training_job *job, px_error *err) {
  const px_stream_place *saved = &job->checkpoint.manifest.progress.stream;
  const char *data = *job->settings->data.paths, *from = job->settings->init_from;
  if (job->resumed) return job->progress.stream = *saved, PX_OK;
  uint64_t folder = px_stream_folder_id(data);
  PX_TRY(px_group_broadcast(job->group, &folder, sizeof folder, 0, err));
  if (!from || !folder || !*saved->file) return PX_OK;
  if (folder != saved->folder) {
    px_log_line(job->log, "%s followed another folder, so %s is read from its first file", from,
                data);
    return PX_OK;
  }
  job->progress.stream = *saved;
  job->progress.stream.n_skipped = job->progress.stream.n_late_files = 0;
  px_error place = {PX_OK, ""};
  px_stream_place_describe(saved, &place);
  px_log_line(job->log, "going on from the place of %s, %s", from, place.text);
  return PX_OK;
}

px_status px_streaming_open(px_training_job *job, px_schema_use use, px_error *err) {
  px_settings *settings = job->settings;
  PX_TRY(check_model(&job->schema, err));
  if (px_worker_leads(job->worker)) PX_TRY(check_out_is_apart(settings, err));
  PX_TRY(take_place(job, err));
  px_head *head = &job->schema.signature.head;
  if (settings->init_from && !job->resumed && settings->reading.positive && head->task == PX_BINARY)
    PX_TRY(px_head_add_positives(head, settings->reading.positive, err));
  if (px_options_settle(job->options, &settings->sample_rows))
    settings->sample_rows = settings->init_from ? WARM_SAMPLE_ROWS : SAMPLE_ROWS;
  const px_inlet_spec spec = {*settings->data.paths,
                              job->group,
                              job->log,
                              settings->reading,
                              &job->schema,
                              use,
                              px_worker_threads(job->worker),
                              job->progress.stream,
                              !job->resumed,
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
  px_stream_note_late_files(job->stream, &job->progress.stream);
  const uint64_t n_held = PX_MIN(px_stream_rows(job->stream), most * batch);
  const bool ends = px_stream_ends(job->stream);
  /* Ctrl-C also kills the program that writes to the pipe, perhaps in the middle of a row. */
  bool stopping = false;
  if (ends) PX_TRY(is_stopping(job, &stopping, err));
  if (stopping) return *n_steps = 0, PX_OK;
  self->n_rows = ends ? n_held : n_held - n_held % n_needed;
  *n_steps = PX_CEIL_DIV(self->n_rows, batch);
  job->progress.finished = ends && !n_held;
  if (!*n_steps && px_stream_failure(job->stream)) self->failure = *px_stream_failure(job->stream);
  if (!*n_steps) return check_servers(job, err);
  const px_row_buffer *dealt = NULL;
  PX_TRY(px_stream_deal(job->stream, job->training.order, self->n_rows, &dealt, err));
  PX_TRY(px_bad_rows_screen(&self->bad_rows, job, dealt, n_steps, &self->n_skipped, &self->failure,
                            err));
  if (!*n_steps) return PX_OK;
  self->n_rows = PX_MIN(self->n_rows, *n_steps * batch);
  px_feed_offer(job->training.feed, dealt, job->position.step, *n_steps, self->n_skipped > 0);
  self->started_ns = px_now_ns();
  return PX_OK;
}

/* The readers' advice is for a job that starts anew. One that has trained needs the way there. */
px_status px_streaming_fail(const px_streaming *self, const px_training_job *job, px_error *err) {
  *err = self->failure;
  const bool names_label = strstr(err->text, "--positive") || strstr(err->text, "--classes");
  const char *flag = strstr(err->text, "--ignore")     ? "--ignore"
                     : strstr(err->text, "--positive") ? "--positive"
                                                       : NULL;
  if (job->position.step && flag)
    px_error_append(
        err, "\n  --resume cannot change %s. Give it with --init-from %s and another --out%s.",
        flag, job->settings->out,
        *job->progress.stream.file ? ", which goes on from this place in the folder" : "");
  if (job->position.step && names_label)
    px_error_append(err, "\n  Other classes or another task need a new model. To keep this one and "
                         "leave such rows out, resume with --skip-bad-rows N.");
  return px_group_agree(job->group, err->status == PX_ABORTED ? PX_OK : err->status, err);
}

static px_metric_spec metric_spec(const px_training_job *job) {
  px_metric_spec spec = px_training_job_metrics(job);
  spec.grouped = job->settings->reading.group;
  return spec;
}

px_status px_streaming_end_loop(px_streaming *self, px_training_job *job, uint64_t n_steps,
                                px_error *err) {
  self->step_seconds = (double)(px_now_ns() - self->started_ns) / 1e9 / (double)n_steps;
  job->progress.stream.n_skipped += self->n_skipped;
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

void px_streaming_free(px_streaming *self) {
  px_metric_tally_free(&self->tally);
  px_bad_rows_free(&self->bad_rows);
}
