/* Opens a file with typed columns, or a frame, and chooses the columns to read. */
#pragma once

#include "worker/data/formats/arrow_file.h"

/* A px_reader's `open` and `free_layout`. */
PX_MUST_CHECK px_status px_arrow_open(px_data_file *file, const px_file_opening *with,
                                      px_error *err);
void px_arrow_layout_free(void *layout);
