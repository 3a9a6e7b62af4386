/* Makes cells of a row of stored values, whether they came from a file, a frame or a request. */
#pragma once

#include "worker/data/arrow/record.h"
#include "worker/data/formats/table_file.h"

/* A reader's scratch for one row. */
typedef struct {
  px_stored_value *values; /* one for each field of the file's px_table_file */
  size_t n_values, capacity, record_bytes;
  char *texts; /* of the values that had to be written out */
  size_t text_size, text_capacity;
} px_typed_row;

/* The caller then sets the values, which take `record_bytes` as they are stored. */
PX_MUST_CHECK static inline px_status px_typed_row_begin(px_typed_row *row, size_t n_values,
                                                         size_t record_bytes, px_error *err) {
  PX_RESERVE(row->values, row->capacity, n_values, err);
  row->n_values = n_values;
  row->record_bytes = record_bytes;
  row->text_size = 0;
  return PX_OK;
}

/* The rest of a px_reader's `decode`. */
PX_MUST_CHECK px_status px_typed_row_decode(px_typed_row *row, px_column_block *block,
                                            const px_data_file *file, px_error *err);

/* As a CSV file would have it; empty for PX_NO_COLUMN. */
PX_MUST_CHECK px_status px_typed_row_text(px_typed_row *row, uint32_t field, px_span *text,
                                          px_error *err);

/* A px_reader's `free_scratch`. */
void px_typed_row_free(void *scratch);
