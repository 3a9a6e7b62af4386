/* The end of a job whose training has finished: the model that is kept, how good it is, the report
 * and the summary. */
#pragma once

#include "worker/report/review.h"
#include "worker/train/job.h"

/* Start it zeroed. */
typedef struct {
  px_restore best; /* found, if an earlier checkpoint than the last is to be the model */
  bool evaluated;  /* `eval` is of the model in the servers */
  px_metrics eval, validation;
  px_review review;
  px_manifest saved;
} px_conclusion;

/* A collective that opens `best`. The later checkpoints are about to go in its favour. If it is
 * damaged, the model in the servers is the best that is left. */
PX_MUST_CHECK px_status px_conclusion_find_best(px_conclusion *self, px_training_job *job,
                                                px_error *err);

/* A collective. */
PX_MUST_CHECK px_status px_conclude(px_conclusion *self, px_training_job *job, px_error *err);

/* After px_process_stop. */
void px_conclusion_free(px_conclusion *self);
