/* A job resumes from its own folder, starts from another run's model, or reads a model's file. */
#include "worker/train/warm_start.h"

#include "worker/train/saved_settings.h"

#include <errno.h>
#include <unistd.h>

/* A run must not replace the model that it starts from: a crash would lose both. */
static px_status check_apart(const px_restore *origin, const char *out, px_error *err) {
  px_path source, target;
  if (!out || !realpath(origin->folder.text, source.text) || !realpath(out, target.text))
    return PX_OK;
  const size_t size = strlen(target.text);
  if (strncmp(source.text, target.text, size) != 0 ||
      strncmp(source.text + size, "/checkpoints/", 13) != 0)
    return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "--init-from and --out name the same run\n  Choose another --out, or use --resume.");
}

static px_status find_own(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_restore *origin = &job->start;
  const char *run = job->folder.replacing ? job->folder.work.text : worker->settings.out;
  PX_TRY(px_restore_open_whole(origin, run, px_worker_log(worker), err));
  job->resumed = origin->found;
  if (!job->resumed) {
    px_log_line(px_worker_log(worker),
                "%s%s has no whole checkpoint, so the job starts from the beginning",
                job->folder.replacing ? "the replacement of " : "", worker->settings.out);
    return PX_OK;
  }
  if (origin->manifest.version == 1)
    return PX_FAIL(err, PX_INVALID,
                   "%s is a finished model in format 1, which has no place in the data to resume "
                   "from\n  Go on in a new run with --init-from.",
                   origin->folder.text);
  if (px_worker_leads(worker))
    PX_TRY(px_resume_check_init_from(&worker->options, origin, &worker->log, err));
  job->manifest.init_checksum = origin->manifest.init_checksum;
  return px_resume_take_init_from(&worker->options, origin, err);
}

px_status px_warm_start_find(px_training_job *job, bool resuming, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  px_restore *origin = &job->start;
  origin->group = px_worker_group(worker);
  if (resuming) PX_TRY(find_own(job, err));
  if (!settings->init_from) return PX_OK;
  if (!job->resumed) {
    PX_TRY(px_restore_open(origin, settings->init_from, err));
    if (px_worker_leads(worker)) PX_TRY(check_apart(origin, settings->out, err));
    job->manifest.init_checksum = origin->history.newest.checksum;
  }
  px_schema_warn_of_keys(&origin->manifest.schema, origin->folder.text, px_worker_log(worker));
  return px_warm_start_inherit(&worker->options, origin, px_worker_log(worker), err);
}

/* The checkpoint holds the whole model, so its file is read only to see that it is the same. That
 * is left out where --init-from repeats the name, and where the file of a resumed run has gone. */
static bool needs_file(const px_training_job *job) {
  const px_settings *settings = &job->worker->settings;
  if (!job->start.found || !job->manifest.model.graph) return true;
  const char *name = px_manifest_setting(&job->start.manifest, "model");
  if (settings->init_from) return !name || strcmp(name, settings->model) != 0;
  return access(settings->model, F_OK) == 0 || errno != ENOENT;
}

px_status px_warm_start_take_model(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_settings *settings = &worker->settings;
  px_manifest *manifest = &job->manifest, *saved = &job->start.manifest;
  if (job->start.found) {
    manifest->schema = saved->schema;
    saved->schema = (px_schema){0};
  }
  if (job->start.found && manifest->schema.n_inputs) {
    manifest->model = saved->model;
    saved->model = (px_model_config){.kind = PX_MODEL_ONNX};
  }
  if (!settings->model || px_settings_model(settings) != PX_MODEL_ONNX) return PX_OK;
  job->import.hash = manifest->model.file_hash;
  if (!needs_file(job)) return PX_OK;
  job->import = (px_import){settings->model, settings->loss,   settings->freeze,
                            settings->train, &manifest->model, .log = px_worker_log(worker)};
  PX_TRY(px_worker_locate(worker, px_import_load(&job->import, err), err));
  if (job->start.found && manifest->model.graph && job->import.hash != manifest->model.file_hash)
    return PX_FAIL(
        err, PX_INVALID,
        "cannot %s from %s: %s has changed\n  Put the old file back, or start a new run.",
        job->resumed ? "resume" : "start", job->start.folder.text, settings->model);
  const char *saved_name = px_manifest_setting(saved, "model");
  if (settings->init_from && saved_name) settings->model = saved_name;
  if (job->start.found) return PX_OK;
  manifest->schema.unscaled = !settings->scale;
  settings->reading.fit = px_import_fit;
  settings->reading.fit_context = &job->import;
  return px_import_draft(&job->import, &manifest->schema, err);
}
