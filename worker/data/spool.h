/* Turns a data file into plain bytes that can be read at any offset. Piped, compressed and UTF-16
 * input is copied once, to a file in $TMPDIR that has no name and so never outlives the process. */
#pragma once

#include "worker/data/source.h"

/* As px_source_open. "-" is standard input. */
PX_MUST_CHECK px_status px_spool_open(px_source *source, const char *path, px_error *err);
