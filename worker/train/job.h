/* A training job's state. setup.h fills it in, and train.c runs its loops. A checkpoint's manifest
 * is made from it at each save, and read into it on resuming. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/models/onnx/import.h"
#include "worker/train/run_folder.h"
#include "worker/train/timeline.h"

typedef struct {
  px_worker *worker;
  px_group *group; /* of the workers */
  px_log *log;     /* NULL in all but the first */
  px_options *options;
  px_settings *settings; /* the options' values */
  px_restore checkpoint; /* the one that it resumes or starts from, if one is found */
  bool resumed;
  bool widens; /* --init-from has found columns that its model lacks */

  px_dataset data, eval_data;
  px_schema schema;
  px_model_config model;
  px_import import;
  px_params params;
  px_program training, evaluation;

  /* As of the last loop that ended. */
  px_position position;
  px_progress progress;

  px_data_record data_record; /* its `trained_fingerprint` is of the rows before this attempt */
  px_saved_setting saved_settings[PX_MAX_OPTIONS];
  uint32_t n_saved_settings;
  px_history history;

  px_run_folder folder;
  px_timeline timeline;
  px_time_split time_split;
  px_path dump_folder;
} px_training_job;

/* See settings.h for `options`. */
px_training_job px_training_job_new(px_worker *worker, px_options *options);

/* A collective, after each loop and before anything is read from the servers. */
PX_MUST_CHECK px_status px_training_job_end_loop(px_training_job *job, uint64_t n_steps,
                                                 px_error *err);

/* A collective that writes a checkpoint: of the changes since the last one, unless `full`. */
PX_MUST_CHECK px_status px_training_job_save(px_training_job *job, bool full, px_error *err);

/* After px_process_stop. `status` is how the job ended; see px_run_folder_close. */
void px_training_job_close(px_training_job *job, px_status status);
