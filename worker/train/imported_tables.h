/* Starts an imported model's tables from the file's values. */
#pragma once

#include "worker/train/job.h"

/* The tables are open. Each worker sets a share of the rows. */
PX_MUST_CHECK px_status px_imported_fill(const px_training_job *job, px_error *err);
