/* Finds a table in a file: its separator, its first row, and the field of each column. */
#include "worker/data/formats/table_layout.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/decimals.h"
#include "worker/data/formats/header.h"

enum { CRITEO_COLUMNS = 40, CRITEO_FIRST_HASH = 14 };

/* 0 unless the user gave one. */
static px_status given_separator(const px_data_options *options, char *separator, px_error *err) {
  const char *given = options->separator;
  if (given && (strcmp(given, "tab") == 0 || strcmp(given, "\\t") == 0)) given = "\t";
  if (given && (strlen(given) != 1 || strchr("\"\r\n", *given)))
    return PX_FAIL(err, PX_INVALID, "--separator: \"%s\" is not one character, or the word tab",
                   given);
  *separator = (char)(given ? *given : 0);
  return PX_OK;
}

static char guess_separator(px_sniffer *head) {
  const char found = px_sniffer_find_separator(head);
  return (char)(found ? found : ',');
}

static void cut_table(px_sniffer *head, char separator, const px_schema *schema) {
  head->first.spelling = head->other.spelling = (px_text_style){.keep_bytes = !schema->respells};
  px_sniffer_cut(head, separator);
  px_sniffer_drop_titles(head, separator);
}

/* Finds the first row of the table, and splits it into head->first. */
static px_status find_table(px_data_file *file, px_sniffer *head, const px_schema *schema,
                            px_error *err) {
  cut_table(head, file->separator, schema);
  file->spelling = head->first.spelling;
  file->n_titles = head->n_titles;
  file->n_fields = px_sniffer_width(head, file->separator);
  file->begin = head->n_rows ? (uint64_t)(head->rows[0].at - head->bytes) : file->source.size;
  head->first.count = 0;
  if (!head->n_rows || px_fields_split(&head->first, head->rows[0], file->separator, err) == PX_OK)
    return PX_OK;
  px_error_prefix(err, "column %zu: ", head->first.count + 1);
  px_source_locate(&file->source, file->begin, err);
  return err->status;
}

static void skip_header(px_data_file *file, const px_sniffer *head) {
  file->has_header = true;
  file->n_fields = (uint32_t)head->first.count;
  file->begin = PX_MIN(file->begin + head->rows[0].size + 1, file->source.size);
}

/* The table starts behind this many of the lines that looked like titles. */
static void skip_titles(px_data_file *file, const px_sniffer *head, uint32_t count) {
  const px_span last = count ? head->titles[count - 1] : (px_span){0};
  file->n_titles = count;
  file->begin = count ? (uint64_t)(last.at - head->bytes) + last.size + 1 : head->start;
}

/* Above a table with no header, a word that later rows start with too is a label, and no title. */
static void keep_recurring_titles(px_data_file *file, px_sniffer *head) {
  for (uint32_t i = 0; i < head->n_titles; i++) {
    char word[PX_LABEL_BYTES] = "";
    px_sniffer_split(head, head->titles[i], file->separator);
    if (!head->other.count || !px_text_copy(word, sizeof word, head->other.items[0])) continue;
    for (size_t row = 0; row < head->n_rows; row++)
      if (px_span_is(px_sniffer_field(head, row, 0, file->separator), word)) {
        skip_titles(file, head, i);
        return;
      }
  }
}

