/* What --metrics shows of a training job, on its first worker. docs/monitoring.md lists them.
 *
 * The job copies its figures here between loops, and a scrape copies them out. The two share a lock
 * for those copies alone, so no client can hold training up. */
#pragma once

#include "worker/train/job.h"

typedef struct px_live_metrics px_live_metrics;

/* Leaves *out NULL on the other workers. Without --metrics, nothing is served. */
PX_MUST_CHECK px_status px_live_metrics_start(const px_training_job *job, px_live_metrics **out,
                                              px_error *err);

/* Once the job is prepared, with a zeroed `loop`, and after each loop. */
void px_live_metrics_update(px_live_metrics *live, const px_training_job *job,
                            const px_loop_record *loop);

void px_live_metrics_stop(px_live_metrics **live);
