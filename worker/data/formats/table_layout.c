/* Finds a table in a file: its separator, its first row, and the field of each column. */
#include "worker/data/formats/table_layout.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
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

static char guess_separator(px_sniffer *sniffer) {
  const char found = px_sniffer_find_separator(sniffer);
  return (char)(found ? found : ',');
}

static void cut_table(px_sniffer *sniffer, char separator, const px_schema *schema) {
  sniffer->first.dialect = sniffer->other.dialect = (px_dialect){.keep_bytes = !schema->respells};
  px_sniffer_cut(sniffer, separator);
  px_sniffer_drop_titles(sniffer);
}

/* Finds the first row of the table, and splits it into sniffer->first. */
static px_status find_table(px_table_file *table, px_sniffer *sniffer, const px_schema *schema,
                            px_error *err) {
  cut_table(sniffer, table->separator, schema);
  table->dialect = sniffer->first.dialect;
  table->n_titles = sniffer->n_titles;
  table->n_fields = px_sniffer_width(sniffer);
  table->file->begin =
      sniffer->n_rows ? (uint64_t)(sniffer->rows[0].at - sniffer->bytes) : table->file->source.size;
  sniffer->first.count = 0;
  if (!sniffer->n_rows ||
      px_fields_split(&sniffer->first, sniffer->rows[0], table->separator, err) == PX_OK)
    return PX_OK;
  px_error_prefix(err, "column %zu: ", sniffer->first.count + 1);
  px_source_locate(&table->file->source, table->file->begin, err);
  return err->status;
}

static void skip_header(px_table_file *table, const px_sniffer *sniffer) {
  table->has_header = true;
  table->n_fields = (uint32_t)sniffer->first.count;
  table->file->begin =
      PX_MIN(table->file->begin + sniffer->rows[0].size + 1, table->file->source.size);
}

/* The table starts behind this many of the lines that looked like titles. */
static void skip_titles(px_table_file *table, const px_sniffer *sniffer, uint32_t count) {
  const px_span last = count ? sniffer->titles[count - 1] : (px_span){0};
  table->n_titles = count;
  table->file->begin =
      count ? (uint64_t)(last.at - sniffer->bytes) + last.size + 1 : sniffer->start;
}

/* Above a table with no header, a word that later rows start with too is a label, and no title. */
static void keep_recurring_titles(px_table_file *table, px_sniffer *sniffer) {
  for (uint32_t i = 0; i < sniffer->n_titles; i++) {
    char word[PX_LABEL_BYTES] = "";
    px_sniffer_split(sniffer, sniffer->titles[i]);
    if (!sniffer->other.count || !px_text_copy(word, sizeof word, sniffer->other.items[0]))
      continue;
    for (size_t row = 0; row < sniffer->n_rows; row++)
      if (px_sniffer_split(sniffer, sniffer->rows[row]) &&
          px_span_is(px_field_text(&sniffer->other, 0), word)) {
        skip_titles(table, sniffer, i);
        return;
      }
  }
}

