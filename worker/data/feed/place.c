/* The wording is the same in the log and in inspect, where scripts look for it. */
#include "worker/data/feed/place.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void px_stream_place_describe(const px_stream_place *place, px_error *text) {
  px_error_append(text, "after %" PRIu64 " rows of the stream", place->rows);
  if (place->file_done)
    px_error_append(text, ", up to the end of %s", place->file);
  else if (*place->file)
    px_error_append(text, ", up to row %" PRIu64 " of %s", place->file_rows, place->file);
  if (place->lines) px_error_append(text, ", in %" PRIu64 " lines of the pipe", place->lines);
}

uint64_t px_stream_folder_id(const char *path) {
  px_path real;
  if (strcmp(path, "-") == 0 || !px_folder_has(path, ".") || !realpath(path, real.text)) return 0;
  return px_hash_bytes(real.text, strlen(real.text), 0);
}
