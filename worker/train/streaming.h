/* What a job with --follow does in the place of epochs: it waits for rows, decides how many steps
 * the next loop has, and measures the model on each batch before it learns from it.
 *
 * Timing decides where loops end and when the job saves, and neither changes a bit. Only with
 * --staleness would a loop's end do so, and then the job waits for whole loops. */
#pragma once

#include "worker/train/bad_rows.h"

/* A collective that opens the stream, once the job has found its checkpoint. Unless the job
 * resumes, it waits for the first rows, which become the job's `data`. */
PX_MUST_CHECK px_status px_streaming_open(px_training_job *job, px_schema_use use, px_error *err);

/* The state of the loops. Start it zeroed. */
typedef struct {
  uint64_t n_rows;     /* of the loop under way, over all workers */
  int64_t started_ns;  /* likewise */
  double step_seconds; /* in the last one */
  uint64_t n_skipped;  /* of the loop under way */
  px_bad_rows bad_rows;
  px_error failure; /* unless PX_OK, in all workers: the job is to save and then fail */
  px_metric_tally tally;
  uint64_t n_unreported; /* the steps in the tally */
  px_metrics progressive;
} px_streaming;

/* A collective that hands the feed the next loop's rows. If those have not come after a short wait,
 * *n_steps is 0. It finishes the job once the stream has ended and no row is left. */
PX_MUST_CHECK px_status px_streaming_begin_loop(px_streaming *self, px_training_job *job,
                                                uint64_t *n_steps, px_error *err);

/* A collective that fails with `failure`, once the job has saved. */
PX_MUST_CHECK px_status px_streaming_fail(const px_streaming *self, const px_training_job *job,
                                          px_error *err);

/* A collective that takes in the loop's scores, and moves the job's place in the stream. */
PX_MUST_CHECK px_status px_streaming_end_loop(px_streaming *self, px_training_job *job,
                                              uint64_t n_steps, px_error *err);

/* A collective that leaves in `progressive` the metrics of the steps since the last call. */
PX_MUST_CHECK px_status px_streaming_measure(px_streaming *self, px_training_job *job,
                                             px_error *err);

void px_streaming_free(px_streaming *self);
