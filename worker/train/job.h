/* A training job's state. setup.h fills it in, and train.c runs its loops. A checkpoint's manifest
 * is made from it at each save, and read into it on resuming. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/data/feed/stream.h"
#include "worker/engine/item_vectors.h"
#include "worker/models/onnx/import.h"
#include "worker/train/pretrained.h"
#include "worker/train/run_folder.h"
#include "worker/train/timeline.h"

struct px_training_job;

/* A collective that chooses a job's settings once its data is read. A job that has `resumed` from
 * a checkpoint has that one's already. */
typedef px_status px_search(struct px_training_job *job, px_error *err);

typedef struct px_training_job {
  px_worker *worker;
  px_group *group; /* of the workers */
  px_log *log;     /* NULL in all but the first */
  px_options *options;
  px_settings *settings; /* the options' values */
  px_search *search;     /* may be NULL */
  px_restore checkpoint; /* the one that it resumes or starts from, if one is found */
  bool resumed;
  bool widens; /* --init-from has found columns that its model lacks */

  px_stream *stream; /* with --follow; `data` is then its first rows, and only until it starts */
  px_dataset data, eval_data;
  px_dataset validation_data; /* the share of the training rows by which it finds its length */
  px_catalogue catalogue;     /* in retrieval */
  px_schema schema;
  px_model_config model;
  px_import import;
  px_pretrained pretrained;
  px_accelerator *accelerator; /* NULL to train on the CPU */
  px_params params;
  px_program training, evaluation, validation;
  px_item_vectors items; /* that the last two search */

  /* As of the last loop that ended. */
  px_position position;
  px_progress progress;

  px_data_record data_record; /* its `trained_fingerprint` is of the rows before this attempt */
  px_saved_setting saved_settings[PX_MAX_OPTIONS];
  uint32_t n_saved_settings;
  px_history history;
  px_metric_tally tally;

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

/* The rows for which defaults and penalties are fitted. A stream counts as large data. */
uint64_t px_training_job_rows(const px_training_job *job);

/* Sets the text to "step 10 of 20", or for a stream to the step and the place. */
void px_training_job_describe_step(const px_training_job *job, px_error *text);

/* The mean training loss of the epoch so far. */
double px_training_job_epoch_loss(const px_training_job *job);

/* What a scoring program needs but for its rows, and how its results are measured. */
px_program_spec px_training_job_scoring(px_training_job *job);
px_metric_spec px_training_job_metrics(const px_training_job *job);

/* A collective that scores all rows of the job's `evaluation` or `validation`. */
PX_MUST_CHECK px_status px_training_job_evaluate(px_training_job *job, px_program *program,
                                                 px_metrics *metrics, px_error *err);

/* A collective that writes a checkpoint: of the changes since the last one, unless `full`. */
PX_MUST_CHECK px_status px_training_job_save(px_training_job *job, bool full, px_error *err);

/* After px_process_stop. For a job that borrows all else. */
void px_training_job_free_programs(px_training_job *job);

/* After px_process_stop. `status` is how the job ended; see px_run_folder_close. */
void px_training_job_close(px_training_job *job, px_status status);