static bool looks_like_criteo(const px_table_file *table, const px_sniffer *sniffer) {
  if (table->has_header || table->separator != '\t' || table->n_fields != CRITEO_COLUMNS)
    return false;
  bool any_letter = false;
  for (uint32_t column = 0; column < CRITEO_COLUMNS; column++) {
    const px_span field = px_field_text(&sniffer->first, column);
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
static px_status find_field(const px_table_file *table, const px_sniffer *sniffer,
                            const px_schema *schema, px_span name, uint32_t *field, px_error *err) {
  char wanted[sizeof schema->columns->name];
  px_text_copy(wanted, sizeof wanted, name);
  for (int caseless = 0; table->has_header && caseless < 2; caseless++)
    for (*field = 0; *field < sniffer->first.count; ++*field)
      if ((caseless ? px_span_is_caseless : px_span_is)(sniffer->first.items[*field], wanted))
        return PX_OK;
  uint64_t number = 0;
  uint32_t column = 0;
  *field = px_parse_u64(name, &number) ? (uint32_t)PX_MIN(number - 1, PX_NO_COLUMN)
           : px_column_find(schema, name, &column, err) == PX_OK ? table->field_of[column]
                                                                 : PX_NO_COLUMN;
  if (*field < table->n_fields || !sniffer->n_rows) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s has no column \"%s\"", table->file->source.path, wanted);
}

/* The fields of the group and those to carry, and the style of the numbers. */
static px_status find_extras(px_table_file *table, const px_file_opening *with, px_error *err) {
  const px_data_options *options = with->options;
  if (options->group && find_field(table, with->sniffer, with->schema, px_span_of(options->group),
                                   &table->group_field, err) != PX_OK)
    return px_error_prefix(err, "--group: ");
  const char *list = options->carry;
  size_t capacity = 0;
  for (px_span item; px_list_next(&list, &item);) {
    PX_RESERVE(table->carried, capacity, table->n_carried + 1, err);
    if (find_field(table, with->sniffer, with->schema, item, &table->carried[table->n_carried++],
                   err) != PX_OK)
      return px_error_prefix(err, "--carry: ");
  }
  if ((options->scoring || px_schema_knows_dialect(with->schema)) &&
      (options->header || !options->header_given))
    table->header = px_header_print_of(table, &with->sniffer->first, with->schema);
  return px_decimals_open(table, with, err);
}

px_status px_table_define(px_table_file *table, const px_file_opening *with, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  const px_data_options *options = with->options;
  px_schema *schema = with->draft;
  const char *path = table->file->source.path;
  schema->respells = schema->salted = true;
  PX_TRY(given_separator(options, &table->separator, err));
  if (!table->separator) table->separator = guess_separator(sniffer);
  schema->separator[0] = table->separator;
  PX_TRY(find_table(table, sniffer, schema, err));
  if (!sniffer->n_rows) return PX_FAIL(err, PX_INVALID, "%s has no rows", path);
  uint64_t number = 0;
  const bool label_is_named = options->label && !px_parse_u64(px_span_of(options->label), &number);
  if (options->header_given ? options->header : label_is_named || px_sniffer_has_header(sniffer))
    skip_header(table, sniffer);
  else
    keep_recurring_titles(table, sniffer);
  if (table->n_fields < 2)
    return PX_FAIL(err, PX_INVALID,
                   "%s has one column: no tab, semicolon, comma or pipe splits its rows\n  Give "
                   "--separator, or --format.",
                   path);
  if (!options->format_given && looks_like_criteo(table, sniffer))
    schema->format = PX_FORMAT_CRITEO;
  if (schema->format == PX_FORMAT_CRITEO) table->n_fields = CRITEO_COLUMNS;
  PX_ALLOC(schema->columns, table->n_fields, err);
  PX_ALLOC(table->field_of, table->n_fields, err);
  schema->n_columns = table->n_fields;
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    px_column *column = &schema->columns[i];
    table->field_of[i] = i;
    column->role = PX_UNDECIDED;
    if (table->has_header && i < sniffer->first.count &&
        !px_text_copy(column->name, sizeof column->name, sniffer->first.items[i]))
      return PX_FAIL(err, PX_INVALID, "%s: the name of column %u is longer than %zu bytes", path,
                     i + 1, sizeof column->name - 1);
  }
  PX_TRY(px_column_roles_assign(schema, options, path, err));
  if (px_is_imported(&schema->signature)) PX_TRY(px_binding_assign(schema, options, err));
  for (uint32_t i = 0; schema->format == PX_FORMAT_CRITEO && i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_UNDECIDED)
      schema->columns[i].role = i < CRITEO_FIRST_HASH ? PX_NUMERIC_COLUMN : PX_CATEGORICAL;
  return find_extras(table, with, err);
}

static bool has_width_of(uint32_t width, const px_schema *schema, bool label_optional) {
  return width == schema->n_columns || (label_optional && px_schema_is_unlabelled(schema, width));
}

bool px_table_fits_training(px_sniffer *sniffer, const px_schema *schema) {
  if (!px_schema_knows_dialect(schema)) return false;
  cut_table(sniffer, *schema->separator, schema);
  const uint32_t width = px_sniffer_width(sniffer);
  return width > 1 && has_width_of(width, schema, true);
}

typedef enum { NO_FIT, FITS_WIDTH, FITS_NAMES } fit;

