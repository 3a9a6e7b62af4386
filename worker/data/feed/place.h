/* A place between two rows of a stream, which a checkpoint stores. */
#pragma once

#include "actors/base/status.h"

enum { PX_STREAM_NAME_BYTES = 1024 };

typedef struct {
  uint64_t rows, n_skipped; /* all before it, and the bad ones among those */
  /* In a folder. */
  char file[PX_STREAM_NAME_BYTES]; /* that has the row before it; its path within the folder */
  uint64_t file_rows, fingerprint; /* that file's rows before it; both 0 if those are all it has */
  uint64_t changed_ns;             /* the latest change to a file that had been seen by then */
} px_stream_place;

/* Adds it to a text, as "after ...". */
void px_stream_place_describe(const px_stream_place *place, px_error *text);
