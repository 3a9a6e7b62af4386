/* What the binary readers share, whose rows all have the file's `row_bytes`. */
#pragma once

#include "worker/data/reader/index.h"
#include "worker/data/reader/row_buffer.h"

PX_MUST_CHECK px_status px_records_index(px_indexer *self, px_group *group, px_error *err);
PX_MUST_CHECK px_status px_records_cut(px_row_buffer *buffer, const px_data_file *file, px_row row,
                                       px_error *err);
