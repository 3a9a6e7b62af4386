/* Where a stream's rows come in: a folder or a pipe. An inlet hands them out in pieces, each a
 * small indexed data set. Where one piece ends and the next begins depends on timing; the order of
 * the rows does not.
 *
 * Its functions are collectives. The first member looks and waits, and tells the others what came.
 */
#pragma once

#include "worker/data/feed/place.h"
#include "worker/data/formats/formats.h"

typedef struct {
  const char *path; /* "-" is standard input */
  px_group *group;
  px_log *log;
  px_data_options options;
  px_schema *schema;
  px_schema_use use; /* by the first piece */
  uint32_t n_threads;
  px_stream_place start; /* zero for the stream's beginning */
  bool samples;          /* the pieces are a sample at first, and come again after `rewind` */
  uint64_t n_first_rows; /* that are waited for in any case, and so can show a pipe's layout */
} px_inlet_spec;

typedef struct px_inlet px_inlet;

typedef struct {
  /* Fills a zeroed piece, unless nothing has come after `wait_ms`. */
  px_status (*next)(px_inlet *inlet, int wait_ms, px_dataset *piece, px_error *err);
  /* Opens all pieces so far as one data set that is not yet indexed, and starts again. */
  px_status (*rewind)(px_inlet *inlet, px_dataset *sample, px_error *err);
  void (*free)(px_inlet *inlet);
} px_inlet_kind;

struct px_inlet {
  const px_inlet_kind *kind;
  px_inlet_spec spec;
  bool ended;           /* no piece will follow */
  bool failed_together; /* every member knows that `next` has failed, so the group can go on */
  uint64_t first_row;   /* of the last piece: those before it were in an earlier one */
  uint64_t folder, changed_ns, n_late_files; /* see px_stream_place */
  uint64_t n_header_lines;                   /* at the top of a pipe */
};

PX_MUST_CHECK px_status px_folder_inlet_new(px_inlet_spec spec, px_inlet **out, px_error *err);
PX_MUST_CHECK px_status px_pipe_inlet_new(px_inlet_spec spec, px_inlet **out, px_error *err);
