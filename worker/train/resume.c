/* Finds the checkpoint, checks the job against it, and reads its manifest into the job. */
#include "worker/train/resume.h"

#include "worker/data/feed/selection.h"
#include "worker/train/saved_settings.h"
#include "worker/train/widen.h"

#include <inttypes.h>

/* A run must not replace the model that it starts from: a crash would lose both. */
static px_status check_apart(const px_restore *from, const char *out, px_error *err) {
  px_path source, target;
  if (!out || !realpath(from->folder.text, source.text) || !realpath(out, target.text))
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
  px_restore *from = &job->checkpoint;
  const char *run = job->folder.replacing ? job->folder.work.text : job->settings->out;
  PX_TRY(px_restore_open_whole(from, job->group, run, job->log, err));
  job->resumed = from->found;
  if (!job->resumed) {
    px_log_line(job->log, "%s%s has no intact checkpoint, so the job starts from the beginning",
                job->folder.replacing ? "the replacement of " : "", job->settings->out);
    return PX_OK;
  }
  if (from->manifest.version == 1)
    return PX_FAIL(
        err, PX_INVALID,
        "%s is a finished model in format 1, which records no position in the data to resume "
        "from\n  Start a new run from it with --init-from.",
        from->folder.text);
  if (job->settings->follow != (from->manifest.progress.stream.rows > 0))
    return PX_FAIL(err, PX_INVALID,
                   "cannot resume from %s: that run was trained %s --follow\n  %s, or start a new "
                   "run with --init-from.",
                   from->folder.text, job->settings->follow ? "without" : "with",
                   job->settings->follow ? "Leave it out" : "Give it again");
  if (px_worker_leads(job->worker))
    PX_TRY(px_settings_check_init_from(job->options, from, job->log, err));
  PX_TRY(px_settings_adopt_chosen(job->options, &from->manifest, job->search != NULL, err));
  return px_settings_adopt(job->options, &from->manifest, "init-from", err);
}

px_status px_resume_find_checkpoint(px_training_job *job, bool resuming, px_error *err) {
  const px_settings *settings = job->settings;
  px_restore *from = &job->checkpoint;
  if (resuming) PX_TRY(find_own(job, err));
  if (!settings->init_from) return PX_OK;
  if (!job->resumed) {
    PX_TRY(px_restore_open(from, job->group, settings->init_from, err));
    if (px_worker_leads(job->worker)) PX_TRY(check_apart(from, settings->out, err));
  }
  px_schema_warn_of_keys(&from->manifest.schema, from->folder.text, job->log);
  return px_settings_inherit(job->options, from, job->resumed, job->log, err);
}

px_status px_resume_keep_row_order(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->checkpoint.manifest;
  const bool skips = job->data.selection.n_bad > 0;
  /* Before format 4, only its number of rows tells whether a run skipped these. */
  const bool in_place = !job->resumed         ? !skips
                        : saved->version >= 4 ? saved->data.numbers_bad_rows
                                              : !skips || job->data.n_rows != saved->data.n_rows;
  job->data_record.numbers_bad_rows = in_place;
  return skips && in_place ? px_dataset_skip_in_place(&job->data, &job->eval_data, err) : PX_OK;
}

static px_status refuse(const px_training_job *job, const char *difference, const char *cure,
                        px_error *err) {
  return PX_FAIL(err, PX_INVALID,
                 "cannot resume from %s: the job has changed\n  %s\n  Undo that%s, or start a "
                 "new run with --init-from.",
                 job->checkpoint.folder.text, difference, cure);
}

/* The feed adds up the fingerprint of the rows that it deals in the first epoch. If the data's own
 * fingerprint has changed since the checkpoint, that sum is taken again from the files. */
