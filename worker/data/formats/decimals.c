/* Each file keeps the signs of its first rows by field, since the types of the training data's
 * columns are not known yet when it is opened. */
#include "worker/data/formats/decimals.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/readers.h"

static bool has_word_classes(const px_schema *schema) {
  double number = 0;
  for (uint32_t i = 0; i < schema->signature.head.n_classes; i++)
    if (!px_parse_double(px_span_of(schema->signature.head.classes[i].name), &number)) return true;
  return false;
}

static px_field_use use_of(const px_schema *schema, uint32_t column, px_decimal_signs signs) {
  const px_field_use by_values =
      signs.n_words > signs.n_numbers / 50 ? PX_CATEGORY_FIELD : PX_NUMBER_FIELD;
  switch (schema->columns[column].role) {
  case PX_UNDECIDED: return by_values;
  case PX_LABEL: return has_word_classes(schema) ? PX_CATEGORY_FIELD : by_values;
  case PX_IGNORED: return PX_UNUSED_FIELD;
  case PX_CATEGORICAL: return PX_CATEGORY_FIELD;
  case PX_TIME:
  case PX_VECTOR:
  case PX_LIST: return PX_LIST_FIELD;
  default: return PX_NUMBER_FIELD;
  }
}

static void set_dialect(px_table_file *table, const px_data_options *options,
                        const px_schema *schema) {
  px_dialect *dialect = &table->dialect;
  unsigned marks = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    const uint32_t field = table->field_of[i];
    if (field >= dialect->n_uses) continue;
    dialect->uses[field] = (uint8_t)use_of(schema, i, table->signs[field]);
    if (dialect->uses[field] == PX_NUMBER_FIELD) marks |= table->signs[field].marks;
  }
  /* Between commas, a decimal comma needs quotes. A file that was rewritten so may have lost it. */
  const bool rewritten =
      table->syntax.separator == ',' && *schema->separator && *schema->separator != ',';
  const px_decimal usual =
      rewritten && schema->decimal == PX_DECIMAL_COMMA ? PX_DECIMAL_PLAIN : schema->decimal;
  dialect->decimal = options->decimal_given ? options->decimal
                     : schema->respells     ? px_decimal_of(marks, usual)
                                            : PX_DECIMAL_PLAIN;
  dialect->rival_trained = dialect->decimal != schema->decimal;
  dialect->rival = options->decimal_given || !px_schema_knows_dialect(schema) ? dialect->decimal
                   : dialect->rival_trained || schema->decimal != PX_DECIMAL_COMMA
                       ? schema->decimal
                       : PX_DECIMAL_PLAIN;
}

static void add_value(px_decimal_signs *signs, const px_schema *schema, const px_fields *row,
                      uint32_t field) {
  if (field < row->count && !px_number_is_missing(schema->typed, row->items[field]))
    px_decimal_signs_add(signs, row->items[field]);
}

static bool may_hold_numbers(const px_column *column) {
  return column->role != PX_CATEGORICAL && column->role != PX_LIST && column->role != PX_IGNORED;
}

px_status px_decimals_open(px_table_file *table, const px_file_opening *with, px_error *err) {
  const px_schema *schema = with->schema;
  px_sniffer *sniffer = with->sniffer;
  PX_ALLOC(table->signs, table->n_fields, err);
  PX_ALLOC(table->dialect.uses, table->n_fields, err);
  table->dialect.n_uses = table->n_fields;
  for (size_t row = table->has_header; row < sniffer->n_rows; row++) {
    px_sniffer_split(sniffer, sniffer->rows[row]);
    for (uint32_t i = 0; i < schema->n_columns; i++)
      if (table->field_of[i] < table->n_fields && may_hold_numbers(&schema->columns[i]))
        add_value(&table->signs[table->field_of[i]], schema, &sniffer->other, table->field_of[i]);
  }
  set_dialect(table, with->options, schema);
  return PX_OK;
}

typedef struct {
  px_row_buffer buffer;
  px_fields fields;
  px_decimal_signs *signs; /* by column */
} first_block;

static px_status find_style(first_block *self, const px_dataset *data, const px_schema *schema,
                            uint32_t *style, px_error *err) {
  PX_ALLOC(self->signs, schema->n_columns, err);
  PX_TRY(px_row_buffer_read(&self->buffer, data, 0, err));
  for (const px_row *row = self->buffer.rows; row < PX_END(self->buffer.rows, self->buffer.n_rows);
       row++) {
    const px_table_file *table = data->files[row->file].layout;
    self->fields.dialect.missing = table->dialect.missing;
    /* A row that does not split is reported when it is parsed. */
    if (px_fields_split(&self->fields, px_row_buffer_text(&self->buffer, row), table->syntax,
                        err) != PX_OK)
      continue;
    for (uint32_t i = 0; i < schema->n_columns; i++)
      if (may_hold_numbers(&schema->columns[i]))
        add_value(&self->signs[i], schema, &self->fields, table->field_of[i]);
  }
  unsigned marks = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (use_of(schema, i, self->signs[i]) == PX_NUMBER_FIELD) marks |= self->signs[i].marks;
  *style = px_decimal_of(marks, PX_DECIMAL_PLAIN);
  return PX_OK;
}

px_status px_decimals_settle(px_dataset *data, const px_data_options *options, px_schema *schema,
                             bool *changed, px_error *err) {
  *changed = false;
  if (data->reader != &px_table_reader || !data->n_rows) return PX_OK;
  first_block block = {0};
  schema->decimal = options->decimal;
  const px_status status =
      options->decimal_given ? PX_OK : find_style(&block, data, schema, &schema->decimal, err);
  px_row_buffer_free(&block.buffer);
  px_fields_free(&block.fields);
  free(block.signs);
  PX_TRY(status);
  for (size_t i = 0; i < data->n_files; i++) {
    px_table_file *table = data->files[i].layout;
    if (!table) continue;
    const uint32_t before = table->dialect.decimal;
    set_dialect(table, options, schema);
    *changed |= table->dialect.decimal != before;
  }
  return PX_OK;
}
