/* Trains one candidate in this process, on a server of its own, and keeps nothing but its loss.
 * That depends on the candidate, the job and the length alone. */
#pragma once

#include "worker/train/job.h"
#include "worker/tune/space.h"

typedef struct {
  uint64_t number; /* of the candidate, from 1 */
  px_candidate candidate;
  /* Unless 0, it is a short trial: it trains on this many rows, with rates that fall to 0. */
  uint64_t short_rows;

  bool is_done;
  double loss; /* a float's value; infinite if training failed */
  uint64_t rows_trained, best_epoch;
  double seconds;
} px_trial;

/* `job` has its defaults, and rows to train on and to validate on. The loss is that of its held-out
 * rows if it has any. A trial is left undone by a signal, or once px_now_ms() is past the deadline.
 * Calls px_group_at_work. */
PX_MUST_CHECK px_status px_trial_run(px_trial *trial, const px_training_job *job,
                                     int64_t deadline_ms, px_error *err);
