/* What a finished run leaves: its summary, its report, and the lines on standard output. */
#pragma once

#include "worker/train/job.h"

/* For the first worker. `saved` is the final checkpoint, and `eval` is its metrics or NULL. */
PX_MUST_CHECK px_status px_summary_write(px_training_job *job, const px_manifest *saved,
                                         const px_metrics *eval, px_error *err);
