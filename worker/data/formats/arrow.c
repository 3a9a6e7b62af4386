/* The reader of Parquet, Arrow IPC, ORC and frames, whose rows are spooled records. */
#include "worker/data/formats/arrow_layout.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_cells.h"
#include "worker/data/formats/typed_row.h"
#include "worker/data/reader/row_buffer.h"

static px_status cut(px_row_buffer *buffer, const px_data_file *file, px_row row, px_error *err) {
  (void)file;
  for (; row.at < buffer->size; row.at += row.size, row.position += sizeof row.size + row.size) {
    memcpy(&row.size, buffer->bytes + row.at, sizeof row.size);
    row.at += sizeof row.size;
    PX_RESERVE(buffer->rows, buffer->row_capacity, buffer->n_rows + 1, err);
    buffer->rows[buffer->n_rows++] = row;
  }
  return PX_OK;
}

static px_status unpack(px_typed_row *row, const px_table_file *table, px_span record,
                        px_error *err) {
  PX_TRY(px_typed_row_begin(row, table->n_fields + table->n_constants, record.size, err));
  px_stored_value *value = row->values;
  for (const char *at = record.at; value < row->values + table->n_fields;)
    *value++ = px_record_next(&at);
  for (size_t i = 0; i < table->n_constants; i++)
    *value++ = (px_stored_value){px_span_of(table->constants[i]), PX_LONG_TEXT};
  return PX_OK;
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *place,
                        px_span record, px_error *err) {
  (void)place;
  px_typed_row *row = (px_typed_row *)block->scratch + block->n_rows;
  PX_TRY(unpack(row, file->layout, record, err));
  return px_typed_row_decode(row, block, file, err);
}

static px_status carry(px_column_block *block, const px_data_file *file, px_span record,
                       px_span *texts, px_error *err) {
  const px_table_file *table = file->layout;
  px_typed_row *row = (px_typed_row *)block->scratch;
  PX_TRY(unpack(row, table, record, err));
  for (uint32_t i = 0; i < table->n_carried; i++)
    PX_TRY(px_typed_row_text(row, table->carried[i], &texts[i], err));
  return PX_OK;
}

static void describe(const px_data_file *file, px_error *text) {
  const px_arrow_layout *layout = file->layout;
  if (layout) px_error_set(text, PX_OK, "%s", px_arrow_format_names[layout->input.format]);
}

const px_reader px_arrow_reader = {px_arrow_open,
                                   px_arrow_index,
                                   cut,
                                   px_table_type_of,
                                   decode,
                                   "row",
                                   px_table_name_column,
                                   describe,
                                   carry,
                                   px_arrow_layout_free,
                                   px_typed_row_free,
                                   sizeof(px_typed_row)};
