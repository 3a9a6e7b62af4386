/* How a job with no --epochs finds its own length. It scores validation rows after each epoch, cuts
 * its rates when their loss levels off, and stops when that no longer helps. */
#pragma once

#include "worker/train/job.h"

/* Once the training rows are known: decides whether the job does so, and splits off its validation
 * rows. A resumed job goes on as it began, unless it is now given --epochs. With a `share` above 0,
 * about that many are split off in any case. */
PX_MUST_CHECK px_status px_length_prepare(px_training_job *job, double share, px_error *err);

/* Gives the validation rows back to the training rows. */
PX_MUST_CHECK px_status px_length_undo(px_training_job *job, px_error *err);

/* The steps between two validations: those of one epoch, or, unless the job is a warm start, of
 * several short ones. */
uint64_t px_length_check_steps(const px_training_job *job, const px_order *order);

/* The first step after `step` at which the job validates. */
uint64_t px_length_next_check(const px_training_job *job, uint64_t step);

/* Takes in the loss on the rows that steer the job, which are those of --patience or else the
 * validation rows. It may cut the rates or finish the job. Returns whether this model is the best
 * so far. */
bool px_length_steer(px_training_job *job, const px_metrics *metrics);
