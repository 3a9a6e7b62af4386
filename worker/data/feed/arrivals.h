/* Watches a folder, and names the files that are moved into it in the byte order of their paths.
 *
 * It keeps one listing, so its memory follows the files that are there, and not those that ever
 * were. A file that comes or changes after its turn is never named; it draws a warning. */
#pragma once

#include "actors/base/file.h"
#include "actors/base/log.h"

/* With a file of this name in the folder, no more are to come. */
#define PX_END_MARK "_END"

typedef struct {
  char *path;
  uint64_t version; /* differs once the file was replaced or written to */
  uint64_t changed_ns;
  bool is_empty;
} px_listed_file;

typedef struct {
  px_listed_file *files;
  size_t count, capacity;
} px_listing;

/* Zero it, and set the first three members; to go on from a place, also the next three. */
typedef struct {
  const char *folder;
  size_t base_bytes; /* of a path, before the name within the folder */
  px_log *log;
  px_path passed;         /* the last file that has had its turn */
  uint64_t changed_ns;    /* the latest change to any file that was listed */
  bool is_passed_checked; /* the caller reads that file, and so sees whether it has changed */

  px_listing listing;
  size_t next, n_safe; /* the files of the listing that are still to be named */
  bool is_listed, is_marked;
  int64_t stale_at_ns;
} px_arrivals;

/* Waits up to `wait_ms` for a file. `path` is left empty if there is none; *ended tells that there
 * never will be. */
PX_MUST_CHECK px_status px_arrivals_next(px_arrivals *self, int wait_ms, px_path *path, bool *ended,
                                         px_error *err);

void px_arrivals_free(px_arrivals *self);
