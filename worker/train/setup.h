/* Sets a training job up: reads the data, compiles the model, and fills the servers' tables. */
#pragma once

#include "worker/train/job.h"

/* A collective. */
PX_MUST_CHECK px_status px_training_job_prepare(px_training_job *job, px_error *err);

/* A collective that stops at the compiled programs: no server is joined and no file written. */
PX_MUST_CHECK px_status px_training_job_plan(px_training_job *job, px_error *err);
