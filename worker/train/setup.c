/* Cheap checks come first, so that a typo fails before anything is read or started. */
#include "worker/train/setup.h"

#include "actors/base/memory.h"
#include "worker/data/columns/changes.h"
#include "worker/data/feed/selection.h"
#include "worker/data/formats/formats.h"
#include "worker/engine/device_check.h"
#include "worker/ops/gemm_bf16.h"
#include "worker/train/defaults.h"
#include "worker/train/inputs.h"
#include "worker/train/length.h"
#include "worker/train/programs.h"
#include "worker/train/resume.h"
#include "worker/train/saved_settings.h"
#include "worker/train/streaming.h"
#include "worker/train/widen.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* The checkpoint holds the whole model, so its file is read only to see that it is the same. That
 * is left out where --init-from repeats the name, and where the file of a resumed run has gone. */
static bool needs_file(const px_training_job *job) {
  const px_settings *settings = job->settings;
  if (!job->checkpoint.found || !job->model.graph) return true;
  const char *name = px_manifest_setting(&job->checkpoint.manifest, "model");
  if (settings->init_from) return !name || strcmp(name, settings->model) != 0;
  return access(settings->model, F_OK) == 0 || errno != ENOENT;
}

/* Where groups stay together, they decide the batches. */
static px_status take_group(px_training_job *job, px_error *err) {
  const char *given = job->settings->reading.group;
  char *saved = job->schema.group;
  if (!*saved || !given || strcmp(given, saved) == 0) return PX_OK;
  if (job->resumed)
    return PX_FAIL(err, PX_INVALID,
                   "cannot resume from %s: the job has changed\n  --group was %s, and is now %.80s",
                   job->checkpoint.folder.text, saved, given);
  px_text_copy(saved, sizeof job->schema.group, px_span_of(given));
  return PX_OK;
}

/* Takes the schema and an imported model over from the checkpoint, or reads the model's file. */
static px_status take_model(px_training_job *job, px_error *err) {
  px_settings *settings = job->settings;
  px_manifest *saved = &job->checkpoint.manifest;
  if (job->checkpoint.found) {
    job->schema = saved->schema;
    saved->schema = (px_schema){0};
  }
  if (job->checkpoint.found && job->schema.signature.n_inputs) {
    job->model = saved->model;
    saved->model = (px_model_config){.kind = PX_MODEL_ONNX};
  }
  PX_TRY(take_group(job, err));
  if (!settings->model || px_settings_model(settings) != PX_MODEL_ONNX) return PX_OK;
  job->import.hash = job->model.file_hash;
  if (!needs_file(job)) return PX_OK;
  job->import = (px_import){settings->model, settings->loss, settings->freeze,
                            settings->train, &job->model,    .log = job->log};
  PX_TRY(px_worker_locate(job->worker, px_import_load(&job->import, err), err));
  if (job->checkpoint.found && job->model.graph && job->import.hash != job->model.file_hash)
    return PX_FAIL(
        err, PX_INVALID,
        "cannot %s from %s: %s has changed\n  Put the old file back, or start a new run.",
        job->resumed ? "resume" : "start", job->checkpoint.folder.text, settings->model);
  const char *saved_name = px_manifest_setting(saved, "model");
  if (settings->init_from && saved_name) settings->model = saved_name;
  if (job->checkpoint.found) return PX_OK;
  job->schema.unscaled = !settings->scale;
  settings->reading.fit = px_import_fit;
  settings->reading.fit_context = &job->import;
  return px_import_draft(&job->import, &job->schema, err);
}

static bool may_change_columns(const px_training_job *job) {
  return job->checkpoint.found && !job->resumed && px_format_has_columns(job->schema.format);
}

static px_status open_training_data(px_training_job *job, px_error *err) {
  const px_settings *settings = job->settings;
  PX_TRY(take_model(job, err));
  const px_schema_use use = may_change_columns(job) ? PX_SCHEMA_GROW
                            : job->checkpoint.found ? PX_SCHEMA_MATCH
                                                    : PX_SCHEMA_DEFINE;
  const px_status status = settings->follow
                               ? px_streaming_open(job, use, err)
                               : px_dataset_open_as(&job->data, &settings->data, &settings->reading,
                                                    &job->schema, use, err);
  return px_worker_locate(job->worker, status, err);
}

