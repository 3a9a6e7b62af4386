/* The feed adds up the fingerprint of the rows that it deals in the first epoch. If the data's own
 * fingerprint has changed by the time of a resume, that sum is taken again from the files. */
#include "worker/train/resume.h"

#include "worker/data/selection.h"

px_status px_used_rows_keep_order(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->start.manifest;
  const bool skips = job->data.selection.n_bad > 0;
  /* Before format 4, only its number of rows tells whether a run skipped these. */
  const bool in_place = !job->resumed         ? !skips
                        : saved->version >= 4 ? saved->numbers_bad_rows
                                              : !skips || job->data.n_rows != saved->data_rows;
  job->manifest.numbers_bad_rows = in_place;
  return skips && in_place ? px_dataset_skip_in_place(&job->data, &job->eval_data, err) : PX_OK;
}

px_status px_used_rows_read_held(px_training_job *job, px_error *err) {
  const px_settings *settings = &job->worker->settings;
  const bool screened = settings->reading.skip_bad_rows > 0;
  if (!job->eval_data.n_rows || (screened && !settings->patience)) return PX_OK;
  uint64_t fingerprint = 0;
  PX_TRY(px_dataset_read_through(&job->eval_data, screened ? NULL : &job->manifest.schema,
                                 px_worker_group(job->worker), &fingerprint, err));
  if (settings->patience) job->manifest.eval_fingerprint = fingerprint;
  return PX_OK;
}

static px_status refuse(const px_training_job *job, const char *difference, const char *cure,
                        px_error *err) {
  return PX_FAIL(err, PX_INVALID,
                 "cannot resume from %s: the job has changed\n  %s\n  Undo that%s, or go on in a "
                 "new run with --init-from.",
                 job->start.folder.text, difference, cure);
}

px_status px_used_rows_check(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->start.manifest;
  const bool same_data = job->data.fingerprint == saved->data_fingerprint;
  job->resumed_fingerprint = saved->trained_fingerprint;
  if (!same_data || !saved->trained_fingerprint)
    PX_TRY(px_order_fingerprint(&job->training.order, &job->data, job->position,
                                px_worker_group(job->worker), &job->resumed_fingerprint, err));
  if (!same_data && !saved->trained_fingerprint)
    return refuse(job,
                  "the training data has as many rows, but their text or order differs, and an "
                  "earlier release did not record which were trained on",
                  " and pass a bad row with --skip-bad-rows", err);
  if (!same_data && job->resumed_fingerprint != saved->trained_fingerprint)
    return refuse(job,
                  "the training data has as many rows, but their text or order differs in those "
                  "that were trained on",
                  "", err);
  /* Before format 4, the fingerprint was that of all rows in the held-out rows' files. */
  if (saved->best.steps &&
      saved->eval_fingerprint !=
          (saved->version >= 4 ? job->manifest.eval_fingerprint : job->eval_data.fingerprint))
    return refuse(job, "the held-out rows, by which --patience judges, differ", "", err);
  if (!same_data)
    px_log_line(px_worker_log(job->worker),
                "warning: the data has changed since the checkpoint, in rows that were not yet "
                "trained on");
  return PX_OK;
}

px_status px_used_rows_record(px_training_job *job, px_error *err) {
  uint64_t since = px_feed_fingerprint(job->training.feed, job->position.step);
  PX_TRY(px_group_sum_counts(px_worker_group(job->worker), &since, 1, err));
  job->manifest.trained_fingerprint = job->resumed_fingerprint + since;
  return PX_OK;
}
