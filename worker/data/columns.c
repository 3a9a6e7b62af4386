/* Headers, and matching between files. */
#include "worker/data/columns.h"

#include "actors/base/memory.h"
#include "worker/data/roles.h"

enum { CRITEO_COLUMNS = 40, CRITEO_FIRST_HASH = 14 };

static void find_spelling(px_data_file *file, px_head *head, const px_data_options *options,
                          const px_schema *schema) {
  const char *in_lists = schema->columns ? schema->list_separator : options->list_separator;
  file->spelling.keep_bytes = !schema->respells;
  if (options->decimal_given)
    file->spelling.decimal = options->decimal;
  else if (schema->respells && !(in_lists && *in_lists == ','))
    file->spelling.decimal = px_head_find_decimal(head, file->separator, schema->decimal);
  head->first.spelling = head->other.spelling = file->spelling;
}

/* Finds the separator and the first row of the table, and splits that into head->first. */
static px_status find_table(px_data_file *file, px_head *head, const px_data_options *options,
                            const px_schema *schema, px_error *err) {
  const char *given = options->separator;
  if (given && (strcmp(given, "tab") == 0 || strcmp(given, "\\t") == 0)) given = "\t";
  if (given && (strlen(given) != 1 || strchr("\"\r\n", *given)))
    return PX_FAIL(err, PX_INVALID, "--separator: \"%s\" is not one character, or the word tab",
                   given);
  file->separator = px_head_find_separator(head);
  if (given) file->separator = *given;
  if (!file->separator) file->separator = ',';
  px_head_cut(head, file->separator);
  find_spelling(file, head, options, schema);
  file->n_titles = px_head_drop_titles(head, file->separator);
  file->n_fields = px_head_width(head, file->separator);
  file->begin = head->n_rows ? (uint64_t)(head->rows[0].at - head->bytes) : file->source.size;
  if (!head->n_rows || px_fields_split(&head->first, head->rows[0], file->separator, err) == PX_OK)
    return PX_OK;
  px_error_prefix(err, "column %zu: ", head->first.count + 1);
  px_source_locate(&file->source, file->begin, err);
  return err->status;
}

static void skip_header(px_data_file *file, const px_head *head) {
  file->has_header = true;
  file->n_fields = (uint32_t)head->first.count;
  file->begin = PX_MIN(file->begin + head->rows[0].size + 1, file->source.size);
}

static bool looks_like_criteo(const px_data_file *file, px_head *head) {
  if (file->has_header || file->separator != '\t' || file->n_fields != CRITEO_COLUMNS) return false;
  bool any_letter = false;
  for (size_t column = 0; column < CRITEO_COLUMNS; column++) {
    const px_span field = px_head_field(head, 0, column, '\t');
    const size_t n_digits = strspn(field.at, "-.0123456789");
    const bool fits = column < CRITEO_FIRST_HASH
                          ? n_digits == field.size
                          : field.size == 8 && strspn(field.at, "0123456789abcdef") == 8;
    if (field.size && !fits) return false;
    any_letter |= n_digits < field.size;
  }
  return any_letter;
}

/* A field of this file, which need not be a column of the training data. */
static px_status find_field(const px_data_file *file, const px_head *head, const px_schema *schema,
                            px_span name, uint32_t *field, px_error *err) {
  char wanted[sizeof schema->columns->name];
  px_text_copy(wanted, sizeof wanted, name);
  for (int caseless = 0; file->has_header && caseless < 2; caseless++)
    for (*field = 0; *field < head->first.count; ++*field)
      if ((caseless ? px_span_is_caseless : px_span_is)(head->first.items[*field], wanted))
        return PX_OK;
  uint64_t number = 0;
  uint32_t column = 0;
  *field = px_parse_u64(name, &number) ? (uint32_t)PX_MIN(number - 1, PX_NO_COLUMN)
           : px_column_find(schema, name, &column, err) == PX_OK ? file->field_of[column]
                                                                 : PX_NO_COLUMN;
  if (*field < file->n_fields || !head->n_rows) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s has no column \"%s\"", file->source.path, wanted);
}

/* The fields of the group, of the lists, and those to carry. */
static px_status find_extras(px_data_file *file, const px_head *head,
                             const px_data_options *options, const px_schema *schema,
                             px_error *err) {
  if (options->group &&
      find_field(file, head, schema, px_span_of(options->group), &file->group_field, err) != PX_OK)
    return px_error_prefix(err, "--group: "), PX_INVALID;
  PX_ALLOC(file->spelling.lists, file->n_fields, err);
  file->spelling.n_lists = file->n_fields;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_LIST && file->field_of[i] < file->n_fields)
      file->spelling.lists[file->field_of[i]] = true;
  const char *list = options->carry;
  size_t capacity = 0;
  for (px_span item; px_list_next(&list, &item);) {
    PX_RESERVE(file->carried, capacity, file->n_carried + 1, err);
    if (find_field(file, head, schema, item, &file->carried[file->n_carried++], err) != PX_OK)
      return px_error_prefix(err, "--carry: "), PX_INVALID;
  }
  return PX_OK;
}