/* Uses table->field_of as scratch. */
static px_status try_separator(px_table_file *table, const px_file_opening *with, char separator,
                               fit *found, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  cut_table(sniffer, separator, with->schema);
  const uint32_t width = px_sniffer_width(sniffer);
  const bool only_separators = !sniffer->n_rows && memchr(sniffer->bytes, separator, sniffer->size);
  *found = only_separators || has_width_of(width, with->schema, with->options->scoring) ? FITS_WIDTH
                                                                                        : NO_FIT;
  if (!sniffer->n_rows ||
      px_fields_split(&sniffer->first, sniffer->rows[0], separator, err) != PX_OK)
    return PX_OK;
  PX_TRY(px_header_match(&sniffer->first, with->schema, table->field_of, err));
  if (px_header_has_most_names(&sniffer->first, with->schema, table->field_of)) *found = FITS_NAMES;
  return PX_OK;
}

/* The training data's separator whenever the text fits it, and else another that fits. Fields may
 * hold the others, so how evenly those split a few rows is only the last resort. */
static px_status choose_separator(px_table_file *table, const px_file_opening *with,
                                  px_error *err) {
  char candidates[] = "?" PX_SEPARATORS;
  candidates[0] = (char)(px_schema_knows_dialect(with->schema) ? *with->schema->separator
                                                               : guess_separator(with->sniffer));
  fit best = NO_FIT, found = NO_FIT;
  for (const char *it = candidates; *it && best != FITS_NAMES; it++) {
    if (it != candidates &&
        (*it == *candidates || !memchr(with->sniffer->bytes, *it, with->sniffer->size)))
      continue;
    PX_TRY(try_separator(table, with, *it, &found, err));
    if (found > best) best = found, table->separator = *it;
  }
  if (best == NO_FIT) table->separator = guess_separator(with->sniffer);
  return PX_OK;
}

/* How many fields of the first rows are unlike their columns. SIZE_MAX if a row has too many. */
static size_t count_misfits(px_sniffer *sniffer, const px_schema *schema, bool unlabelled) {
  size_t count = 0;
  for (size_t row = 0; row < sniffer->n_rows; row++) {
    px_sniffer_split(sniffer, sniffer->rows[row]);
    uint32_t field = 0;
    for (const px_column *it = schema->columns; it < PX_END(schema->columns, schema->n_columns);
         it++)
      if (!unlabelled || !px_column_is_target(schema, it))
        count += !px_could_be_value(schema, it, px_field_text(&sniffer->other, field++));
    if (unlabelled && px_field_text(&sniffer->other, field).size) return SIZE_MAX;
  }
  return count;
}

static px_status match_by_position(px_table_file *table, px_sniffer *sniffer,
                                   const px_schema *schema, px_error *err) {
  if (!sniffer->n_rows && !memchr(sniffer->bytes, table->separator, sniffer->size) &&
      px_schema_is_unlabelled(schema, 1))
    table->n_fields = 1; /* empty lines alone */
  /* A file to predict on may leave the label out, and then does so in every row. */
  const bool unlabelled = px_schema_is_unlabelled(schema, table->n_fields) &&
                          count_misfits(sniffer, schema, true) != SIZE_MAX;
  if (!unlabelled && sniffer->n_rows && table->n_fields != schema->n_columns &&
      schema->format != PX_FORMAT_CRITEO)
    return PX_FAIL(err, PX_INVALID,
                   "%s has %u columns and no names to match them by, but the training data has %u",
                   table->file->source.path, table->n_fields, schema->n_columns);
  /* Stray separators or short rows would shift every column behind the label. */
  if (table->keeps_empty && !table->has_header && !count_misfits(sniffer, schema, !unlabelled) &&
      count_misfits(sniffer, schema, unlabelled))
    return PX_FAIL(err, PX_INVALID,
                   "%s has as many fields as rows %s the label, but values like rows %s it\n  Give "
                   "it a header, or give every row all its fields and no more.",
                   table->file->source.path, unlabelled ? "without" : "with",
                   unlabelled ? "with" : "without");
  for (uint32_t i = 0, field = 0; i < schema->n_columns; i++)
    table->field_of[i] =
        unlabelled && px_column_is_target(schema, &schema->columns[i]) ? PX_NO_COLUMN : field++;
  if (!unlabelled) table->n_fields = schema->n_columns;
  return PX_OK;
}

