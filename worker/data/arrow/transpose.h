/* Writes the rows of an Arrow batch as records (record.h). */
#pragma once

#include "worker/data/arrow/leaves.h"

/* Start it zeroed. */
typedef struct {
  char *bytes;
  size_t size, capacity;
  struct px_arrow_cursor *cursors;
  size_t cursor_capacity;
} px_records;

/* Replaces the records with the rows from *row on, until about a megabyte is full, and moves *row
 * behind them. A row that fails is then *row, and the error names its column. */
PX_MUST_CHECK px_status px_records_write(px_records *records, const px_arrow_leaves *leaves,
                                         const px_arrow_array *batch, int64_t *row, px_error *err);
void px_records_free(px_records *records);
