/* Watches a folder, and names the files that are moved into it in the order of the stream.
 *
 * It keeps one listing, so its memory follows the files that are there, and not those that ever
 * were. The last file that was named is named again if it changes. Any other that comes or changes
 * after its turn is never named; it draws one warning. */
#pragma once

#include "actors/base/file.h"
#include "actors/base/log.h"
#include "worker/data/feed/listing.h"
#include "worker/data/feed/place.h"

/* With a file of this name in the folder, no more are to come. */
#define PX_END_MARK "_END"

/* Zero it, and set the first three members. */
typedef struct {
  const char *folder;
  size_t base_bytes; /* of a path, before the name within the folder */
  px_log *log;
  px_path passed;      /* the last file that has had its turn */
  uint64_t changed_ns; /* the latest change to any file that was listed */
  uint64_t n_late;

  px_listing listing;
  size_t next, n_safe; /* the files of the listing that are still to be named */
  bool repeats;        /* `passed` is the first of those */
  bool is_listed, is_marked, has_hinted;
  int64_t stale_at_ns;
} px_arrivals;

/* Before the first file is named: goes on from a place, with that place's file if it is there.
 * Fails if that file is gone and had rows left. */
PX_MUST_CHECK px_status px_arrivals_go_to(px_arrivals *self, const px_stream_place *place,
                                          px_error *err);

/* Waits up to `wait_ms` for a file. `path` is left empty if there is none; *ended tells that there
 * never will be. */
PX_MUST_CHECK px_status px_arrivals_next(px_arrivals *self, int wait_ms, px_path *path, bool *ended,
                                         px_error *err);

/* Notes how many rows of a file were read, for the warning if it changes. */
void px_arrivals_count_rows(px_arrivals *self, const char *path, uint64_t n_rows);

void px_arrivals_free(px_arrivals *self);
