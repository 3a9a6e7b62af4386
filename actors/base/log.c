/* Writes each line with one call, so lines of several processes do not mix. */
#include "actors/base/log.h"

#include "actors/base/system.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { LINE_BYTES = 2048, TERMINAL_EVERY_MS = 100, PLAIN_EVERY_MS = 5000 };

/* 0 when the stream is no terminal. mpirun may hand a rank a 0x0 pty whatever its own output is,
 * so isatty alone is not enough. */
static int terminal_columns(FILE *stream) {
  struct winsize size;
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

px_log px_log_open(FILE *stream, const char *program) {
  const char *term = getenv("TERM");
  const bool terminal = terminal_columns(stream) > 0 && !(term && strcmp(term, "dumb") == 0);
  return (px_log){stream, program, terminal, .progress_at_ms = px_now_ms()};
}

static void emit(px_log *log, bool transient, const char *format, va_list args) {
  char line[LINE_BYTES];
  vsnprintf(line, sizeof line, format, args);
  for (char *c = line; *c; c++)
    if (((unsigned char)*c < ' ' && *c != '\n') || *c == '\x7f') *c = *c == '\t' ? ' ' : '?';
  const int width = transient ? terminal_columns(log->stream) - 1 : LINE_BYTES;
  fprintf(log->stream, "%s%.*s%s", log->progress_shown ? "\r\x1b[K" : "", width, line,
          transient ? "" : "\n");
  fflush(log->stream);
  if (log->terminal) log->progress_shown = transient;
}

void px_log_line(px_log *log, const char *format, ...) {
  if (!log || !log->stream) return;
  va_list args;
  va_start(args, format);
  emit(log, false, format, args);
  va_end(args);
}

void px_log_warn(px_log *log, const char *format, ...) {
  if (!log) return;
  char text[LINE_BYTES];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  if (strstr(log->warnings, text)) return;
  const size_t used = strlen(log->warnings);
  if (used + strlen(text) + 1 < sizeof log->warnings)
    snprintf(log->warnings + used, sizeof log->warnings - used, "%s\n", text);
  px_log_line(log, "warning: %s", text);
}

void px_log_progress(px_log *log, const char *format, ...) {
  if (!log || !log->stream) return;
  const int64_t now_ms = px_now_ms();
  if (now_ms - log->progress_at_ms < (log->terminal ? TERMINAL_EVERY_MS : PLAIN_EVERY_MS)) return;
  log->progress_at_ms = now_ms;
  va_list args;
  va_start(args, format);
  emit(log, log->terminal, format, args);
  va_end(args);
}

void px_log_error(px_log *log, const px_error *err) {
  if (log) px_log_line(log, "%s: %s", log->program, err->text);
}
