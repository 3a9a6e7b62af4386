/* A training job's tables: what they are, and what they start with. */
#pragma once

#include "worker/train/job.h"

/* Lists the graph's weights and tables in the job's manifest. */
PX_MUST_CHECK px_status px_tables_describe(px_training_job *job, px_error *err);

/* A collective that opens them on the servers, and fills them from the job's origin or with the
 * starting weights. */
PX_MUST_CHECK px_status px_tables_fill(px_training_job *job, px_error *err);

/* A collective after each loop of `n_steps`, which also tends the replicas. */
PX_MUST_CHECK px_status px_tables_end_loop(px_training_job *job, uint64_t n_steps, px_error *err);
