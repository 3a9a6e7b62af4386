/* Where a training job's model comes from. */
#pragma once

#include "worker/train/job.h"

/* A collective that opens the checkpoint of --resume or --init-from, if there is one. */
PX_MUST_CHECK px_status px_warm_start_find(px_training_job *job, bool resuming, px_error *err);

/* Takes the schema and an imported model over from that checkpoint, or reads the model's file. */
PX_MUST_CHECK px_status px_warm_start_take_model(px_training_job *job, px_error *err);