/* Whether a word can be a value of the file's first field. */
static bool may_start_row(const px_table_file *table, const px_schema *schema, px_span word) {
  uint32_t column = 0;
  while (table->field_of[column] && column + 1 < schema->n_columns) column++;
  const uint32_t role = schema->columns[column].role;
  if (px_field_is_missing(word) || role == PX_CATEGORICAL || role == PX_LIST || role == PX_IGNORED)
    return true;
  for (uint32_t i = 0; role == PX_LABEL && i < schema->signature.head.n_classes; i++)
    if (px_span_is(px_label_canonical(word), schema->signature.head.classes[i].name)) return true;
  return false;
}

/* Above a table with no header, a lone word may be a record whose other fields are missing. */
static px_status keep_records(px_table_file *table, px_sniffer *sniffer, const px_schema *schema,
                              px_error *err) {
  uint32_t n_titles = 0;
  for (; n_titles < sniffer->n_titles; n_titles++) {
    const px_span line = sniffer->titles[n_titles];
    const bool is_full = px_sniffer_split(sniffer, line) >= table->n_fields;
    if ((*line.at == '#' && sniffer->other.count != table->n_fields) || !sniffer->other.count ||
        !may_start_row(table, schema, sniffer->other.items[0]))
      continue;
    if (is_full) break;
    px_error_set(err, PX_INVALID,
                 "\"%.*s\" could be a title, or a row that is cut short\n  Delete the line, or "
                 "give it all its separators.",
                 PX_SPAN_ARGS(px_span_trim(line)));
    px_source_locate(&table->file->source, (uint64_t)(line.at - sniffer->bytes), err);
    return PX_INVALID;
  }
  skip_titles(table, sniffer, n_titles);
  return PX_OK;
}

static px_status refuse_unknown_header(const px_table_file *table, const px_schema *schema,
                                       px_error *err) {
  uint32_t lacking = 0;
  while (lacking < schema->n_columns &&
         (table->field_of[lacking] != PX_NO_COLUMN ||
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
  px_source_locate(&table->file->source, table->file->begin, err);
  return PX_INVALID;
}

static px_status find_header(px_table_file *table, const px_file_opening *with, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  const px_schema *schema = with->schema;
  PX_TRY(px_header_match(&sniffer->first, schema, table->field_of, err));
  if (!sniffer->n_rows) return PX_OK;
  if (with->options->header_given
          ? with->options->header
          : px_header_has_most_names(&sniffer->first, schema, table->field_of) ||
                px_header_has_words_for_numbers(&sniffer->first, schema))
    skip_header(table, sniffer);
  else if (!with->options->header_given &&
           (with->options->scoring || px_schema_knows_dialect(schema)) &&
           px_header_is_suspected(&sniffer->first, schema, table->field_of, with->options->scoring))
    return refuse_unknown_header(table, schema, err);
  return PX_OK;
}

px_status px_table_match(px_table_file *table, const px_file_opening *with, px_error *err) {
  const px_schema *schema = with->schema;
  PX_ALLOC(table->field_of, schema->n_columns, err);
  PX_TRY(given_separator(with->options, &table->separator, err));
  if (!table->separator) PX_TRY(choose_separator(table, with, err));
  PX_TRY(find_table(table, with->sniffer, schema, err));
  table->keeps_empty = with->options->scoring;
  PX_TRY(find_header(table, with, err));
  if (!table->has_header || !px_header_names(schema))
    PX_TRY(match_by_position(table, with->sniffer, schema, err));
  if (!table->has_header && with->options->scoring)
    PX_TRY(keep_records(table, with->sniffer, schema, err));
  if (!table->has_header && !with->options->scoring && px_schema_knows_dialect(schema))
    keep_recurring_titles(table, with->sniffer);
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (table->field_of[i] != PX_NO_COLUMN || schema->columns[i].role == PX_IGNORED) continue;
    const bool is_target = px_column_is_target(schema, &schema->columns[i]);
    table->file->has_label &= !is_target;
    table->file->lacks_weight |= schema->columns[i].role == PX_WEIGHT;
    if (is_target || schema->columns[i].role == PX_WEIGHT) continue;
    px_error_set(err, PX_INVALID, "%s lacks ", table->file->source.path);
    px_schema_name_column(schema, i, err);
    px_error_append(err, " of the training data");
    return PX_INVALID;
  }
  return find_extras(table, with, err);
}