static px_status open_device(px_training_job *job, px_error *err) {
  if (!job->settings->device) return PX_OK;
  return px_accelerator_open(px_device_names[job->settings->device], job->worker->host_rank,
                             &job->accelerator, err);
}

static px_status settle_schema(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_schema *schema = &job->schema;
  PX_TRY(px_inputs_settle(worker, job->settings, &job->data, schema,
                          !job->checkpoint.found || may_change_columns(job), &job->eval_data, err));
  if (!job->stream) PX_TRY(px_resume_keep_row_order(job, err));
  px_dataset_describe(&job->data, job->stream ? "the stream's sample" : "training on", job->log);
  if (may_change_columns(job)) px_columns_describe_new(schema, job->log);
  job->widens = may_change_columns(job) && px_has_new_features(schema);
  px_schema_describe(schema, job->log);
  if (job->model.start) px_import_describe(&job->import, schema);
  return px_inputs_review(worker, job->settings, &job->data, schema, err);
}

/* `joining` is false when the job is only to be looked at, and so needs no servers. A stream is
 * opened after joining, since the servers would not wait as long as its first rows may take. */
static px_status read_training_data(px_training_job *job, bool joining, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = job->settings;
  px_schema *schema = &job->schema;
  const bool resuming = joining && settings->resume,
             opens_late = resuming || settings->init_from || settings->follow;
  int64_t start_ns = px_now_ns();
  if (!opens_late) PX_TRY(open_training_data(job, err));
  PX_TRY(joining ? px_worker_join(worker, err) : px_process_start(&worker->process, 1, err));
  if (joining) PX_TRY(px_worker_locate(worker, open_device(job, err), err));
  if (opens_late) {
    PX_TRY(px_resume_find_checkpoint(job, resuming, err));
    job->settings->reading.fits_buckets =
        !px_options_given(job->options, &settings->reading.buckets);
    start_ns = px_now_ns();
    PX_TRY(open_training_data(job, err));
  }
  if (job->stream) start_ns = px_now_ns(); /* waiting is not training */
  PX_TRY(px_worker_check_same(worker, job->import.hash, "model files", err));
  if (!job->stream || !job->resumed) PX_TRY(settle_schema(job, err));
  PX_TRY(px_pretrained_read(&job->pretrained, worker, job->options, schema, &job->data,
                            job->resumed, err));
  job->data_record.frozen_fingerprint = job->pretrained.frozen_fingerprint;
  job->data_record.mixed =
      settings->shuffle && (!job->resumed || job->checkpoint.manifest.data.mixed);
  job->data_record.fingerprint = job->data.fingerprint;
  job->progress.train_seconds += (double)(px_now_ns() - start_ns) / 1e9;
  return PX_OK;
}

/* Every worker lists all items. */
static px_status read_catalogue(px_training_job *job, px_error *err) {
  if (job->schema.signature.head.task != PX_RETRIEVAL) return PX_OK;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_catalogue_add(&job->catalogue, &job->data, &job->schema, job->group, err));
  job->progress.train_seconds += (double)(px_now_ns() - start_ns) / 1e9;
  if (job->eval_data.n_rows)
    PX_TRY(px_catalogue_add(&job->catalogue, &job->eval_data, &job->schema, job->group, err));
  job->data.catalogue = job->eval_data.catalogue = &job->catalogue;
  px_log_line(job->log, "the catalogue has %zu items", job->catalogue.n_items);
  return px_group_done(job->group, err);
}