static bool looks_like_criteo(const px_data_file *file, px_sniffer *head) {
  if (file->has_header || file->separator != '\t' || file->n_fields != CRITEO_COLUMNS) return false;
  bool any_letter = false;
  for (size_t column = 0; column < CRITEO_COLUMNS; column++) {
    const px_span field = px_sniffer_field(head, 0, column, '\t');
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
static px_status find_field(const px_data_file *file, const px_sniffer *head,
                            const px_schema *schema, px_span name, uint32_t *field, px_error *err) {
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

/* The fields of the group and those to carry, and the style of the numbers. */
static px_status find_extras(px_data_file *file, px_sniffer *head, const px_data_options *options,
                             const px_schema *schema, px_error *err) {
  if (options->group &&
      find_field(file, head, schema, px_span_of(options->group), &file->group_field, err) != PX_OK)
    return px_error_prefix(err, "--group: "), PX_INVALID;
  const char *list = options->carry;
  size_t capacity = 0;
  for (px_span item; px_list_next(&list, &item);) {
    PX_RESERVE(file->carried, capacity, file->n_carried + 1, err);
    if (find_field(file, head, schema, item, &file->carried[file->n_carried++], err) != PX_OK)
      return px_error_prefix(err, "--carry: "), PX_INVALID;
  }
  if ((options->scoring || px_schema_knows_dialect(schema)) &&
      (options->header || !options->header_given))
    file->header = px_header_print_of(file, &head->first, schema);
  return px_decimals_open(file, head, options, schema, err);
}

px_status px_columns_define(px_data_file *file, px_sniffer *head, const px_data_options *options,
                            px_schema *schema, px_error *err) {
  const char *path = file->source.path;
  schema->respells = schema->salted = true;
  PX_TRY(given_separator(options, &file->separator, err));
  if (!file->separator) file->separator = guess_separator(head);
  schema->separator[0] = file->separator;
  PX_TRY(find_table(file, head, schema, err));
  if (!head->n_rows) return PX_FAIL(err, PX_INVALID, "%s has no rows", path);
  uint64_t number = 0;
  const bool label_is_named = options->label && !px_parse_u64(px_span_of(options->label), &number);
  if (options->header_given ? options->header
                            : label_is_named || px_sniffer_has_header(head, file->separator))
    skip_header(file, head);
  else
    keep_recurring_titles(file, head);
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
  PX_TRY(px_column_roles_assign(schema, options, path, err));
  for (uint32_t i = 0; schema->format == PX_FORMAT_CRITEO && i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_UNDECIDED)
      schema->columns[i].role = i < CRITEO_FIRST_HASH ? PX_NUMERIC_COLUMN : PX_CATEGORICAL;
  return find_extras(file, head, options, schema, err);
}

static bool has_width_of(uint32_t width, const px_schema *schema, bool label_optional) {
  return width == schema->n_columns || (label_optional && px_schema_is_unlabelled(schema, width));
}

bool px_columns_fit_training(px_sniffer *head, const px_schema *schema) {
  if (!px_schema_knows_dialect(schema)) return false;
  cut_table(head, *schema->separator, schema);
  const uint32_t width = px_sniffer_width(head, *schema->separator);
  return width > 1 && has_width_of(width, schema, true);
}

typedef enum { NO_FIT, FITS_WIDTH, FITS_NAMES } fit;

/* Uses file->field_of as scratch. */
static px_status try_separator(px_data_file *file, px_sniffer *head, const px_data_options *options,
                               const px_schema *schema, char separator, fit *found, px_error *err) {
  cut_table(head, separator, schema);
  const uint32_t width = px_sniffer_width(head, separator);
  const bool only_separators = !head->n_rows && memchr(head->bytes, separator, head->size);
  *found = only_separators || has_width_of(width, schema, options->scoring) ? FITS_WIDTH : NO_FIT;
  if (!head->n_rows || px_fields_split(&head->first, head->rows[0], separator, err) != PX_OK)
    return PX_OK;
  PX_TRY(px_header_match(&head->first, schema, file->field_of, err));
  if (px_header_has_most_names(&head->first, schema, file->field_of)) *found = FITS_NAMES;
  return PX_OK;
}

/* The training data's separator whenever the text fits it, and else another that fits. Fields may
 * hold the others, so how evenly those split a few rows is only the last resort. */
static px_status choose_separator(px_data_file *file, px_sniffer *head,
                                  const px_data_options *options, const px_schema *schema,
                                  px_error *err) {
  char candidates[] = "?" PX_SEPARATORS;
  candidates[0] =
      (char)(px_schema_knows_dialect(schema) ? *schema->separator : guess_separator(head));
  fit best = NO_FIT, found = NO_FIT;
  for (const char *it = candidates; *it && best != FITS_NAMES; it++) {
    if (it != candidates && (*it == *candidates || !memchr(head->bytes, *it, head->size))) continue;
    PX_TRY(try_separator(file, head, options, schema, *it, &found, err));
    if (found > best) best = found, file->separator = *it;
  }
  if (best == NO_FIT) file->separator = guess_separator(head);
  return PX_OK;
}

static px_status match_by_position(px_data_file *file, px_sniffer *head, const px_schema *schema,
                                   px_error *err) {
  if (!head->n_rows && !memchr(head->bytes, file->separator, head->size) &&
      px_schema_is_unlabelled(schema, 1))
    file->n_fields = 1; /* empty lines alone */
  /* A file to predict on may leave the label out, and then does so in every row. */
  bool unlabelled = px_schema_is_unlabelled(schema, file->n_fields);
  for (size_t row = 0; unlabelled && row < head->n_rows; row++)
    unlabelled = !px_sniffer_field(head, row, file->n_fields, file->separator).size;
  if (!unlabelled && head->n_rows && file->n_fields != schema->n_columns &&
      schema->format != PX_FORMAT_CRITEO)
    return PX_FAIL(err, PX_INVALID,
                   "%s has %u columns and no names to match them by, but the training data has %u",
                   file->source.path, file->n_fields, schema->n_columns);
  for (uint32_t i = 0, field = 0; i < schema->n_columns; i++)
    file->field_of[i] =
        unlabelled && px_column_is_target(schema, &schema->columns[i]) ? PX_NO_COLUMN : field++;
  if (!unlabelled) file->n_fields = schema->n_columns;
  return PX_OK;
}

/* Whether a word can be a value of the file's first field. */
static bool may_start_row(const px_data_file *file, const px_schema *schema, px_span word) {
  uint32_t column = 0;
  while (file->field_of[column] && column + 1 < schema->n_columns) column++;
  const uint32_t role = schema->columns[column].role;
  if (px_field_is_missing(word) || role == PX_CATEGORICAL || role == PX_LIST || role == PX_IGNORED)
    return true;
  for (uint32_t i = 0; role == PX_LABEL && i < schema->signature.head.n_classes; i++)
    if (px_span_is(px_label_canonical(word), schema->signature.head.classes[i].name)) return true;
  return false;
}

/* Above a table with no header, a lone word may be a record whose other fields are missing. */
static px_status keep_records(px_data_file *file, px_sniffer *head, const px_schema *schema,
                              px_error *err) {
  uint32_t n_titles = 0;
  for (; n_titles < head->n_titles; n_titles++) {
    const px_span line = head->titles[n_titles];
    const bool is_full = px_sniffer_split(head, line, file->separator) >= file->n_fields;
    if ((*line.at == '#' && head->other.count != file->n_fields) || !head->other.count ||
        !may_start_row(file, schema, head->other.items[0]))
      continue;
    if (is_full) break;
    px_error_set(err, PX_INVALID,
                 "\"%.*s\" could be a title, or a row that is cut short\n  Delete the line, or "
                 "give it all its separators.",
                 PX_SPAN_ARGS(px_span_trim(line)));
    px_source_locate(&file->source, (uint64_t)(line.at - head->bytes), err);
    return PX_INVALID;
  }
  skip_titles(file, head, n_titles);
  return PX_OK;
}

static px_status refuse_unknown_header(const px_data_file *file, const px_schema *schema,
                                       px_error *err) {
  uint32_t lacking = 0;
  while (lacking < schema->n_columns &&
         (file->field_of[lacking] != PX_NO_COLUMN ||
          px_column_is_target(schema, &schema->columns[lacking]) ||
          schema->columns[lacking].role == PX_IGNORED || !schema->columns[lacking].name[0]))
    lacking++;
  px_error_set(err, PX_INVALID, "the row looks like a header");
  if (lacking < schema->n_columns)
    px_error_append(err, ", but lacks column \"%s\" of the training data\n  Rename the columns",
                    schema->columns[lacking].name);
  else
    px_error_append(err, "\n  Give --header to skip it");
  px_error_append(err, ", or give --no-header if it is data.");
  px_source_locate(&file->source, file->begin, err);
  return PX_INVALID;
}

static px_status find_header(px_data_file *file, const px_sniffer *head,
                             const px_data_options *options, const px_schema *schema,
                             px_error *err) {
  PX_TRY(px_header_match(&head->first, schema, file->field_of, err));
  if (!head->n_rows) return PX_OK;
  if (options->header_given ? options->header
                            : px_header_has_most_names(&head->first, schema, file->field_of) ||
                                  px_header_has_words_for_numbers(&head->first, schema))
    skip_header(file, head);
  else if (!options->header_given && (options->scoring || px_schema_knows_dialect(schema)) &&
           px_header_is_suspected(&head->first, schema, file->field_of))
    return refuse_unknown_header(file, schema, err);
  return PX_OK;
}

px_status px_columns_match(px_data_file *file, px_sniffer *head, const px_data_options *options,
                           const px_schema *schema, px_error *err) {
  PX_ALLOC(file->field_of, schema->n_columns, err);
  PX_TRY(given_separator(options, &file->separator, err));
  if (!file->separator) PX_TRY(choose_separator(file, head, options, schema, err));
  PX_TRY(find_table(file, head, schema, err));
  PX_TRY(find_header(file, head, options, schema, err));
  if (!file->has_header || !px_header_names(schema))
    PX_TRY(match_by_position(file, head, schema, err));
  file->keeps_empty = options->scoring;
  if (!file->has_header && options->scoring) PX_TRY(keep_records(file, head, schema, err));
  if (!file->has_header && !options->scoring && px_schema_knows_dialect(schema))
    keep_recurring_titles(file, head);
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (file->field_of[i] != PX_NO_COLUMN || schema->columns[i].role == PX_IGNORED) continue;
    const bool is_target = px_column_is_target(schema, &schema->columns[i]);
    file->has_label &= !is_target;
    file->lacks_weight |= schema->columns[i].role == PX_WEIGHT;
    if (is_target || schema->columns[i].role == PX_WEIGHT) continue;
    px_error_set(err, PX_INVALID, "%s lacks ", file->source.path);
    px_schema_name_column(schema, i, err);
    px_error_append(err, " of the training data");
    return PX_INVALID;
  }
  return find_extras(file, head, options, schema, err);
}
