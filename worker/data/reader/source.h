/* A file, or bytes in memory, to be read at any offset. */
#pragma once

#include "actors/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* `size` bytes from `position` on lie at `offset` of the descriptor, or of the bytes. */
typedef struct {
  uint64_t position, offset, size;
} px_extent;

typedef struct {
  const char *path;                /* must outlive the source; "-" is standard input */
  const char *bytes;               /* unless NULL, borrowed, and there is no file */
  struct px_arrow_stream *batches; /* likewise: a table in memory, which can be read once */
  const px_extent *extents;        /* unless NULL, where its bytes are; borrowed, and in order */
  size_t n_extents;
  uint64_t lines_before; /* if it is a later part of a pipe's text */
  bool owns_bytes;       /* closing it frees them */
  bool is_open;
  bool is_stream; /* it came as a pipe, which has to be spooled first */
  int descriptor;
  uint64_t size;
  struct timespec changed_at; /* its status change time when it was opened; 0 for a spooled copy */
  struct timespec written_at; /* likewise, its modification time */
} px_source;

PX_MUST_CHECK px_status px_source_open(px_source *source, const char *path, px_error *err);
void px_source_close(px_source *source);

/* Reads exactly `size` bytes. Thread-safe. */
PX_MUST_CHECK px_status px_source_read(const px_source *source, uint64_t offset, void *to,
                                       size_t size, px_error *err);

/* Whether anything has happened to the file since it was opened. Its bytes may still be the same,
 * as after an append or a chmod. Thread-safe. */
bool px_source_was_touched(const px_source *source);

/* Fails if the file has been written to since it was opened. */
PX_MUST_CHECK px_status px_source_check_unwritten(const px_source *source, px_error *err);

/* The failure of a file whose bytes have changed. */
px_status px_source_changed(const char *path, px_error *err);

/* Puts "path:line: " before a message. Reads the file up to `offset` to count the lines. */
void px_source_locate(const px_source *source, uint64_t offset, px_error *err);
