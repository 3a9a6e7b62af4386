/* What the readers of text share, whose rows are lines. */
#pragma once

#include "worker/data/reader/index.h"
#include "worker/data/reader/row_buffer.h"

/* The start of such a file's `layout`. Without one, lines have no fields and no quotes. */
typedef struct {
  char separator;
  uint32_t n_fields;
  bool keeps_empty; /* a record whose fields are all empty is a row */
} px_line_syntax;

PX_MUST_CHECK px_status px_lines_index(px_indexer *self, px_group *group, px_error *err);
PX_MUST_CHECK px_status px_lines_cut(px_row_buffer *buffer, const px_data_file *file, px_row row,
                                     px_error *err);
void px_lines_locate(const px_data_file *file, uint64_t offset, px_error *err);
