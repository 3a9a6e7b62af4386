/* A place between two rows of a stream, which a checkpoint stores. */
#pragma once

#include "actors/base/status.h"

enum { PX_STREAM_NAME_BYTES = 1024 };

typedef struct {
  uint64_t rows, n_skipped; /* all before it, and the bad ones among those */
  uint64_t lines; /* of a pipe, before it: also those that are no rows, but no header at the top */
  /* In a folder. */
  uint64_t folder;                 /* see px_stream_folder_id */
  char file[PX_STREAM_NAME_BYTES]; /* that has the row before it; its path within the folder */
  uint64_t file_rows, fingerprint; /* that file's rows before it */
  bool file_done;                  /* those were all that it had */
  uint64_t changed_ns;             /* the latest change to a file that had been seen by then */
  uint64_t n_late_files;           /* that came or changed after their turn */
} px_stream_place;

/* Adds it to a text, as "after ...". */
void px_stream_place_describe(const px_stream_place *place, px_error *text);

/* A hash of the real path of a folder; 0 for anything else. */
uint64_t px_stream_folder_id(const char *path);
