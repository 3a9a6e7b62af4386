/* Starts a job from a checkpoint: its own with --resume, or another run's with --init-from (a warm
 * start). All are collectives, in the order in which a job's set-up calls them. */
#pragma once

#include "worker/train/job.h"

/* Opens that checkpoint, if there is one, and takes over the settings that come with it. */
PX_MUST_CHECK px_status px_resume_find_checkpoint(px_training_job *job, bool resuming,
                                                  px_error *err);

/* For any job, once bad rows are left out and held-out ones split off. A run that began without
 * skipping keeps its order of rows, and so the places of the bad ones. */
PX_MUST_CHECK px_status px_resume_keep_row_order(px_training_job *job, px_error *err);

/* Reads the tables' versions into a job whose programs are built, and with --resume its progress.
 * Fails if a row that was trained on has changed; others may have been fixed or now be skipped. */
PX_MUST_CHECK px_status px_resume_take_state(px_training_job *job, px_error *err);
