/* Makes a job's programs ready to run, in this order, once its settings have their defaults. */
#pragma once

#include "worker/train/job.h"

/* Builds the one that trains, and those that score the job's held-out and validation rows. It plans
 * the steps of the job's epochs, unless they are planned already. */
PX_MUST_CHECK px_status px_programs_build(px_training_job *job, px_error *err);

/* Starts reading rows, from the job's position on. */
PX_MUST_CHECK px_status px_programs_start(px_training_job *job, px_error *err);

/* A collective. Opens the tables on the servers, and fills them from the checkpoint or with
 * starting values. */
PX_MUST_CHECK px_status px_programs_fill_tables(px_training_job *job, px_error *err);
