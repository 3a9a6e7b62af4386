/* The finished files of a stream's folder at one moment, in the order of the stream.
 *
 * That is the byte order of their paths without a compression suffix. So a.csv and a.csv.gz are one
 * file of the stream, and a listing has only one of them. */
#pragma once

#include "actors/base/status.h"

typedef struct {
  char *path;
  uint64_t version; /* differs once the file was replaced or written to */
  uint64_t changed_ns;
  bool is_empty;
  bool has_twin; /* it has been seen with another compression suffix */
  /* What the stream has made of it; see arrivals.h. */
  bool is_late;
  uint64_t n_rows; /* that were read by this job */
} px_listed_file;

typedef struct {
  px_listed_file *files;
  size_t count, capacity;
} px_listing;

/* Fills a zeroed listing. `base_bytes` of each path lie before the name within the folder. */
PX_MUST_CHECK px_status px_listing_read(px_listing *self, const char *folder, size_t base_bytes,
                                        px_error *err);
void px_listing_free(px_listing *self);

/* As strcmp, in the order of the stream. */
int px_stream_order(const char *path, const char *other);

/* The number of files up to that path, and the file that it stands for or NULL. */
size_t px_listing_count_up_to(const px_listing *self, const char *path);
px_listed_file *px_listing_find(const px_listing *self, const char *path);

/* A file whose name differs from the next one's only in a number of another width, or NULL. */
const px_listed_file *px_listing_find_unpadded(const px_listing *self);

/* Whether a file is text that was written to a moment ago, and ends in the middle of a line. */
bool px_is_half_written(const char *path);
