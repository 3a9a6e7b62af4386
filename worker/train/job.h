/* A training job, from its settings to actor sets and tables that are ready for the first step. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/engine/program.h"
#include "worker/models/onnx/import.h"
#include "worker/train/run_folder.h"
#include "worker/train/timeline.h"

/* Start it as {worker}. */
typedef struct {
  px_worker *worker;
  px_dataset data, eval_data;
  px_manifest manifest; /* holds the schema and the model's config from the start, and the
                         * progress of the last loop that ended */
  px_restore start;     /* the checkpoint that it resumes or starts from, if one is found */
  bool resumed;
  uint64_t resumed_fingerprint; /* of the rows that were trained on before that */
  px_import import;
  px_history history;
  px_position position;
  px_program training, evaluation;
  px_run_folder folder;
  px_timeline timeline;
  int64_t train_ns; /* from the first byte read, without evaluation and saving */
} px_training_job;

/* A collective. */
PX_MUST_CHECK px_status px_training_job_prepare(px_training_job *job, px_error *err);

/* A collective, after each loop and before anything is read from the servers. */
PX_MUST_CHECK px_status px_training_job_end_loop(px_training_job *job, uint64_t n_steps,
                                                 px_error *err);

/* A collective that stops at the compiled sets: no server is joined and no file written. */
PX_MUST_CHECK px_status px_training_job_plan(px_training_job *job, px_error *err);

/* Also stops the worker's process, which has to happen half way. */
void px_training_job_free(px_training_job *job);
