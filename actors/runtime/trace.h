/* What each pool thread did and when, in Chrome's trace format. Thread-safe. It keeps the first
 * PX_TRACE_SPANS spans and drops the rest. */
#pragma once

#include "actors/base/status.h"

#include <stdio.h>

typedef struct px_trace px_trace;

enum {
  PX_TRACE_SPANS = 200000,
  PX_WAIT_TRACK = 9999 /* in place of a thread: a step is waiting */
};

/* One block, for free(). NULL when memory runs out. */
px_trace *px_trace_new(void);

/* Records a span that ends now. The two names must outlive px_trace_write. */
void px_trace_add(px_trace *trace, const char *name, const char *kind, uint32_t track,
                  int64_t start_ns);

bool px_trace_is_full(const px_trace *trace);

/* Writes the events of one process as a JSON array. Times are on the wall clock, so that those of
 * several hosts line up. */
PX_MUST_CHECK px_status px_trace_write(const px_trace *trace, uint32_t process,
                                       const char *process_name, FILE *to, px_error *err);
