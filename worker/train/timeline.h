/* Profiling over all workers: the table of times that ends the log, and the file of --trace. */
#pragma once

#include "actors/set/recorder.h"
#include "worker/engine/worker.h"

/* Zeroed until it is started. */
typedef struct {
  const char *path;
  FILE *file; /* the first worker's */
  bool wanted;
} px_timeline;

/* A collective. Starts tracing if the first worker gives a path. One that cannot be written fails
 * now. */
PX_MUST_CHECK px_status px_timeline_start(px_timeline *timeline, px_worker *worker,
                                          const char *path, px_error *err);

/* A collective. */
PX_MUST_CHECK px_status px_timeline_write(px_timeline *timeline, px_worker *worker, px_error *err);

void px_timeline_close(px_timeline *timeline);

/* A collective. Logs the workers' mean. */
PX_MUST_CHECK px_status px_timeline_show_split(px_worker *worker, px_time_split *split,
                                               px_error *err);