static px_status build_programs(px_training_job *job, px_error *err) {
  px_settings *settings = job->settings;
  PX_TRY(px_length_prepare(job, 0, err));
  job->data_record.n_rows = job->stream ? 0 : job->data.n_rows;
  PX_TRY(px_defaults_settle(job, err));
  PX_TRY(px_settings_model_config(settings, &job->schema, &job->model, err));
  if (settings->embedding_l2 > 0 && !px_worker_servers_speak(job->worker, PX_LAZY_L2_WIRE_VERSION))
    return PX_FAIL(err, PX_INVALID,
                   "a server is too old for this job's --embedding-l2\n  Upgrade it, or give "
                   "--embedding-l2 0.");
  if (settings->wire == PX_PRECISION_BF16 &&
      !px_worker_servers_speak(job->worker, PX_BF16_WIRE_VERSION))
    return PX_FAIL(err, PX_INVALID, "a server is too old for --wire bf16\n  Upgrade it.");
  PX_TRY(px_settings_record(job->options, &job->checkpoint, job->resumed, job->saved_settings,
                            &job->n_saved_settings, err));
  if (job->resumed)
    PX_TRY(px_settings_check_resume(job->options, job->data_record.n_rows, &job->checkpoint, err));
  return px_programs_build(job, err);
}

/* So that a bad row shows before training, and a changed one on resuming. */
static px_status read_validation_rows(px_training_job *job, px_error *err) {
  if (!job->validation.set) return PX_OK;
  return px_dataset_read_through(&job->validation_data,
                                 job->settings->reading.skip_bad_rows ? NULL : &job->schema,
                                 job->group, &job->data_record.eval_fingerprint, err);
}

/* Those that the tests may never have run on this kind of processor. */
static px_status check_kernels(px_training_job *job, px_error *err) {
  if (job->accelerator)
    return px_device_check(&job->accelerator->device, job->settings->precision, err);
  if (job->settings->precision != PX_PRECISION_BF16) return PX_OK;
  if (!px_bf16_native())
    px_log_warn(job->log, "--precision bf16 is no faster here: without AVX512-BF16 it is emulated, "
                          "and slower than f32");
  return px_bf16_check(px_bf16_pick(), err);
}

static const char *plural(uint64_t count) { return count == 1 ? "" : "s"; }

static void describe_device(px_training_job *job) {
  px_error on_host;
  px_program_list_host_operators(&job->training, &on_host);
  px_log_line(
      job->log, "device: %s, %s%s", job->accelerator->device.name, job->accelerator->description,
      job->params.local.of.device ? "" : "; the dense weights are copied to it in each step");
  if (*on_host.text)
    px_log_line(job->log, "operators on the host, which the device lacks: %s", on_host.text);
}

static void describe(px_training_job *job) {
  px_worker *worker = job->worker;
  const px_settings *s = job->settings;
  const bool has_ids = job->training.graph.n_tables > 0;
  px_error text;
  px_error_set(&text, PX_OK, "model: %s", s->model);
  if (has_ids && job->model.dim && job->model.kind != PX_MODEL_LR)
    px_error_append(&text, ", dim %" PRIu64, s->dim);
  if (job->model.n_hidden) px_error_append(&text, ", hidden %s", s->hidden);
  if (s->precision != PX_PRECISION_F32)
    px_error_append(&text, ", %s products", px_precision_names[s->precision]);
  px_error_append(&text, "; %s at %g", px_optimizer_names[s->optimizer], s->lr);
  if (has_ids && (s->sparse_optimizer != s->optimizer || s->sparse_lr != s->lr))
    px_error_append(&text, " (ids: %s at %g)", px_optimizer_names[s->sparse_optimizer],
                    s->sparse_lr);
  if (has_ids && s->embedding_l2 > 0) px_error_append(&text, ", embedding L2 %g", s->embedding_l2);
  if (job->stream)
    px_error_append(&text, "; following the stream");
  else
    px_error_append(&text, "; %s%" PRIu64 " epoch%s", job->progress.finds_length ? "up to " : "",
                    s->epochs, plural(s->epochs));
  px_log_line(job->log, "%s in batches of %" PRIu64, text.text, s->batch_size);
  if (job->validation_data.n_rows)
    px_log_line(job->log, "validating on %" PRIu64 " of the training rows%s",
                job->validation_data.n_rows,
                job->progress.finds_length ? ", to find when to stop; --epochs trains on all" : "");
  const uint32_t n_workers = job->group->size, n_threads = px_pool_threads(worker->process.pool);
  const uint32_t n_servers = px_client_servers(worker->process.client);
  px_error_set(&text, PX_OK, "cluster: %u worker%s with %u thread%s, %u %sserver%s", n_workers,
               plural(n_workers), n_threads, plural(n_threads), n_servers,
               worker->process.server ? "embedded " : "", plural(n_servers));
  if (s->replicas > 1) px_error_append(&text, ", %" PRIu64 " replicas", s->replicas);
  if (s->staleness) px_error_append(&text, ", staleness %" PRIu64, s->staleness);
  if (s->wire != PX_PRECISION_F32)
    px_error_append(&text, ", %s on the wire", px_precision_names[s->wire]);
  if (n_workers > 1 && !px_params_owns_dense(&job->params))
    px_error_append(&text, ", dense weights on the servers");
  px_log_line(job->log, "%s%s", text.text, s->async ? ", asynchronous" : "");
  if (job->accelerator) describe_device(job);
  if (s->checkpoint_steps && (!job->stream || s->staleness) &&
      s->checkpoint_steps < PX_MIN(s->loop_steps, px_order_steps(&job->training.order)))
    px_log_line(job->log,
                "checkpoints can be saved only every %" PRIu64
                " steps; lower --loop-steps to save more often",
                s->loop_steps);
  px_error place;
  px_training_job_describe_step(job, &place);
  if (job->resumed)
    px_log_line(job->log, "resuming at %s, from %s", place.text, job->checkpoint.folder.text);
  else if (job->checkpoint.found)
    px_log_line(job->log, "starting from the model in %s", job->checkpoint.folder.text);
  if (job->folder.lock && !job->folder.replacing &&
      px_folder_has(job->folder.path.text, PX_NEXT_RUN))
    px_log_warn(job->log, "the unfinished job that was to replace this run is dropped; --overwrite "
                          "--resume would have gone on with it");
  if (job->folder.replacing)
    px_log_line(job->log, "the run in %s stays until this job has a checkpoint", s->out);
}

