/* A warm start with new columns: the model's first layers get rows of zeros for them, so it starts
 * out predicting what it did. */
#pragma once

#include "worker/train/job.h"

/* Whether a column that is not inherited adds to what a built-in model reads. */
bool px_has_new_features(const px_schema *schema);

/* Fails unless the checkpoint's weights are the job's but for the new columns. */
PX_MUST_CHECK px_status px_widen_check(const px_training_job *job, px_error *err);

/* A collective that takes the place of px_restore_load. */
PX_MUST_CHECK px_status px_widen_load(px_training_job *job, px_error *err);
