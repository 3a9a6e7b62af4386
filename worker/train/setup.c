/* The set-up of training. Cheap checks come first, so a typo fails before anything is read or
 * started. */
#include "worker/train/job.h"

#include "actors/base/memory.h"
#include "worker/train/inputs.h"
#include "worker/train/resume.h"
#include "worker/train/saved_settings.h"
#include "worker/train/tables.h"
#include "worker/train/warm_start.h"

#include <inttypes.h>

static px_status open_training_data(px_training_job *job, px_error *err) {
  const px_settings *settings = &job->worker->settings;
  px_schema *schema = &job->manifest.schema;
  PX_TRY(px_warm_start_take_model(job, err));
  if (!job->start.found)
    return px_worker_locate(
        job->worker,
        px_dataset_open_first(&job->data, &settings->data, &settings->reading, schema, err), err);
  return px_worker_locate(
      job->worker, px_dataset_open(&job->data, &settings->data, &settings->reading, schema, err),
      err);
}

/* `joining` is false when the job is only to be looked at, and so needs no servers. */
static px_status read_training_data(px_training_job *job, bool joining, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  px_schema *schema = &job->manifest.schema;
  const bool resuming = joining && settings->resume, may_inherit = resuming || settings->init_from;
  int64_t start_ns = px_now_ns();
  if (!may_inherit) PX_TRY(open_training_data(job, err));
  PX_TRY(joining ? px_worker_join(worker, err) : px_process_start(&worker->process, 1, err));
  if (may_inherit) {
    PX_TRY(px_warm_start_find(job, resuming, err));
    start_ns = px_now_ns();
    PX_TRY(open_training_data(job, err));
  }
  PX_TRY(px_worker_check_same(worker, job->import.hash, "model files", err));
  PX_TRY(px_inputs_settle(worker, &job->data, schema, !job->start.found, &job->eval_data, err));
  PX_TRY(px_used_rows_keep_order(job, err));
  px_dataset_describe(&job->data, "training on", px_worker_log(worker));
  job->manifest.data_rows = job->data.n_rows;
  job->manifest.data_fingerprint = job->data.fingerprint;
  px_schema_describe(schema, px_worker_log(worker));
  if (job->manifest.model.start) px_import_describe(&job->import, schema);
  job->train_ns = px_now_ns() - start_ns;
  return PX_OK;
}

static px_status build_passes(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  const px_group *group = px_worker_group(worker);
  PX_TRY(px_settings_settle(&worker->options, &job->manifest.schema, job->data.n_rows,
                            &job->manifest.model, err));
  PX_TRY(px_settings_record(&worker->options, &job->start, &job->manifest, err));
  if (job->resumed) PX_TRY(px_resume_check(&worker->options, &job->manifest, &job->start, err));
  px_program_spec spec = {&job->manifest.schema,
                          &job->manifest.model,
                          &job->data,
                          .training = true,
                          .row_type = settings->row_type,
                          .order = {job->data.n_rows,
                                    PX_MIN(settings->batch_size, job->data.n_rows), group->rank,
                                    group->size, settings->shuffle, settings->seed}};
  PX_TRY(px_program_build(&job->training, worker, spec, err));
  if (!job->eval_data.n_rows) return PX_OK;
  spec.data = &job->eval_data;
  spec.order = (px_order){job->eval_data.n_rows,
                          (uint64_t)PX_SCORING_BATCH_ROWS * group->size,
                          group->rank,
                          group->size,
                          false,
                          0};
  spec.training = false;
  spec.twin = &job->training.weights;
  return px_program_build(&job->evaluation, worker, spec, err);
}

static px_status find_position(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->start.manifest;
  const px_order *order = &job->training.order;
  job->position = px_order_start(order);
  const uint64_t n_steps = job->manifest.planned_steps;
  if (!job->resumed) return PX_OK;
  if (saved->steps > n_steps || (saved->steps == n_steps && saved->base.steps))
    return PX_FAIL(err, PX_INVALID,
                   "%s has had %" PRIu64 " steps, and this job would end after %" PRIu64
                   "\n  Give more --epochs.",
                   job->start.folder.text, saved->steps, n_steps);
  if (!saved->lanes || saved->lanes > PX_MAX_WORKERS ||
      saved->plan_step > saved->steps % px_order_steps(order))
    return PX_FAIL(err, PX_INVALID, "%s has an impossible place in the data",
                   job->start.folder.text);
  job->position =
      px_order_resume(order, (px_position){saved->steps, saved->plan_step, saved->lanes});
  job->history = job->start.history;
  job->manifest.rows_trained = saved->rows_trained;
  job->manifest.epoch_loss_sum = saved->epoch_loss_sum;
  job->manifest.epoch_weight = saved->epoch_weight;
  job->manifest.best = saved->best;
  job->manifest.finished = saved->finished && saved->planned_steps == n_steps;
  job->train_ns += (int64_t)(saved->train_seconds * 1e9);
  return px_used_rows_check(job, err);
}

px_status px_training_job_end_loop(px_training_job *job, uint64_t n_steps, px_error *err) {
  px_manifest *manifest = &job->manifest;
  job->position =
      px_order_advance(&job->training.order, job->position, job->position.step + n_steps);
  manifest->steps = job->position.step;
  manifest->plan_step = job->position.plan_step;
  manifest->lanes = job->position.n_lanes;
  manifest->finished |= manifest->steps == manifest->planned_steps;
  manifest->train_seconds = (double)job->train_ns / 1e9;
  return px_tables_end_loop(job, n_steps, err);
}