px_status px_training_job_plan(px_training_job *job, px_error *err) {
  PX_TRY(read_training_data(job, false, err));
  PX_TRY(read_catalogue(job, err));
  return build_programs(job, err);
}

px_status px_training_job_prepare(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = job->settings;
  if (px_worker_leads(worker)) PX_TRY(px_run_folder_hold(&job->folder, settings, err));
  PX_TRY(read_training_data(job, true, err));
  PX_TRY(px_worker_locate(worker, check_kernels(job, err), err));
  PX_TRY(px_inputs_read_eval(worker, settings, &job->data, &job->schema, &job->eval_data,
                             &job->data_record.eval_fingerprint, err));
  job->data_record.eval_rows = job->eval_data.n_rows;
  PX_TRY(read_catalogue(job, err));
  if (job->search) PX_TRY(job->search(job, err));
  const int64_t start_ns = px_now_ns();

  PX_TRY(build_programs(job, err));
  PX_TRY(read_validation_rows(job, err));
  if (settings->slice && !job->evaluation.set && !job->validation.set)
    return PX_FAIL(err, PX_INVALID,
                   "--slice needs held-out rows\n  Give --eval, --eval-split or --eval-after.");
  const uint64_t n_steps = job->progress.planned_steps;
  if (settings->dump_tensors && settings->dump_step > n_steps)
    return PX_FAIL(err, PX_INVALID, "--dump-step: the job has only %" PRIu64 " steps", n_steps);
  job->position = px_order_start(&job->training.order);
  if (job->checkpoint.found) PX_TRY(px_resume_take_state(job, err));
  PX_TRY(px_programs_start(job, err));
  /* The run's files change only once all are ready. */
  PX_TRY(px_group_agree(job->group, PX_OK, err));
  describe(job);
  job->progress.train_seconds += (double)(px_now_ns() - start_ns) / 1e9;
  if (px_worker_leads(worker))
    PX_TRY(px_run_folder_open(&job->folder, job->options, job->position.step,
                              job->progress.finished, err));
  PX_TRY(px_programs_fill_tables(job, err));
  if (job->stream) px_dataset_close(&job->data); /* its files may be deleted */
  px_import_free(&job->import);
  px_pretrained_drop_vectors(&job->pretrained);
  PX_TRY(px_training_job_end_loop(job, 0, err));
  /* Last, since its file may be in the run's folder. */
  return px_timeline_start(&job->timeline, worker, settings->trace, err);
}
