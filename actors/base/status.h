/* Statuses and error messages.
 *
 * A function that can fail returns a px_status and describes the failure in a px_error. A
 * constructor stores its object in *out even when it fails half way, so the caller's one clean-up
 * path frees it; every px_noun_free accepts NULL and half-built objects. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PX_MUST_CHECK __attribute__((warn_unused_result))
#define PX_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* The numbers travel in error replies: append, never renumber. */
typedef enum {
  PX_OK = 0,
  PX_PENDING = 1, /* not a failure: the work ends later */
  PX_INVALID = 2, /* bad options or input */
  PX_IO = 3,
  PX_NO_MEMORY = 4,
  PX_TIMEOUT = 5,
  PX_PEER = 6, /* another process died or fell silent */
  PX_PROTOCOL = 7,
  PX_DENIED = 8,
  PX_NUMERIC = 9,
  PX_ABORTED = 10, /* another worker failed and knows why */
  PX_FULL = 11,
  PX_INTERNAL = 12,
  PX_STOPPED = 13, /* on request, after a checkpoint */
  PX_STATUS_COUNT
} px_status;

typedef struct {
  px_status status;
  char text[1024]; /* what failed; lines after the first say what to do */
} px_error;

const char *px_status_name(px_status status);

/* 0 done, 1 worth a retry, 2 a retry would fail the same way, 75 stopped on request. */
int px_status_exit_code(px_status status);

PX_PRINTF(3) void px_error_set(px_error *err, px_status status, const char *format, ...);

/* Puts context in front of the message, and returns the status. */
PX_PRINTF(2) px_status px_error_prefix(px_error *err, const char *format, ...);

/* Adds to the end of the message; text that does not fit is cut. */
PX_PRINTF(2) void px_error_append(px_error *err, const char *format, ...);

#define PX_FAIL(err, status, ...) (px_error_set(err, status, __VA_ARGS__), (px_status)(status))

#define PX_TRY(call)                                                                               \
  do {                                                                                             \
    const px_status px_tried = (call);                                                             \
    if (px_tried != PX_OK) return px_tried;                                                        \
  } while (0)
