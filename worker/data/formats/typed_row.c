/* A value whose type fits its column's role goes straight into its cell. Any other is written out
 * as a CSV file would have it, and parsed like one. */
#include "worker/data/formats/typed_row.h"

#include "worker/data/formats/table_cells.h"
#include "worker/data/reader/cell_time.h"

static double as_written(px_stored_value value) {
  const double real = px_stored_real(value);
  return value.tag == PX_STORED_FLOAT ? px_float_as_written((float)real) : real;
}

static bool is_real(px_stored_value value) {
  return value.tag == PX_STORED_FLOAT || value.tag == PX_STORED_DOUBLE;
}

/* Of a value that is no list. There must be room. */
static px_span write_out(px_typed_row *row, px_stored_value value) {
  if (value.tag == PX_LONG_TEXT) return value.bytes;
  char *to = row->texts + row->text_size;
  const px_span text = is_real(value)
                           ? px_number_text(as_written(value), to)
                           : px_time_text(as_written(value), value.tag == PX_STORED_DATE, to);
  row->text_size += text.size;
  return text;
}

/* Before a row's first text. A stored byte gives less than eight, and a list may be written twice:
 * as its items and as a whole. */
static px_status make_room(px_typed_row *row, px_error *err) {
  if (!row->text_size)
    PX_RESERVE(row->texts, row->text_capacity, 16 * row->record_bytes + PX_TEXT_PADDING, err);
  return PX_OK;
}

/* Replaces the value with its text, which for a list is [a, b]. */
static px_status make_text(px_typed_row *row, px_stored_value *value, px_error *err) {
  if (value->tag == PX_LONG_TEXT) return PX_OK;
  PX_TRY(make_room(row, err));
  const size_t start = row->text_size;
  if (value->tag == PX_STORED_LIST) {
    row->texts[row->text_size++] = '[';
    for (const char *at = value->bytes.at, *end = at + value->bytes.size; at < end;) {
      const px_stored_value item = px_record_next(&at);
      const px_span text = write_out(row, item);
      if (item.tag == PX_LONG_TEXT)
        memcpy(row->texts + row->text_size, text.at, text.size), row->text_size += text.size;
      if (at < end) row->texts[row->text_size++] = ',', row->texts[row->text_size++] = ' ';
    }
    row->texts[row->text_size++] = ']';
  } else {
    write_out(row, *value);
  }
  *value = (px_stored_value){{row->texts + start, row->text_size - start}, PX_LONG_TEXT};
  return PX_OK;
}

px_status px_typed_row_text(px_typed_row *row, uint32_t field, px_span *text, px_error *err) {
  *text = (px_span){"", 0};
  if (field == PX_NO_COLUMN) return PX_OK;
  PX_TRY(make_text(row, &row->values[field], err));
  *text = row->values[field].bytes;
  return PX_OK;
}

static px_status fill_run(px_column_block *block, uint32_t column, px_typed_row *row, px_span items,
                          size_t row_start, px_cell *cell, px_error *err) {
  const bool is_vector = block->types[column] == PX_CELL_VECTOR;
  *cell = (px_cell){.run.first = is_vector ? block->n_floats : block->n_items};
  for (const char *at = items.at; at < items.at + items.size;) {
    px_stored_value item = px_record_next(&at);
    double real = 0;
    if (is_vector && is_real(item)) {
      real = px_stored_real(item);
    } else {
      PX_TRY(make_text(row, &item, err));
      if (is_vector) PX_TRY(px_parse_real(block->schema, item.bytes, &real, err));
    }
    PX_TRY(is_vector ? px_cell_add_float(block, real, cell, err)
                     : px_cell_add_id(block, item.bytes, row_start, cell, err));
  }
  return is_vector ? px_cell_check_vector(block, column, *cell, err) : PX_OK;
}

/* For a value that is not text. Returns PX_PENDING once it has been made text instead. */
static px_status fill_cell(px_column_block *block, uint32_t column, px_typed_row *row,
                           px_stored_value *value, size_t row_start, px_cell *cell, px_error *err) {
  const px_cell_type type = block->types[column];
  if (value->tag == PX_STORED_LIST && (type == PX_CELL_LIST || type == PX_CELL_VECTOR))
    return fill_run(block, column, row, value->bytes, row_start, cell, err);
  if (value->tag == PX_STORED_LIST && !block->raw &&
      block->schema->columns[column].role == PX_CATEGORICAL)
    return PX_FAIL(err, PX_INVALID, "the row has a list, but the column takes one category");
  if (is_real(*value) && type == PX_CELL_TEXT && block->raw)
    return *cell = px_raw_number(as_written(*value)), PX_OK;
  if (type == (is_real(*value) ? PX_CELL_REAL : PX_CELL_TIME) && value->tag != PX_STORED_LIST)
    return cell->real = as_written(*value), PX_OK;
  PX_TRY(make_text(row, value, err));
  return PX_PENDING;
}

static px_status drop_missing(px_typed_row *row, const char *words, px_error *err) {
  for (px_stored_value *value = row->values; value < row->values + row->n_values; value++) {
    if (is_real(*value)) PX_TRY(make_text(row, value, err));
    if (value->tag == PX_LONG_TEXT && px_field_is_among(value->bytes, words)) value->bytes.size = 0;
  }
  return PX_OK;
}

px_status px_typed_row_decode(px_typed_row *row, px_column_block *block, const px_data_file *file,
                              px_error *err) {
  const px_table_file *table = file->layout;
  if (*block->schema->missing) PX_TRY(drop_missing(row, block->schema->missing, err));
  /* Every cell passes through here, so what it needs is in locals. */
  const px_cell_type *types = block->types;
  const uint32_t *field_of = table->field_of, n_columns = block->n_columns;
  const size_t stride = block->capacity, first_item = block->n_items;
  px_stored_value *values = row->values, absent = {{"", 0}, PX_LONG_TEXT};
  px_cell *cell = px_cells(block, 0) + block->n_rows;
  for (uint32_t i = 0; i < n_columns; i++, cell += stride) {
    px_stored_value *value = field_of[i] == PX_NO_COLUMN ? &absent : &values[field_of[i]];
    px_status status = value->tag == PX_LONG_TEXT
                           ? PX_PENDING
                           : fill_cell(block, i, row, value, first_item, cell, err);
    if (status == PX_PENDING)
      status = px_cell_fill(block, i, types[i], value->bytes, first_item, cell, err);
    if (status != PX_OK) return px_table_name_column(block, file, i, err), status;
  }
  px_cell *weight = &px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows];
  PX_TRY(px_typed_row_text(row, table->weight_field, &weight->text, err));
  if (table->weight_field == PX_NO_COLUMN) weight->text = (px_span){"1", 1};
  PX_TRY(px_typed_row_text(row, table->label_field,
                           &px_cells(block, PX_LABEL_COLUMN)[block->n_rows].text, err));
  return px_typed_row_text(row, table->group_field,
                           &px_cells(block, PX_GROUP_COLUMN)[block->n_rows].text, err);
}

void px_typed_row_free(void *scratch) {
  px_typed_row *row = scratch;
  free(row->values);
  free(row->texts);
}
