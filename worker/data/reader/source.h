/* A file, or bytes in memory, to be read at any offset. */
#pragma once

#include "actors/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

typedef struct {
  const char *path;  /* must outlive the source; "-" is standard input */
  const char *bytes; /* unless NULL, the caller's, and there is no file */
  bool is_open;
  bool is_stream; /* it came as a pipe, which has to be spooled first */
  int descriptor;
  uint64_t size;
  struct timespec changed_at; /* its status change time when it was opened; 0 for a spooled copy */
} px_source;

PX_MUST_CHECK px_status px_source_open(px_source *source, const char *path, px_error *err);
void px_source_close(px_source *source);

/* Reads exactly `size` bytes. Thread-safe. */
PX_MUST_CHECK px_status px_source_read(const px_source *source, uint64_t offset, void *to,
                                       size_t size, px_error *err);

/* Whether anything has happened to the file since it was opened. Its bytes may still be the same,
 * as after an append or a chmod. Thread-safe. */
bool px_source_was_touched(const px_source *source);

/* Puts "path:line: " before a message. Reads the file up to `offset` to count the lines. */
void px_source_locate(const px_source *source, uint64_t offset, px_error *err);
