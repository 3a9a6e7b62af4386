/* Keeps a job's state in step with its loops, and saves it. */
#include "worker/train/job.h"

#include "comm/client/replicas.h"

#include <inttypes.h>

px_training_job px_training_job_new(px_worker *worker, px_options *options) {
  return (px_training_job){worker, px_worker_group(worker), px_worker_log(worker), options,
                           .settings = options->values};
}

static px_status repair_replicas(px_training_job *job, px_error *err) {
  return px_replicas_repair(job->worker->process.client, job->group, job->params.tables,
                            job->params.n_tables, job->log, err);
}

px_status px_training_job_end_loop(px_training_job *job, uint64_t n_steps, px_error *err) {
  job->position =
      px_order_advance(&job->training.order, job->position, job->position.step + n_steps);
  job->progress.finished |= job->position.step == job->progress.planned_steps;
  for (uint32_t i = 0; i < job->params.n_tables; i++)
    job->params.tables[i].n_steps += n_steps * (job->settings->async ? job->group->size : 1);
  return repair_replicas(job, err);
}

uint64_t px_training_job_rows(const px_training_job *job) {
  enum { STREAM_ROWS = 1000000 };
  return job->stream ? STREAM_ROWS : job->data.n_rows;
}

void px_training_job_describe_step(const px_training_job *job, px_error *text) {
  px_error_set(text, PX_OK, "step %" PRIu64, job->position.step);
  if (job->stream)
    px_error_append(text, ", "), px_stream_place_describe(&job->progress.stream, text);
  else
    px_error_append(text, " of %" PRIu64, job->progress.planned_steps);
}

double px_training_job_epoch_loss(const px_training_job *job) {
  return px_reported_loss(&job->schema.signature.head,
                          job->progress.epoch_loss_sum / job->progress.epoch_weight);
}

px_program_spec px_training_job_scoring(px_training_job *job) {
  return (px_program_spec){
      &job->schema, &job->model, .params = &job->params,
      .search = {job->data.catalogue, job->items.vectors, (uint32_t)job->settings->top, true}};
}

px_metric_spec px_training_job_metrics(const px_training_job *job) {
  return (px_metric_spec){&job->schema.signature.head, false, (uint32_t)job->settings->top,
                          job->data.catalogue, job->model.temperature};
}

px_status px_training_job_evaluate(px_training_job *job, px_program *program, px_metrics *metrics,
                                   px_error *err) {
  enum { LOOP_STEPS = 32 };
  px_metric_spec spec = px_training_job_metrics(job);
  spec.grouped = program == &job->evaluation && job->eval_data.grouped;
  if (job->items.vectors) {
    PX_TRY(px_item_vectors_refresh(&job->items, job->worker, err));
    PX_TRY(px_group_done(job->group, err));
  }
  const uint64_t n_steps = px_order_steps(&program->order);
  for (uint64_t step = 0; step < n_steps; step += LOOP_STEPS) {
    PX_TRY(px_program_run(program, job->worker, step, PX_MIN(n_steps - step, LOOP_STEPS), err));
    PX_TRY(px_metrics_add(&job->tally, &spec, program->results.tensors, err));
    px_log_progress(job->log, "evaluating, %" PRIu64 "%%", 100 * step / n_steps);
  }
  return px_metrics_finish(&job->tally, &spec, job->group, metrics, err);
}

/* The manifest borrows all that it points to, but for the list of files that saving adds. */
static px_manifest make_manifest(px_training_job *job, px_saved_table *tables) {
  const px_params *params = &job->params;
  const px_restore *from = &job->checkpoint;
  for (uint32_t i = 0; i < params->n_tables; i++)
    tables[i] = (px_saved_table){params->tables[i].spec, .steps = params->tables[i].n_steps};
  return (px_manifest){.steps = job->position.step,
                       .plan_step = job->position.plan_step,
                       .lanes = job->position.n_lanes,
                       .progress = job->progress,
                       .data = job->data_record,
                       .settings_complete = !from->found || from->manifest.settings_complete,
                       .init_checksum = job->resumed ? from->manifest.init_checksum
                                                     : from->history.newest.checksum,
                       .schema = job->schema,
                       .model = job->model,
                       .n_tables = params->n_tables,
                       .tables = tables,
                       .n_weights = params->n_weights,
                       .weights = params->weights,
                       .n_settings = job->n_saved_settings,
                       .settings = job->saved_settings};
}

px_status px_training_job_save(px_training_job *job, bool full, px_error *err) {
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_params_publish(&job->params, job->worker->process.client, err));
  PX_TRY(repair_replicas(job, err));
  px_saved_table tables[PX_MAX_TABLES];
  px_manifest manifest = make_manifest(job, tables);
  uint64_t trained = px_feed_fingerprint(job->training.feed, job->position.step);
  PX_TRY(px_group_sum_counts(job->group, &trained, 1, err));
  manifest.data.trained_fingerprint += trained;
  const px_save_target target = {job->folder.work.text, job->settings->keep,
                                 job->worker->process.client, job->group, full};
  px_status status = px_checkpoint_save(&manifest, &job->history, target, err);
  if (status == PX_OK) status = px_run_folder_note_checkpoint(&job->folder, err);
  const bool is_routine = job->validation.set && job->progress.best.steps == manifest.steps;
  px_error place = {PX_OK, ""};
  if (job->stream)
    px_error_append(&place, "; "), px_stream_place_describe(&job->progress.stream, &place);
  if (status == PX_OK && !job->progress.finished && !is_routine)
    px_log_line(job->log, "checkpoint at step %" PRIu64 ": %s, %.1f MB in %.2f s%s", manifest.steps,
                manifest.base.steps ? "changes" : "full",
                (double)px_manifest_bytes(&manifest) / 1e6, (double)(px_now_ns() - start_ns) / 1e9,
                place.text);
  free(manifest.files);
  return status;
}

void px_training_job_free_programs(px_training_job *job) {
  px_program_free(&job->training);
  px_program_free(&job->evaluation);
  px_program_free(&job->validation);
  px_item_vectors_free(&job->items);
  px_params_free(&job->params);
  px_metric_tally_free(&job->tally);
}

void px_training_job_close(px_training_job *job, px_status status) {
  px_training_job_free_programs(job);
  px_accelerator_close(&job->accelerator);
  px_timeline_close(&job->timeline);
  px_run_folder_close(&job->folder, status);
  px_catalogue_free(&job->catalogue);
  px_dataset_close(&job->validation_data);
  px_dataset_close(&job->eval_data);
  px_dataset_close(&job->data);
  px_stream_free(&job->stream);
  px_import_free(&job->import);
  px_pretrained_free(&job->pretrained);
  px_restore_free(&job->checkpoint);
  px_schema_free(&job->schema);
  px_model_config_free(&job->model);
}
