/* The wording is the same in the log and in inspect, where scripts look for it. */
#include "worker/data/feed/place.h"

#include <inttypes.h>

void px_stream_place_describe(const px_stream_place *place, px_error *text) {
  px_error_append(text, "after %" PRIu64 " rows of the stream", place->rows);
  if (place->file_rows)
    px_error_append(text, ", up to row %" PRIu64 " of %s", place->file_rows, place->file);
  else if (*place->file)
    px_error_append(text, ", up to the end of %s", place->file);
}
