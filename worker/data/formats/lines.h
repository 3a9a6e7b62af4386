/* What the readers of text share, whose rows are lines. A file's `layout` is a px_table_file, or
 * NULL if its lines have no fields and no quotes. */
#pragma once

#include "worker/data/reader/index.h"
#include "worker/data/reader/row_buffer.h"

PX_MUST_CHECK px_status px_lines_index(px_indexer *self, px_group *group, px_error *err);
PX_MUST_CHECK px_status px_lines_cut(px_row_buffer *buffer, const px_data_file *file, px_row row,
                                     px_error *err);

/* How many bytes at the start of the text are rows whose ends have come. */
size_t px_lines_whole(const px_data_file *file, px_span text);

bool px_lines_have_header(const px_data_file *file);
