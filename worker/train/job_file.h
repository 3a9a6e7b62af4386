/* The job.yaml in a run's folder, and the paths in it. */
#pragma once

#include "actors/base/file.h"
#include "worker/train/settings.h"

#define PX_RUN_LOCK ".paramux-lock"

/* Whether training has written this folder. A job.yaml alone may be the user's own. */
bool px_is_run(const char *folder);

/* Stores the settings of the job file that is the options' operand. If that is a run's own, the run
 * to resume is the folder that it lies in, wherever the run was when it wrote its `out`. */
PX_MUST_CHECK px_status px_job_file_read(px_options *options, px_error *err);

/* Makes the job's paths absolute, so that the file works from any folder. The caller frees *text.
 */
PX_MUST_CHECK px_status px_job_file_text(px_options *options, char **text, px_error *err);