px_status px_columns_define(px_data_file *file, px_head *head, const px_data_options *options,
                            px_schema *schema, px_error *err) {
  const char *path = file->source.path;
  schema->respells = schema->salted = true;
  PX_TRY(find_table(file, head, options, schema, err));
  schema->decimal = file->spelling.decimal;
  if (!head->n_rows) return PX_FAIL(err, PX_INVALID, "%s has no rows", path);
  uint64_t number = 0;
  const bool label_is_named = options->label && !px_parse_u64(px_span_of(options->label), &number);
  if (options->header_given ? options->header
                            : label_is_named || px_head_has_header(head, file->separator))
    skip_header(file, head);
  if (file->n_fields < 2)
    return PX_FAIL(err, PX_INVALID,
                   "%s has one column: no tab, semicolon, comma or pipe splits its rows\n  Give "
                   "--separator, or --format.",
                   path);
  if (!options->format_given && looks_like_criteo(file, head)) schema->format = PX_FORMAT_CRITEO;
  if (schema->format == PX_FORMAT_CRITEO) file->n_fields = CRITEO_COLUMNS;
  PX_ALLOC(schema->columns, file->n_fields, err);
  PX_ALLOC(file->field_of, file->n_fields, err);
  schema->n_columns = file->n_fields;
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    px_column *column = &schema->columns[i];
    file->field_of[i] = i;
    column->role = PX_UNDECIDED;
    if (file->has_header && i < head->first.count &&
        !px_text_copy(column->name, sizeof column->name, head->first.items[i]))
      return PX_FAIL(err, PX_INVALID, "%s: the name of column %u is longer than %zu bytes", path,
                     i + 1, sizeof column->name - 1);
  }
  PX_TRY(px_roles_assign(schema, options, path, err));
  for (uint32_t i = 0; schema->format == PX_FORMAT_CRITEO && i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_UNDECIDED)
      schema->columns[i].role = i < CRITEO_FIRST_HASH ? PX_NUMERIC_COLUMN : PX_CATEGORICAL;
  return find_extras(file, head, options, schema, err);
}

/* The field with this column's name. Columns that share a name match in their order. */
static uint32_t find_name(const px_schema *schema, uint32_t column, const px_fields *names) {
  const char *name = schema->columns[column].name;
  if (column < names->count && px_span_is(names->items[column], name)) return column;
  for (int caseless = 0; caseless < 2; caseless++) {
    bool (*same)(px_span, const char *) = caseless ? px_span_is_caseless : px_span_is;
    uint32_t n_earlier = 0;
    for (uint32_t i = 0; i < column; i++)
      n_earlier += same(px_span_of(schema->columns[i].name), name);
    for (uint32_t field = 0; field < names->count; field++)
      if (same(names->items[field], name) && n_earlier-- == 0) return field;
  }
  return PX_NO_COLUMN;
}

/* Whether every column that the schema knows to hold numbers starts with a word here. */
static bool starts_with_words(const px_schema *schema, const px_fields *first) {
  uint32_t n_numeric = 0;
  double number = 0;
  for (uint32_t i = 0; i < PX_MIN(schema->n_columns, first->count); i++) {
    if (px_parse_double(first->items[i], &number)) return false;
    n_numeric +=
        schema->columns[i].role == PX_NUMERIC_COLUMN && !px_field_is_missing(first->items[i]);
  }
  return n_numeric > 0 && first->count == schema->n_columns;
}

static px_status match_by_position(px_data_file *file, px_head *head, const px_schema *schema,
                                   px_error *err) {
  /* One field short in every row: a file to predict on, which leaves the label out. */
  bool unlabelled = file->n_fields + 1 == schema->n_columns;
  for (size_t row = 0; unlabelled && row < head->n_rows; row++)
    unlabelled = !px_head_field(head, row, file->n_fields, file->separator).size;
  if (!unlabelled && head->n_rows && file->n_fields != schema->n_columns &&
      schema->format != PX_FORMAT_CRITEO)
    return PX_FAIL(err, PX_INVALID,
                   "%s has %u columns and no names to match them by, but the training data has %u",
                   file->source.path, file->n_fields, schema->n_columns);
  for (uint32_t i = 0, field = 0; i < schema->n_columns; i++)
    file->field_of[i] = unlabelled && schema->columns[i].role == PX_LABEL ? PX_NO_COLUMN : field++;
  file->n_fields = schema->n_columns - unlabelled;
  return PX_OK;
}

px_status px_columns_match(px_data_file *file, px_head *head, const px_data_options *options,
                           const px_schema *schema, px_error *err) {
  PX_TRY(find_table(file, head, options, schema, err));
  PX_ALLOC(file->field_of, schema->n_columns, err);
  uint32_t n_named = 0, n_found = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    file->field_of[i] = head->n_rows ? find_name(schema, i, &head->first) : PX_NO_COLUMN;
    n_named += schema->columns[i].name[0] != '\0';
    n_found += schema->columns[i].name[0] && file->field_of[i] != PX_NO_COLUMN;
  }
  const bool seems_header = 2 * n_found > PX_MIN(n_named, head->first.count) - (n_found > 0) ||
                            starts_with_words(schema, &head->first);
  if (head->n_rows && (options->header_given ? options->header : seems_header))
    skip_header(file, head);
  if (!file->has_header || !n_named) PX_TRY(match_by_position(file, head, schema, err));
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (file->field_of[i] != PX_NO_COLUMN || schema->columns[i].role == PX_IGNORED) continue;
    file->has_label &= schema->columns[i].role != PX_LABEL;
    file->lacks_weight |= schema->columns[i].role == PX_WEIGHT;
    if (schema->columns[i].role == PX_LABEL || schema->columns[i].role == PX_WEIGHT) continue;
    px_error_set(err, PX_INVALID, "%s lacks ", file->source.path);
    px_schema_name_column(schema, i, err);
    px_error_append(err, " of the training data");
    return PX_INVALID;
  }
  return find_extras(file, head, options, schema, err);
}
