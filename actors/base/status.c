/* The one table of statuses, and message formatting. */
#include "actors/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
  const char *name;
  int exit_code;
} statuses[PX_STATUS_COUNT] = {
    [PX_OK] = {"ok", 0},
    [PX_PENDING] = {"pending", 1},
    [PX_INVALID] = {"invalid input", 2},
    [PX_IO] = {"input or output failed", 1},
    [PX_NO_MEMORY] = {"out of memory", 1},
    [PX_TIMEOUT] = {"timed out", 1},
    [PX_PEER] = {"peer lost", 1},
    [PX_PROTOCOL] = {"protocol error", 1},
    [PX_DENIED] = {"key refused", 2},
    [PX_NUMERIC] = {"not a finite number", 2}, /* the same job would diverge again */
    [PX_ABORTED] = {"stopped by another worker", 1},
    [PX_FULL] = {"limit reached", 1},
    [PX_INTERNAL] = {"internal error", 1},
    [PX_STOPPED] = {"stopped on request", 75},
};

const char *px_status_name(px_status status) { return statuses[status].name; }

int px_status_exit_code(px_status status) { return statuses[status].exit_code; }

void px_error_set(px_error *err, px_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  err->status = status;
  vsnprintf(err->text, sizeof err->text, format, args);
  va_end(args);
}

px_status px_error_prefix(px_error *err, const char *format, ...) {
  const px_error rest = *err;
  va_list args;
  va_start(args, format);
  vsnprintf(err->text, sizeof err->text, format, args);
  va_end(args);
  px_error_append(err, "%s", rest.text);
  return err->status;
}

void px_error_append(px_error *err, const char *format, ...) {
  const size_t used = strlen(err->text);
  va_list args;
  va_start(args, format);
  vsnprintf(err->text + used, sizeof err->text - used, format, args);
  va_end(args);
}
