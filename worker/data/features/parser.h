/* Turns rows of text into a batch. docs/data.md defines the keys and the scaling. */
#pragma once

#include "worker/data/reader/row_buffer.h"
#include "worker/spec/batch.h"

/* One thread's tools and the batch it last made. */
typedef struct px_parser px_parser;

/* With `labels_optional`, a label that is missing or unknown reads as NaN instead of failing. */
PX_MUST_CHECK px_status px_parser_new(const px_dataset *data, const px_schema *schema,
                                      bool labels_optional, px_parser **out, px_error *err);
void px_parser_free(px_parser **parser);

/* `tensors` stay valid until the next call. A bad row's error names its file, line and column. */
PX_MUST_CHECK px_status px_parser_run(px_parser *parser, const px_row_buffer *buffer,
                                      const px_row *rows, size_t n_rows, px_tensor *tensors,
                                      px_error *err);

/* Whether one row would parse. The error does not yet name the line. */
PX_MUST_CHECK px_status px_parser_check(px_parser *parser, const px_row_buffer *buffer,
                                        const px_row *row, px_error *err);

/* Fields that a short row lacks are empty. */
static inline px_span px_field_text(const px_fields *fields, uint32_t field) {
  return field < fields->count ? fields->items[field] : (px_span){"", 0};
}

/* A row's fields by the schema's columns. */
static inline px_span px_column_text(const px_data_file *file, const px_fields *fields,
                                     uint32_t column) {
  return px_field_text(fields, file->field_of[column]);
}

/* Splits a row of a table and checks its width. The error does not yet name the line. */
PX_MUST_CHECK px_status px_split_row(const px_data_file *file, px_span row, px_fields *fields,
                                     px_error *err);
