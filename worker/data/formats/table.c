/* The reader of text tables. It splits each row once, and gives every column's field the type that
 * its role asks for. */
#include "actors/base/memory.h"
#include "worker/data/formats/header.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_layout.h"

#include <math.h>

static uint32_t column_with(const px_schema *schema, px_role role) {
  uint32_t column = 0;
  while (column < schema->n_columns && schema->columns[column].role != role) column++;
  return column;
}

static px_status open_table(px_data_file *file, const px_file_opening *with, px_error *err) {
  const px_schema *schema = with->schema;
  px_table_file *table = NULL;
  PX_ALLOC(table, 1, err);
  file->layout = table;
  table->file = file;
  PX_TRY((with->draft ? px_table_define : px_table_match)(table, with, err));
  const uint32_t label = column_with(schema, PX_LABEL), weight = column_with(schema, PX_WEIGHT);
  table->label_field = label < schema->n_columns ? table->field_of[label] : PX_NO_COLUMN;
  table->weight_field = weight < schema->n_columns ? table->field_of[weight] : PX_NO_COLUMN;
  file->layout_hash = px_hash_bytes(table->field_of, schema->n_columns * sizeof(uint32_t), 0);
  return PX_OK;
}

static void free_layout(void *layout) {
  px_table_file *table = layout;
  free(table->field_of);
  free(table->carried);
  free(table->dialect.uses);
  free(table->signs);
}

static void describe(const px_data_file *file, px_error *text) {
  const px_table_file *table = file->layout;
  if (!table) return;
  px_error_append(text, table->has_header ? ", with a header" : ", no header");
  if (table->dialect.decimal == PX_DECIMAL_COMMA) px_error_append(text, ", decimal commas");
  if (table->n_titles)
    px_error_append(text, ", %u title line%s skipped", table->n_titles,
                    table->n_titles > 1 ? "s" : "");
}

static px_cell_type type_of(const px_column_block *block, int64_t column) {
  if (column >= block->schema->n_columns) return PX_NO_CELL;
  switch (column < 0 || block->raw ? PX_IGNORED : block->schema->columns[column].role) {
  case PX_NUMERIC_COLUMN: return PX_CELL_REAL;
  case PX_INTEGER: return PX_CELL_INTEGER;
  case PX_LIST: return PX_CELL_LIST;
  default: return PX_CELL_TEXT;
  }
}

/* A column without a name goes by its place in this file. */
static void name_column(const px_column_block *block, const px_data_file *file, int64_t which,
                        px_error *err) {
  const px_schema *schema = block->schema;
  const uint32_t column =
      which >= 0 ? (uint32_t)which
                 : column_with(schema, which == PX_LABEL_COLUMN ? PX_LABEL : PX_WEIGHT);
  if (column == schema->n_columns) return;
  const uint32_t field = ((const px_table_file *)file->layout)->field_of[column];
  px_error place = {PX_OK, ""};
  px_schema_name_column(
      schema, schema->columns[column].name[0] || field == PX_NO_COLUMN ? column : field, &place);
  px_error_prefix(err, "%s: ", place.text);
}

/* Reads up to three digits, as most numbers in click logs are, and none as NaN. It does not branch
 * on their number, which cannot be predicted. */
static bool read_small_count(px_span text, double *real) {
  static const uint32_t first_units[] = {0, 0, 10, 100}, middle_units[] = {0, 0, 0, 10};
  static const double if_empty[] = {NAN, 0, 0, 0};
  if (text.size > 3) return false;
  const size_t end = text.size - (text.size > 0);
  const uint32_t first = (uint32_t)(text.at[0] - '0'), middle = (uint32_t)(text.at[end / 2] - '0'),
                 last = (uint32_t)(text.at[end] - '0');
  *real = first * first_units[text.size] + middle * middle_units[text.size] + last +
          if_empty[text.size];
  return (PX_MAX(PX_MAX(first, middle), last) & -(uint32_t)(text.size > 0)) <= 9;
}