static const char *plural(uint64_t count) { return count == 1 ? "" : "s"; }

static void describe(px_training_job *job) {
  px_worker *worker = job->worker;
  const px_settings *s = &worker->settings;
  const bool has_ids = job->training.graph.n_tables > 0;
  px_error text;
  px_error_set(&text, PX_OK, "model: %s", s->model);
  if (has_ids && job->manifest.model.dim && job->manifest.model.kind != PX_MODEL_LR)
    px_error_append(&text, ", dim %" PRIu64, s->dim);
  if (job->manifest.model.n_hidden) px_error_append(&text, ", hidden %s", s->hidden);
  px_error_append(&text, "; %s at %g", px_optimizer_names[s->optimizer], s->lr);
  if (has_ids && (s->sparse_optimizer != s->optimizer || s->sparse_lr != s->lr))
    px_error_append(&text, " (ids: %s at %g)", px_optimizer_names[s->sparse_optimizer],
                    s->sparse_lr);
  px_log_line(px_worker_log(worker), "%s; %" PRIu64 " epoch%s in batches of %" PRIu64, text.text,
              s->epochs, plural(s->epochs), s->batch_size);
  const uint32_t n_workers = px_worker_group(worker)->size,
                 n_threads = px_pool_threads(worker->process.pool);
  const uint32_t n_servers = px_client_servers(worker->process.client);
  px_error_set(&text, PX_OK, "cluster: %u worker%s with %u thread%s, %u %sserver%s", n_workers,
               plural(n_workers), n_threads, plural(n_threads), n_servers,
               worker->process.server ? "embedded " : "", plural(n_servers));
  if (s->replicas > 1) px_error_append(&text, ", %" PRIu64 " replicas", s->replicas);
  if (s->staleness) px_error_append(&text, ", staleness %" PRIu64, s->staleness);
  px_log_line(px_worker_log(worker), "%s%s", text.text, s->async ? ", asynchronous" : "");
  if (s->checkpoint_steps &&
      s->checkpoint_steps < PX_MIN(s->loop_steps, px_order_steps(&job->training.order)))
    px_log_line(px_worker_log(worker),
                "checkpoints come between loops, so every %" PRIu64
                " steps at most; --loop-steps shortens them",
                s->loop_steps);
  if (job->resumed)
    px_log_line(px_worker_log(worker), "resuming at step %" PRIu64 " of %" PRIu64 ", from %s",
                job->position.step, job->manifest.planned_steps, job->start.folder.text);
  else if (job->start.found)
    px_log_line(px_worker_log(worker), "starting from the model in %s", job->start.folder.text);
  if (job->folder.replacing)
    px_log_line(px_worker_log(worker), "the run in %s stays until this job has a checkpoint",
                s->out);
}

px_status px_training_job_plan(px_training_job *job, px_error *err) {
  PX_TRY(read_training_data(job, false, err));
  return build_passes(job, err);
}

px_status px_training_job_prepare(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  if (px_worker_leads(worker)) PX_TRY(px_run_folder_hold(&job->folder, settings, err));
  PX_TRY(read_training_data(job, true, err));
  PX_TRY(px_inputs_open_eval(worker, &job->manifest.schema, &job->eval_data, err));
  if (job->eval_data.n_rows)
    px_dataset_describe(&job->eval_data, "evaluating on", px_worker_log(worker));
  PX_TRY(px_used_rows_read_held(job, err));
  const int64_t start_ns = px_now_ns();

  PX_TRY(build_passes(job, err));
  const uint64_t n_steps = job->manifest.planned_steps =
      settings->epochs * px_order_steps(&job->training.order);
  if (settings->dump_tensors && settings->dump_step > n_steps)
    return PX_FAIL(err, PX_INVALID, "--dump-step: the job has only %" PRIu64 " steps", n_steps);
  PX_TRY(px_tables_describe(job, err));
  PX_TRY(find_position(job, err));
  PX_TRY(px_feed_start(job->training.feed, job->position, settings->epochs, err));
  if (job->evaluation.feed)
    PX_TRY(
        px_feed_start(job->evaluation.feed, px_order_start(&job->evaluation.order), n_steps, err));
  /* The run's files change only once all are ready. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  describe(job);
  job->train_ns += px_now_ns() - start_ns;
  if (px_worker_leads(worker))
    PX_TRY(px_run_folder_open(&job->folder, &worker->options, job->position.step,
                              job->manifest.finished, err));
  PX_TRY(px_tables_fill(job, err));
  px_import_free(&job->import);
  PX_TRY(px_training_job_end_loop(job, 0, err));
  return px_timeline_start(&job->timeline, worker, err); /* its file may be in that folder */
}

void px_training_job_free(px_training_job *job) {
  px_process_stop(&job->worker->process);
  px_program_free(&job->training);
  px_program_free(&job->evaluation);
  px_timeline_close(&job->timeline);
  px_run_folder_close(&job->folder);
  px_dataset_close(&job->eval_data);
  px_dataset_close(&job->data);
  px_import_free(&job->import);
  px_restore_free(&job->start);
  px_manifest_free(&job->manifest);
}
