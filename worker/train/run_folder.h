/* A run's output folder: job.yaml, metrics.jsonl, its events and summary.json, beside its
 * checkpoints. Only worker 0 touches it. Zero a px_run_folder before its first use. */
#pragma once

#include "actors/base/file.h"
#include "worker/report/events.h"
#include "worker/report/report.h"
#include "worker/train/settings.h"

typedef struct {
  px_path path;
  px_path work; /* where the job writes now: `path`, or the folder of a replacement inside it */
  px_path metrics_path;
  FILE *metrics;
  px_events events;
  FILE *lock;
  uint64_t id;    /* the same for every attempt of the run */
  bool replacing; /* an old run stays in `path` until this one has a checkpoint */
  bool claimed, made, has_results;
} px_run_folder;

typedef struct {
  uint64_t epoch, steps, rows_trained, table_rows;
  double train_seconds;
  double loss, rows_per_second;        /* of the last loop */
  const px_metrics *eval, *validation; /* NULL if there was none */
  const px_metrics *progressive; /* likewise: of a stream's rows, before they were trained on */
} px_loop_record;

/* Whether training has written this folder. A job.yaml alone may be the user's own. */
bool px_is_run(const char *folder);

/* Fails at once if --out holds something that must not be overwritten. If it holds a run to resume
 * or to replace, keeps other jobs out of it. A job that is still there is waited for, since it may
 * have just been killed. */
PX_MUST_CHECK px_status px_run_folder_hold(px_run_folder *folder, const px_settings *settings,
                                           px_error *err);

/* Takes the folder, or the first free runs/N, and writes the job file. The records of a run that is
 * held are taken back to `first_step`, though one that is `finished` there keeps all its metrics.
 * It may be called again, for a job whose settings have been chosen since. */
PX_MUST_CHECK px_status px_run_folder_open(px_run_folder *folder, px_options *options,
                                           uint64_t first_step, bool finished, px_error *err);

/* After each checkpoint. With --overwrite, the first one makes the old run's files go; nothing else
 * in the folder is touched. */
PX_MUST_CHECK px_status px_run_folder_note_checkpoint(px_run_folder *folder, px_error *err);

PX_MUST_CHECK px_status px_run_folder_record_loop(px_run_folder *folder,
                                                  const px_loop_record *record, px_error *err);

/* For a job without end: once metrics.jsonl has grown to 4 MB, drops its older half, and the events
 * of those lines. */
PX_MUST_CHECK px_status px_run_folder_trim_metrics(px_run_folder *folder, px_error *err);

PX_MUST_CHECK px_status px_run_folder_summarise(px_run_folder *folder, const px_report *report,
                                                uint64_t n_skipped, px_error *err);

/* A run that failed before it had any result leaves nothing behind, so the command can be run
 * again. A replacement is removed if the job's `status` is bad input. After a failure that is worth
 * a retry it stays, so that --overwrite --resume finds that one had begun. */
void px_run_folder_close(px_run_folder *folder, px_status status);
