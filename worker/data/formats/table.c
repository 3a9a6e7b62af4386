/* The reader of text tables. It splits each row once, and gives every column's field the type that
 * its role asks for. */
#include "actors/base/memory.h"
#include "worker/data/formats/header.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_cells.h"
#include "worker/data/formats/table_columns.h"
#include "worker/data/formats/table_layout.h"

static px_status open_table(px_data_file *file, const px_file_opening *with, px_error *err) {
  px_table_file *table = NULL;
  PX_ALLOC(table, 1, err);
  file->layout = table;
  table->file = file;
  return (with->draft ? px_table_define : px_table_match)(table, with, err);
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

/* Whether each of the row's lines would be a full row if its quotes were text. Prose has commas, so
 * between commas or semicolons it takes a whole line inside the quotes to tell. */
static bool has_stray_quotes(const px_table_file *table, px_span row, size_t n_split) {
  const char separator = table->syntax.separator;
  size_t n_fields = 1, n_lines = 1;
  if (n_split >= table->n_fields && !memchr(row.at, '\n', row.size)) return false;
  for (size_t i = 0; i < row.size; i++) {
    if (row.at[i] == '\n' && n_fields != table->n_fields) return false;
    n_lines += row.at[i] == '\n';
    const bool parts =
        row.at[i] == separator && (!table->syntax.doubled || row.at[i + 1] == separator);
    n_fields = row.at[i] == '\n' ? 1 : n_fields + parts;
    i += parts && table->syntax.doubled;
  }
  return n_fields == table->n_fields && n_fields > 1 &&
         (n_lines > 2 || (separator != ',' && separator != ';'));
}

static px_status check_width(const px_table_file *table, px_span row, const px_fields *fields,
                             px_error *err) {
  for (size_t i = table->n_fields; i < fields->count; i++)
    if (fields->items[i].size)
      return PX_FAIL(err, PX_INVALID,
                     "column %zu: the row has %zu fields, but the table has %u columns\n  Put "
                     "quotes round fields that hold the separator%s.",
                     i + 1, fields->count, table->n_fields,
                     !table->syntax.backslash && memchr(row.at, '\\', row.size)
                         ? ", or give --escape backslash"
                         : "");
  const px_span trimmed = px_span_trim(row);
  if (fields->count < table->n_fields && table->syntax.strict && !table->syntax.backslash &&
      trimmed.size && trimmed.at[trimmed.size - 1] == '\\')
    return PX_FAIL(
        err, PX_INVALID,
        "the row is cut short behind a backslash\n  If it goes on in the next line, give "
        "--escape backslash.");
  if (fields->count < table->n_fields && table->syntax.blanks)
    return PX_FAIL(err, PX_INVALID,
                   "the row has %zu fields, but the table has %u columns\n  Write NA for a missing "
                   "value, or give --separator ' ' if each space parts two fields.",
                   fields->count, table->n_fields);
  if (fields->had_quotes && table->syntax.strict && has_stray_quotes(table, row, fields->count))
    return PX_FAIL(
        err, PX_INVALID,
        "two quotes enclose what looks like other fields or rows\n  Give --quote none if "
        "quotes are plain text here, or --quote double if they are not.");
  return PX_OK;
}

static px_status add_constants(const px_table_file *table, px_fields *fields, px_error *err) {
  PX_RESERVE(fields->items, fields->capacity, table->n_fields + table->n_constants, err);
  while (fields->count < table->n_fields) fields->items[fields->count++] = (px_span){"", 0};
  fields->count = table->n_fields;
  for (size_t i = 0; i < table->n_constants; i++)
    fields->items[fields->count++] = px_span_of(table->constants[i]);
  return PX_OK;
}

static px_status split_row(const px_table_file *table, px_span row, px_dialect dialect,
                           px_fields *fields, bool *reordered, px_error *err) {
  fields->dialect = dialect;
  if (px_fields_split(fields, row, table->syntax, err) != PX_OK)
    return px_error_prefix(err, "column %zu: ", fields->count + 1);
  if (fields->count != table->n_fields || fields->had_quotes)
    PX_TRY(check_width(table, row, fields, err));
  if (table->header.size && px_header_recurs(table->header, fields, reordered))
    return PX_FAIL(
        err, PX_INVALID, "the row is a header%s",
        *reordered
            ? " with the columns in another order, so it cannot be skipped\n  "
              "Give the rows from here on as a file or a pipe of their own, under this header."
            : ", as when files were joined\n  Delete it, or give the files one by one.");
  return table->n_constants ? add_constants(table, fields, err) : PX_OK;
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span text, px_error *err) {
  (void)row;
  const px_table_file *table = file->layout;
  px_fields *scratch = (px_fields *)block->scratch + block->n_rows;
  PX_TRY(split_row(table, text, table->dialect, scratch, &block->has_moved_columns, err));
  /* Every cell passes through here, so what it needs is in locals. */
  const px_fields fields = {.items = scratch->items, .count = scratch->count};
  const px_cell_type *types = block->types;
  const uint32_t *field_of = table->field_of, n_columns = block->n_columns;
  const size_t stride = block->capacity, first_item = block->n_items;
  px_cell *cell = px_cells(block, 0) + block->n_rows;
  for (uint32_t i = 0; i < n_columns; i++, cell += stride) {
    if (px_cell_fill(block, i, types[i], px_field_text(&fields, field_of[i]), first_item, cell,
                     err) != PX_OK)
      return px_table_name_column(block, file, i, err), err->status;
  }
  px_cells(block, PX_LABEL_COLUMN)[block->n_rows].text = px_field_text(&fields, table->label_field);
  px_cells(block, PX_GROUP_COLUMN)[block->n_rows].text = px_field_text(&fields, table->group_field);
  px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows].text =
      table->weight_field == PX_NO_COLUMN ? (px_span){"1", 1}
                                          : px_field_text(&fields, table->weight_field);
  return PX_OK;
}

/* Whatever the file's style of numbers. */
static px_status carry(px_column_block *block, const px_data_file *file, px_span text,
                       px_span *texts, px_error *err) {
  const px_table_file *table = file->layout;
  px_fields *fields = (px_fields *)block->scratch;
  PX_TRY(split_row(table, text, (px_dialect){0}, fields, &block->has_moved_columns, err));
  for (uint32_t i = 0; i < table->n_carried; i++)
    texts[i] = px_field_text(fields, table->carried[i]);
  return PX_OK;
}

static void free_fields(void *fields) { px_fields_free(fields); }

const px_reader px_table_reader = {open_table,
                                   px_lines_index,
                                   px_lines_cut,
                                   px_table_type_of,
                                   decode,
                                   .name_column = px_table_name_column,
                                   describe,
                                   carry,
                                   px_table_file_free,
                                   free_fields,
                                   sizeof(px_fields)};
