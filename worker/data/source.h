/* A file that is read at any offset. */
#pragma once

#include "actors/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *path; /* must outlive the source; "-" is standard input */
  bool is_open;
  bool is_stream; /* it came as a pipe, which has to be spooled first */
  int descriptor;
  uint64_t size;
} px_source;

PX_MUST_CHECK px_status px_source_open(px_source *source, const char *path, px_error *err);
void px_source_close(px_source *source);

/* Reads exactly `size` bytes. Thread-safe. */
PX_MUST_CHECK px_status px_source_read(const px_source *source, uint64_t offset, void *to,
                                       size_t size, px_error *err);

/* Puts "path:line: " before a message. Reads the file up to `offset` to count the lines. */
void px_source_locate(const px_source *source, uint64_t offset, px_error *err);
