/* Progress and errors for people. On a terminal the progress line rewrites itself; elsewhere it is
 * a plain line now and then. Control characters from users' data never reach the terminal.
 * Every function accepts a NULL log, or a zeroed one, and then says nothing. */
#pragma once

#include "actors/base/status.h"

#include <stdio.h>

typedef struct {
  FILE *stream;
  const char *program;
  bool terminal;
  bool progress_shown; /* the cursor stands behind a progress line */
  int64_t progress_at_ms;
  char warnings[8192]; /* those given so far, a line each, for as long as they fit */
} px_log;

px_log px_log_open(FILE *stream, const char *program);

PX_PRINTF(2) void px_log_line(px_log *log, const char *format, ...);

/* A line that starts with "warning: ". The same one is given only once. */
PX_PRINTF(2) void px_log_warn(px_log *log, const char *format, ...);

/* Skipped when the last one was shown too recently. */
PX_PRINTF(2) void px_log_progress(px_log *log, const char *format, ...);

void px_log_error(px_log *log, const px_error *err);
