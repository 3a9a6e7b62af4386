/* Scores many requests at once. A lane is a program with its own actor set. A request's thread
 * takes a free lane and runs it, for itself and for the requests that have queued behind it; so a
 * lone request waits for nothing, and batches grow with the load.
 *
 * A request stays in its lane from its first row to its last, and parameters change only while all
 * lanes are paused. So no request sees two versions. Thread-safe. */
#pragma once

#include "worker/checkpoint/manifest.h"
#include "worker/engine/program.h"
#include "worker/serve/rows.h"

typedef struct px_lanes px_lanes;

/* Start it zeroed; it can be filled again. The caller frees `values`. */
typedef struct {
  float *values; /* (rows, width): the program's scores */
  size_t width, capacity;
  px_saved_base version;
  bool led_batch; /* its thread ran the lane */
} px_scores;

/* `spec` is that of a scoring program. The lanes start paused. */
PX_MUST_CHECK px_status px_lanes_new(const px_worker *worker, px_program_spec spec, px_lanes **out,
                                     px_error *err);

/* Blocks until the request is scored. PX_INVALID is the fault of its values, and never of another
 * request's. */
PX_MUST_CHECK px_status px_lanes_score(px_lanes *self, px_request_rows *rows, px_scores *scores,
                                       px_error *err);

/* Waits for the running batches. Requests queue until the lanes resume. */
void px_lanes_pause(px_lanes *self);
void px_lanes_resume(px_lanes *self, px_saved_base version);

/* Whether a lane has failed for good. */
bool px_lanes_have_failed(px_lanes *self);

/* After px_process_stop. */
void px_lanes_free(px_lanes **lanes);
