/* The defaults that depend on a job's data. docs/models.md gives the rules. */
#pragma once

#include "worker/train/job.h"

/* Gives each setting that was not chosen its default, once the training rows are known. A job that
 * finds its length gets the most epochs that it may take, which do not count as given. */
PX_MUST_CHECK px_status px_defaults_settle(px_training_job *job, px_error *err);

/* Rounds a setting, so that it is short to read and to type. */
double px_two_digits(double value);
