/* One parser for each type of cell. */
#include "worker/data/formats/table_cells.h"

#include "actors/base/json.h"
#include "worker/data/reader/cell_time.h"

#include <float.h>

#define CURES                                                                                      \
  "\n  Fix the row, name the column in --categorical or --ignore, or allow it with "               \
  "--skip-bad-rows.\n  If it stands for a missing value, give it in --missing."

px_cell_type px_table_type_of(const px_column_block *block, int64_t column) {
  if (column >= block->schema->n_columns) return PX_NO_CELL;
  const uint32_t role = column < 0 ? PX_IGNORED : block->schema->columns[column].role;
  if (role == PX_LIST) return PX_CELL_LIST;
  if (role == PX_VECTOR) return PX_CELL_VECTOR;
  switch (block->raw ? PX_IGNORED : role) {
  case PX_NUMERIC_COLUMN: return PX_CELL_REAL;
  case PX_INTEGER: return PX_CELL_INTEGER;
  case PX_TIME: return PX_CELL_TIME;
  default: return PX_CELL_TEXT;
  }
}

/* A column without a name goes by its place in this file. */
void px_table_name_column(const px_column_block *block, const px_data_file *file, int64_t which,
                          px_error *err) {
  const px_schema *schema = block->schema;
  const uint32_t column =
      which >= 0 ? (uint32_t)which
                 : px_schema_find(schema, which == PX_LABEL_COLUMN ? PX_LABEL : PX_WEIGHT);
  if (column == schema->n_columns) return;
  const uint32_t field = ((const px_table_file *)file->layout)->field_of[column];
  px_error place = {PX_OK, ""};
  px_schema_name_column(
      schema, schema->columns[column].name[0] || field == PX_NO_COLUMN ? column : field, &place);
  px_error_prefix(err, "%s: ", place.text);
}

px_status px_parse_real(const px_schema *schema, px_span text, double *real, px_error *err) {
  if (px_parse_double(text, real)) return PX_OK;
  *real = NAN;
  if (px_number_is_missing(schema->typed, text)) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "\"%.*s\" is not a number%s", PX_SPAN_ARGS(text),
                 px_is_number(text) ? "\n  Say what its comma means, with --decimal comma or point."
                                    : CURES);
}

px_status px_parse_integer(const px_schema *schema, px_span text, int64_t if_missing,
                           int64_t *integer, px_error *err) {
  double value = (double)if_missing;
  if (!px_number_is_missing(schema->typed, text) &&
      (!px_parse_double(text, &value) || value != floor(value) || fabs(value) > 0x1p53))
    return PX_FAIL(
        err, PX_INVALID,
        "\"%.*s\" is not a whole number\n  Fix the row, or name the column in --categorical.",
        PX_SPAN_ARGS(text));
  *integer = (int64_t)value;
  return PX_OK;
}

static px_status parse_time(px_span text, double *seconds, px_error *err) {
  static const double most_seconds = 1e11; /* the year 5138, or 1973 in milliseconds */
  if (px_parse_time(text, seconds)) return PX_OK;
  if (px_parse_double(text, seconds))
    return fabs(*seconds) < most_seconds
               ? PX_OK
               : PX_FAIL(err, PX_INVALID,
                         "\"%.*s\" is too large for epoch seconds\n  If it counts milliseconds, "
                         "divide it by 1000.",
                         PX_SPAN_ARGS(text));
  *seconds = NAN;
  if (px_number_is_missing(true, text)) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "\"%.*s\" is not a time such as 2024-03-26 12:30:00, or epoch seconds" CURES,
                 PX_SPAN_ARGS(text));
}

px_status px_cell_add_id(px_column_block *block, px_span text, size_t row_start, px_cell *cell,
                         px_error *err) {
  const px_span id = px_id_text(block->schema->typed, text);
  if (!id.size) return PX_OK;
  if (block->n_items - row_start == PX_MAX_ROW_IDS) return px_too_many_ids(err);
  PX_RESERVE(block->items, block->item_capacity, block->n_items + 1, err);
  block->items[block->n_items++] = id;
  cell->run.count++;
  return PX_OK;
}

