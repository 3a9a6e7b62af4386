/* Turns a data file into plain bytes that can be read at any offset. Piped, compressed and UTF-16
 * input is copied once, to a file in $TMPDIR that has no name and so never outlives the process. */
#pragma once

#include "actors/base/text.h"
#include "worker/data/reader/source.h"

#include <stdio.h>

/* Opens such a file, to write and to read. */
PX_MUST_CHECK px_status px_spool_create(FILE **out, px_error *err);

/* The same as a source, whose descriptor is to be written to. */
PX_MUST_CHECK px_status px_spool_open_empty(px_source *spool, px_error *err);

/* The failure of a write to either, by errno. */
px_status px_spool_fail(const char *path, px_error *err);

/* Closes the first, if it is open. After a `status` of PX_OK it takes the place of the source's
 * bytes. */
PX_MUST_CHECK px_status px_spool_adopt(px_source *source, FILE *written, px_status status,
                                       px_error *err);

/* Whether a file that starts like this is other than plain. */
bool px_spool_is_packed(px_span start);

/* Replaces the bytes of an open source with plain ones, unless they are. */
PX_MUST_CHECK px_status px_spool_unpack(px_source *source, px_error *err);

/* px_source_open, and then that. */
PX_MUST_CHECK px_status px_spool_open(px_source *source, const char *path, px_error *err);