static px_status parse_real(px_span text, double *real, px_error *err) {
  if (read_small_count(text, real) || px_parse_double(text, real)) return PX_OK;
  *real = NAN;
  if (px_field_is_missing(text)) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "\"%.*s\" is not a number\n  %s", PX_SPAN_ARGS(text),
                 px_is_number(text)
                     ? "Say what its comma means, with --decimal comma or point."
                     : "Fix the row, name the column in --categorical or --ignore, or allow it "
                       "with --skip-bad-rows.");
}

static px_status parse_integer(px_span text, int64_t *integer, px_error *err) {
  double value = 0;
  if (!px_field_is_missing(text) &&
      (!px_parse_double(text, &value) || value != floor(value) || fabs(value) > 0x1p53))
    return PX_FAIL(
        err, PX_INVALID,
        "\"%.*s\" is not a whole number\n  Fix the row, or name the column in --categorical.",
        PX_SPAN_ARGS(text));
  *integer = (int64_t)value;
  return PX_OK;
}

/* `row_start` is where the row's items begin. */
static px_status parse_list(px_column_block *block, px_span text, size_t row_start, px_cell *cell,
                            px_error *err) {
  PX_RESERVE(block->items, block->item_capacity,
             block->n_items + PX_MIN(text.size / 2 + 2, PX_MAX_ROW_IDS + 2), err);
  cell->run.first = block->n_items;
  while (px_items_next(&text, block->schema->list_separator, &block->items[block->n_items]))
    if (++block->n_items - row_start > PX_MAX_ROW_IDS) return px_too_many_ids(err);
  cell->run.count = block->n_items - cell->run.first;
  return PX_OK;
}

static px_status split_row(const px_table_file *table, px_span row, px_fields *fields,
                           px_error *err) {
  fields->dialect = table->dialect;
  if (px_fields_split(fields, row, table->separator, err) != PX_OK)
    return px_error_prefix(err, "column %zu: ", fields->count + 1);
  for (size_t i = table->n_fields; i < fields->count; i++)
    if (fields->items[i].size)
      return PX_FAIL(err, PX_INVALID,
                     "column %zu: the row has %zu fields, but the table has %u columns\n  Put "
                     "quotes round fields that hold the separator.",
                     i + 1, fields->count, table->n_fields);
  if (!table->header.size || !px_header_recurs(table->header, fields)) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "the row is a header, as when files were joined\n  Delete it, or give the files one by one.");
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span text, px_error *err) {
  (void)row;
  const px_table_file *table = file->layout;
  px_fields *scratch = (px_fields *)block->scratch + block->n_rows;
  PX_TRY(split_row(table, text, scratch, err));
  /* Every cell passes through here, so what it needs is in locals. */
  const px_fields fields = {.items = scratch->items, .count = scratch->count};
  const px_cell_type *types = block->types;
  const uint32_t *field_of = table->field_of, n_columns = block->n_columns;
  const size_t stride = block->capacity, first_item = block->n_items;
  px_cell *cell = px_cells(block, 0) + block->n_rows;
  for (uint32_t i = 0; i < n_columns; i++, cell += stride) {
    const px_span field = cell->text = px_field_text(&fields, field_of[i]);
    if (types[i] == PX_CELL_TEXT) continue;
    const px_status status = types[i] == PX_CELL_REAL ? parse_real(field, &cell->real, err)
                             : types[i] == PX_CELL_INTEGER
                                 ? parse_integer(field, &cell->integer, err)
                                 : parse_list(block, field, first_item, cell, err);
    if (status != PX_OK) return name_column(block, file, i, err), status;
  }
  px_cells(block, PX_LABEL_COLUMN)[block->n_rows].text = px_field_text(&fields, table->label_field);
  px_cells(block, PX_GROUP_COLUMN)[block->n_rows].text = px_field_text(&fields, table->group_field);
  px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows].text =
      table->weight_field == PX_NO_COLUMN ? (px_span){"1", 1}
                                          : px_field_text(&fields, table->weight_field);
  return PX_OK;
}

static void free_fields(void *fields) { px_fields_free(fields); }

const px_reader px_table_reader = {
    open_table, px_lines_index, px_lines_cut, type_of,          decode, .name_column = name_column,
    describe,   free_layout,    free_fields,  sizeof(px_fields)};