static px_status check_uncut(px_span item, px_error *err) {
  if (item.size < 5 || memcmp(item.at, "... ", 4) != 0) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "NumPy has left out the middle of this array, and written ...\n  Save the table as "
      "Parquet, or make lists of the arrays first.");
}

/* For an item in brackets, which thus has a byte before it. Python's and R's usual escapes are
 * JSON's too. */
static px_status unescape(px_column_block *block, px_span *item, px_error *err) {
  if (!item->size || (item->at[-1] != '"' && item->at[-1] != '\'') ||
      !memchr(item->at, '\\', item->size))
    return PX_OK;
  char *text = NULL;
  PX_TAKE(&block->unescaped, text, item->size + 3, err);
  snprintf(text, item->size + 3, "\"%.*s\"", (int)item->size, item->at);
  if (!px_json_unquote(text))
    return PX_FAIL(err, PX_INVALID,
                   "the list item \"%.*s\" is not escaped as in JSON\n  Write the lists with "
                   "json.dumps, or save the table as Parquet.",
                   PX_SPAN_ARGS(*item));
  *item = px_span_trim(px_span_of(text));
  return PX_OK;
}

static px_status parse_list(px_column_block *block, px_span text, size_t row_start, px_cell *cell,
                            px_error *err) {
  px_list_items items =
      px_list_items_of(block->schema->typed, text, *block->schema->list_separator);
  *cell = (px_cell){.run.first = block->n_items};
  for (px_span item; px_list_items_next(&items, &item);) {
    if (items.bracketed) PX_TRY(check_uncut(item, err));
    if (items.bracketed) PX_TRY(unescape(block, &item, err));
    if (!items.bracketed || !px_span_is(item, "None"))
      PX_TRY(px_cell_add_id(block, item, row_start, cell, err));
  }
  return PX_OK;
}

px_status px_cell_add_float(px_column_block *block, double value, px_cell *cell, px_error *err) {
  if (cell->run.count == PX_MAX_VECTOR)
    return PX_FAIL(err, PX_INVALID, "the vector has more than %d numbers", PX_MAX_VECTOR);
  PX_RESERVE(block->floats, block->float_capacity, block->n_floats + 1, err);
  block->floats[block->n_floats++] = fabs(value) <= FLT_MAX ? (float)value : NAN;
  cell->run.count++;
  return PX_OK;
}

px_status px_cell_check_vector(const px_column_block *block, uint32_t column, px_cell cell,
                               px_error *err) {
  const uint32_t width = block->schema->columns[column].width;
  if (block->raw || !cell.run.count || cell.run.count == width) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "this list of floats has %zu, but the column is a vector of %u\n  Fix the row, name "
      "the column in --list or --ignore, or allow it with --skip-bad-rows.",
      cell.run.count, width);
}

/* With or without brackets, commas and blanks part the numbers too. */
static px_status parse_vector(px_column_block *block, uint32_t column, px_span text, px_cell *cell,
                              px_error *err) {
  px_list_items items = px_list_items_of(true, text, *block->schema->list_separator);
  items.bracketed = true;
  *cell = (px_cell){.run.first = block->n_floats};
  if (px_number_is_missing(true, text)) return PX_OK;
  for (px_span item; px_list_items_next(&items, &item);) {
    double value = 0;
    PX_TRY(check_uncut(item, err));
    PX_TRY(px_parse_real(block->schema, item, &value, err));
    PX_TRY(px_cell_add_float(block, value, cell, err));
  }
  return px_cell_check_vector(block, column, *cell, err);
}

px_status px_cell_parse(px_column_block *block, uint32_t column, px_span text, size_t row_start,
                        px_cell *cell, px_error *err) {
  switch (block->types[column]) {
  case PX_CELL_REAL: return px_parse_real(block->schema, text, &cell->real, err);
  case PX_CELL_INTEGER: return px_parse_integer(block->schema, text, 0, &cell->integer, err);
  case PX_CELL_TIME: return parse_time(text, &cell->real, err);
  case PX_CELL_VECTOR: return parse_vector(block, column, text, cell, err);
  default: return parse_list(block, text, row_start, cell, err);
  }
}
