/* Which rows a run has used. On resuming, those must be as they were, and the others may have been
 * fixed or may now be skipped. All are collectives. */
#pragma once

#include "worker/train/job.h"

/* Once bad rows are left out and held-out ones split off. A run that began without skipping keeps
 * its order of rows, and so the places of the bad ones. */
PX_MUST_CHECK px_status px_used_rows_keep_order(px_training_job *job, px_error *err);

/* Reads the held-out rows, so that a bad one shows before training and not after it. */
PX_MUST_CHECK px_status px_used_rows_read_held(px_training_job *job, px_error *err);

/* For a resumed job that has found its position. Fails if a row that was used has changed. */
PX_MUST_CHECK px_status px_used_rows_check(px_training_job *job, px_error *err);

/* Brings the manifest's record of them up to date, for a checkpoint. */
PX_MUST_CHECK px_status px_used_rows_record(px_training_job *job, px_error *err);