static px_status check_rows(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->checkpoint.manifest;
  const bool same_data = job->data.fingerprint == saved->data.fingerprint;
  uint64_t *trained = &job->data_record.trained_fingerprint;
  *trained = saved->data.trained_fingerprint;
  if (!same_data && job->data.selection.groups)
    return refuse(job,
                  "the training data has as many rows, but their text or order differs, and its "
                  "groups decide the batches",
                  "", err);
  if (!same_data || (!saved->data.trained_fingerprint && !job->data.selection.groups))
    PX_TRY(px_order_fingerprint(&job->training.order, &job->data, job->position, job->group,
                                trained, err));
  if (!same_data && !saved->data.trained_fingerprint)
    return refuse(job,
                  "the training data has as many rows, but their text or order differs, and an "
                  "earlier release did not record which were trained on",
                  " and pass a bad row with --skip-bad-rows", err);
  if (!same_data && *trained != saved->data.trained_fingerprint)
    return refuse(job,
                  "the training data has as many rows, but their text or order differs in those "
                  "that were trained on",
                  "", err);
  /* Before format 4, the fingerprint was that of all rows in the held-out rows' files. */
  if (job->progress.best.steps &&
      saved->data.eval_fingerprint !=
          (saved->version >= 4 ? job->data_record.eval_fingerprint : job->eval_data.fingerprint))
    return refuse(job,
                  job->settings->patience
                      ? "the held-out rows differ, and --patience compares losses on them"
                      : "the training data has as many rows, but the text or order of its "
                        "validation rows differs",
                  "", err);
  if (!same_data)
    px_log_warn(job->log, "the data has changed since the checkpoint, in rows that were not yet "
                          "trained on");
  return PX_OK;
}

static px_status take_progress(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->checkpoint.manifest;
  const px_order *order = &job->training.order;
  const px_progress fresh = job->progress;
  if (saved->steps > fresh.planned_steps ||
      (saved->steps == fresh.planned_steps && saved->base.steps))
    return PX_FAIL(err, PX_INVALID,
                   "%s has had %" PRIu64 " steps, and this job would end after %" PRIu64
                   "\n  Give more --epochs.",
                   job->checkpoint.folder.text, saved->steps, fresh.planned_steps);
  if (!saved->lanes || saved->lanes > PX_MAX_WORKERS ||
      saved->plan_step > saved->steps % px_order_steps(order))
    return PX_FAIL(err, PX_INVALID, "%s has an impossible position in the data",
                   job->checkpoint.folder.text);
  job->position =
      px_order_resume(order, (px_position){saved->steps, saved->plan_step, saved->lanes});
  job->history = job->checkpoint.history;
  job->progress = saved->progress;
  job->progress.finished &=
      saved->progress.planned_steps == fresh.planned_steps &&
      (saved->progress.finds_length == fresh.finds_length || saved->steps == fresh.planned_steps);
  job->progress.planned_steps = fresh.planned_steps;
  job->progress.finds_length = fresh.finds_length;
  if (!fresh.finds_length && !job->settings->patience) job->progress.best = (px_best){0};
  if (saved->data.eval_rows != job->data_record.eval_rows) job->progress.lowest = (px_lowest){0};
  job->params.optimizer.schedule.n_cuts = job->progress.n_cuts;
  job->progress.train_seconds += fresh.train_seconds;
  job->progress.finished &= !job->stream; /* one that has ended may go on */
  return job->stream ? PX_OK : check_rows(job, err);
}

px_status px_resume_take_state(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->checkpoint.manifest;
  PX_TRY(job->widens ? px_widen_check(job, err)
                     : px_manifest_check_graph(saved, &job->training.graph, err));
  /* Another optimizer starts with no state, and so at version 0. */
  for (uint32_t i = 0; i < px_manifest_model_tables(saved); i++) {
    px_opening *table = &job->params.tables[i];
    if (table->spec.optimizer == saved->tables[i].spec.optimizer)
      table->n_steps = saved->tables[i].steps;
    if (table->spec.min_count) job->params.tables[table->spec.counter].n_steps = table->n_steps;
  }
  if (job->resumed && saved->data.frozen_fingerprint != job->data_record.frozen_fingerprint)
    return refuse(job, "the frozen ids or vectors of --pretrained differ", "", err);
  if (saved->data.frozen_fingerprint && !job->pretrained.frozen)
    px_log_warn(job->log,
                "the vectors that were frozen in %s are now trained\n  To keep them, repeat "
                "--pretrained and --freeze.",
                job->checkpoint.folder.text);
  return job->resumed ? take_progress(job, err) : PX_OK;
}
