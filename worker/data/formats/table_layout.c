/* Finds a table in a file: its separator, its first row, and the field of each column. */
#include "worker/data/formats/table_layout.h"

#include "actors/base/memory.h"
#include "worker/data/columns/label_list.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/decimals.h"
#include "worker/data/formats/header.h"
#include "worker/data/formats/table_columns.h"
#include "worker/data/reader/paths.h"

enum { CRITEO_COLUMNS = 40, CRITEO_FIRST_HASH = 14 };

/* NULL unless the user gave one. */
static px_status given_separator(const px_data_options *options, const char **separator,
                                 px_error *err) {
  static const char *const spellings[][2] = {
      {"tab", "\t"},       {"\\t", "\t"},  {"\\x01", "\x01"},  {"\\001", "\x01"},
      {"\\u0001", "\x01"}, {"^A", "\x01"}, {"space", "space"}, {"::", "::"}};
  const char *given = *separator = options->separator;
  if (!given || (strlen(given) == 1 && !strchr("\"\r\n", *given))) return PX_OK;
  for (size_t i = 0; i < PX_COUNT(spellings); i++)
    if (strcmp(given, spellings[i][0]) == 0) return *separator = spellings[i][1], PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "--separator: \"%s\" is not one character, or the word tab or space, or ::", given);
}

/* A file with the training data's separator has its quotes and escapes too. */
static void prepare_sniffer(const px_file_opening *with, bool like_training) {
  const px_schema *schema = with->schema;
  const px_data_options *options = with->options;
  const uint32_t quote = options->quote_given || !like_training ? options->quote : schema->quote,
                 escape =
                     options->escape_given || !like_training ? options->escape : schema->escape;
  px_sniffer *sniffer = with->sniffer;
  sniffer->table_separator = NULL;
  sniffer->typed = schema->typed;
  sniffer->syntax = (px_syntax){.unquoted = quote == PX_QUOTE_NONE,
                                .backslash = escape == PX_ESCAPE_BACKSLASH,
                                .strict = schema->typed && !options->quote_given};
  sniffer->first.dialect = sniffer->other.dialect = (px_dialect){
      .keep_bytes = !schema->respells, .missing = *schema->missing ? schema->missing : NULL};
}

static const char *guess_separator(const px_file_opening *with) {
  prepare_sniffer(with, false);
  return px_sniffer_find_separator(with->sniffer,
                                   with->draft ? with->options->list_separator : NULL);
}

/* The separator that was tried last is mostly the one that is chosen, and is not cut by again. */
static void cut_table(const px_file_opening *with, const char *separator) {
  if (with->sniffer->table_separator == separator) return;
  prepare_sniffer(with, strcmp(separator, with->schema->separator) == 0);
  px_sniffer_cut_table(with->sniffer, separator);
}

/* Finds the first row of the table, and splits it into sniffer->first. */
static px_status find_table(px_table_file *table, const px_file_opening *with,
                            const char *separator, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  cut_table(with, separator);
  table->syntax = sniffer->syntax;
  table->dialect = sniffer->first.dialect;
  table->n_titles = sniffer->n_titles;
  table->n_fields = sniffer->width;
  table->file->begin =
      sniffer->n_rows ? (uint64_t)(sniffer->rows[0].at - sniffer->bytes) : table->file->source.size;
  sniffer->first.count = 0;
  if (!sniffer->n_rows ||
      px_fields_split(&sniffer->first, sniffer->rows[0], table->syntax, err) == PX_OK)
    return PX_OK;
  px_error_prefix(err, "column %zu: ", sniffer->first.count + 1);
  px_source_locate(&table->file->source, table->file->begin, err);
  return err->status;
}

/* R's write.table starts each row with its name, and leaves that column out of the header. If the
 * training data had such names they are `expected`, and need not differ. */
static bool has_row_names(px_sniffer *sniffer, bool expected) {
  const px_span header = sniffer->rows[0];
  uint64_t hashes[PX_SNIFFED_ROWS];
  bool ends_in_value = false;
  for (size_t row = 1; row < sniffer->n_rows; row++) {
    const px_fields *fields = &sniffer->other;
    if (px_spans_match_caseless(sniffer->rows[row], header)) break; /* the next file */
    if (px_sniffer_split(sniffer, sniffer->rows[row]) != sniffer->first.count + 1 ||
        !fields->count || !fields->items[0].size)
      return false;
    ends_in_value |= fields->items[fields->count - 1].size > 0;
    hashes[row] = px_hash_bytes(fields->items[0].at, fields->items[0].size, 0);
    for (size_t earlier = 1; !expected && earlier < row; earlier++)
      if (hashes[earlier] == hashes[row]) return false;
  }
  return ends_in_value && (expected || sniffer->n_rows > 2);
}

static px_status skip_header(px_table_file *table, const px_file_opening *with, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  px_fields *names = &sniffer->first;
  px_span line = sniffer->rows[0];
  table->has_header = true;
  table->file->begin = PX_MIN(table->file->begin + line.size + 1, table->file->source.size);
  line.size -= line.at[line.size - 1] == '\r';
  if (sniffer->typed && names->count > 1 && !px_is_number(names->items[names->count - 1]))
    table->header_line = (px_header_print){line.size, .hash = px_hash_bytes(line.at, line.size, 0)};
  const px_column *first = with->schema->columns;
  if (sniffer->typed &&
      has_row_names(sniffer, first && first->role == PX_IGNORED && !*first->name)) {
    PX_RESERVE(names->items, names->capacity, names->count + 1, err);
    memmove(names->items + 1, names->items, names->count++ * sizeof *names->items);
    names->items[0] = (px_span){"", 0};
  }
  table->n_fields = (uint32_t)names->count;
  return PX_OK;
}

/* The table starts behind this many of the lines that looked like titles. */
static void skip_titles(px_table_file *table, const px_sniffer *sniffer, uint32_t count) {
  const px_span last = count ? sniffer->titles[count - 1] : (px_span){0};
  table->n_titles = count;
  table->file->begin =
      count ? (uint64_t)(last.at - sniffer->bytes) + last.size + 1 : sniffer->start;
}

/* Above a table with no header, a word that later rows start with too is a label, and no title. */
static void keep_recurring_titles(px_table_file *table, const px_file_opening *with) {
  px_sniffer *sniffer = with->sniffer;
  if (with->options->has_no_titles) {
    skip_titles(table, sniffer, 0);
    return;
  }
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
  if (table->has_header || table->syntax.separator != '\t' || table->n_fields != CRITEO_COLUMNS)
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

static px_status finish(px_table_file *table, const px_file_opening *with, px_error *err) {
  const px_data_options *options = with->options;
  PX_TRY(px_table_find_extras(table, with, &with->sniffer->first, err));
  if ((options->scoring || px_schema_knows_dialect(with->schema)) &&
      (options->header || !options->header_given))
    table->header = px_header_print_of(table, &with->sniffer->first, with->schema);
  return px_decimals_open(table, with, err);
}

static bool is_name_in_file(const char *path, px_span column) {
  return !px_parse_u64(column, &(uint64_t){0}) && !px_path_find_key(path, column, &(px_span){0});
}

static bool starts_with_header(const px_table_file *table, const px_file_opening *with) {
  const px_data_options *options = with->options;
  const char *path = table->file->source.path;
  const px_fields *first = &with->sniffer->first;
  const char *labels = options->labels, *items = options->item;
  px_listed_label label;
  px_span item;
  if (options->header_given) return options->header;
  if ((options->label && is_name_in_file(path, px_span_of(options->label))) ||
      (px_label_list_next(&labels, &label) && is_name_in_file(path, label.column)) ||
      (px_list_next(&items, &item) && !memchr(item.at, '-', item.size) &&
       is_name_in_file(path, item)) ||
      px_sniffer_has_header(with->sniffer))
    return true;
  if (first->count > 2 && px_header_is_numbered(first))
    px_log_warn(options->log,
                "the first row of %s counts from 0, like a header of pandas, and is read as data\n"
                "  Give --header to skip it, or --no-header if it is data.",
                path);
  return false;
}

px_status px_table_define(px_table_file *table, const px_file_opening *with, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  const px_data_options *options = with->options;
  px_schema *schema = with->draft;
  const char *path = table->file->source.path, *separator = NULL;
  schema->respells = true;
  schema->quote = options->quote;
  schema->escape = options->escape;
  PX_TRY(given_separator(options, &separator, err));
  if (!separator) separator = guess_separator(with);
  px_text_copy(schema->separator, sizeof schema->separator, px_span_of(separator));
  PX_TRY(find_table(table, with, separator, err));
  if (!sniffer->n_rows) return PX_FAIL(err, PX_INVALID, "%s has no rows", path);
  if (starts_with_header(table, with))
    PX_TRY(skip_header(table, with, err));
  else
    keep_recurring_titles(table, with);
  if (table->n_fields < 2 && !strchr(path + with->base_bytes, '='))
    return PX_FAIL(err, PX_INVALID,
                   "%s has one column: no tab, semicolon, comma, pipe or space splits its rows\n  "
                   "Give --separator, or --format.",
                   path);
  if (!options->format_given && looks_like_criteo(table, sniffer))
    schema->format = PX_FORMAT_CRITEO;
  if (schema->format == PX_FORMAT_CRITEO) table->n_fields = CRITEO_COLUMNS;
  PX_TRY(px_table_define_columns(table, with, &sniffer->first, err));
  for (uint32_t i = 0; schema->format == PX_FORMAT_CRITEO && i < CRITEO_COLUMNS; i++)
    if (schema->columns[i].role == PX_UNDECIDED)
      schema->columns[i].role = i < CRITEO_FIRST_HASH ? PX_NUMERIC_COLUMN : PX_CATEGORICAL;
  return finish(table, with, err);
}

static bool has_width_of(uint32_t width, const px_schema *schema, bool label_optional) {
  return width == schema->n_columns || (label_optional && px_schema_is_unlabelled(schema, width));
}

bool px_table_fits_training(const px_file_opening *with) {
  if (!px_schema_knows_dialect(with->schema)) return false;
  cut_table(with, with->schema->separator);
  const uint32_t width = with->sniffer->width;
  return width > 1 && has_width_of(width, with->schema, true);
}

typedef enum { NO_FIT, FITS_WIDTH, FITS_NAMES } fit;

/* Uses table->field_of as scratch. */
static px_status try_separator(px_table_file *table, const px_file_opening *with,
                               const char *separator, fit *found, px_error *err) {
  px_sniffer *sniffer = with->sniffer;
  cut_table(with, separator);
  const uint32_t width = sniffer->width;
  const bool only_separators = !sniffer->n_rows && !sniffer->syntax.blanks &&
                               memchr(sniffer->bytes, *separator, sniffer->size);
  *found = only_separators || has_width_of(width, with->schema, with->options->scoring) ? FITS_WIDTH
                                                                                        : NO_FIT;
  if (!sniffer->n_rows ||
      px_fields_split(&sniffer->first, sniffer->rows[0], sniffer->syntax, err) != PX_OK)
    return PX_OK;
  PX_TRY(px_header_match(&sniffer->first, with->schema, table->field_of, err));
  if (px_header_has_most_names(&sniffer->first, with->schema, table->field_of)) *found = FITS_NAMES;
  return PX_OK;
}

/* The training data's separator whenever the text fits it, and else another that fits. Fields may
 * hold the others, so how evenly those split a few rows is only the last resort. Any sentence has
 * as many words as some table has columns, so spaces fit only by the columns' names. */
static px_status choose_separator(px_table_file *table, const px_file_opening *with,
                                  const char **chosen, px_error *err) {
  const px_schema *schema = with->schema;
  const char *usual = px_schema_knows_dialect(schema) ? schema->separator : guess_separator(with);
  fit best = NO_FIT, found = NO_FIT;
  PX_TRY(try_separator(table, with, *chosen = usual, &best, err));
  const char *other = NULL;
  for (size_t i = 0; best != FITS_NAMES && (other = px_known_separator(schema->typed, i)); i++) {
    const bool is_space = strcmp(other, "space") == 0;
    if (strcmp(other, usual) == 0 ||
        !memchr(with->sniffer->bytes, is_space ? ' ' : *other, with->sniffer->size))
      continue;
    PX_TRY(try_separator(table, with, other, &found, err));
    if (found > best && (!is_space || found == FITS_NAMES)) best = found, *chosen = other;
  }
  if (best != NO_FIT) return PX_OK;
  *chosen = guess_separator(with);
  if (strcmp(*chosen, "space") == 0 && with->sniffer->n_rows < 3) *chosen = usual;
  return PX_OK;
}

/* Whether one of the first rows has a value behind so many fields. */
static bool has_longer_row(px_sniffer *sniffer, uint32_t n_fields) {
  for (size_t row = 0; row < sniffer->n_rows; row++) {
    px_sniffer_split(sniffer, sniffer->rows[row]);
    if (px_field_text(&sniffer->other, n_fields).size) return true;
  }
  return false;
}

/* Whether each field of the first rows is like its column. */
static bool all_fit(px_sniffer *sniffer, const px_schema *schema, bool unlabelled) {
  for (size_t row = 0; row < sniffer->n_rows; row++) {
    px_sniffer_split(sniffer, sniffer->rows[row]);
    uint32_t field = 0;
    for (const px_column *it = schema->columns; it < PX_END(schema->columns, schema->n_columns);
         it++)
      if ((!unlabelled || !px_column_is_target(schema, it)) &&
          !px_could_be_value(schema, it, px_field_text(&sniffer->other, field++)))
        return false;
    if (unlabelled && px_field_text(&sniffer->other, field).size) return false;
  }
  return true;
}

static px_status match_by_position(px_table_file *table, px_sniffer *sniffer,
                                   const px_schema *schema, px_error *err) {
  if (!sniffer->n_rows && !memchr(sniffer->bytes, table->syntax.separator, sniffer->size) &&
      px_schema_is_unlabelled(schema, 1))
    table->n_fields = 1; /* empty lines alone */
  /* A file to predict on may leave the label out, and then does so in every row. */
  const bool unlabelled =
      px_schema_is_unlabelled(schema, table->n_fields) && !has_longer_row(sniffer, table->n_fields);
  if (!unlabelled && sniffer->n_rows && table->n_fields != schema->n_columns &&
      schema->format != PX_FORMAT_CRITEO)
    return PX_FAIL(err, PX_INVALID,
                   "%s has %u columns and no names to match them by, but the training data has %u",
                   table->file->source.path, table->n_fields, schema->n_columns);
  /* Stray separators or short rows would shift every column behind the label. */
  if (table->keeps_empty && !table->has_header && all_fit(sniffer, schema, !unlabelled) &&
      !all_fit(sniffer, schema, unlabelled))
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
  const px_head *head = px_head_of_column(schema, &schema->columns[column]);
  for (uint32_t i = 0; role == PX_LABEL && i < head->n_classes; i++)
    if (px_span_is(px_label_canonical(word), head->classes[i].name)) return true;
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
    return skip_header(table, with, err);
  if (!with->options->header_given && (with->options->scoring || px_schema_knows_dialect(schema)) &&
      px_header_is_suspected(&sniffer->first, schema, table->field_of, with->options->scoring))
    return refuse_unknown_header(table, schema, err);
  return PX_OK;
}

/* `with` has the columns that the file itself should hold. */
static px_status find_layout(px_table_file *table, const px_file_opening *with, px_error *err) {
  const px_schema *schema = with->schema;
  const char *separator = NULL;
  PX_TRY(given_separator(with->options, &separator, err));
  if (!separator) PX_TRY(choose_separator(table, with, &separator, err));
  PX_TRY(find_table(table, with, separator, err));
  table->keeps_empty = with->options->scoring;
  PX_TRY(find_header(table, with, err));
  if (schema->reordered) return PX_OK; /* only names will do */
  if (!table->has_header || !px_header_names(schema))
    PX_TRY(match_by_position(table, with->sniffer, schema, err));
  if (!table->has_header && with->options->scoring)
    PX_TRY(keep_records(table, with->sniffer, schema, err));
  if (!table->has_header && !with->options->scoring && px_schema_knows_dialect(schema))
    keep_recurring_titles(table, with);
  return PX_OK;
}

px_status px_table_match(px_table_file *table, const px_file_opening *with, px_error *err) {
  PX_ALLOC(table->field_of, with->schema->n_columns, err);
  const px_schema own = px_table_own_columns(table, with->schema);
  px_file_opening narrowed = *with;
  narrowed.schema = &own;
  const px_status status = find_layout(table, &narrowed, err);
  /* The dialect must not go on pointing into `own`. */
  const char *missing = *own.missing ? with->schema->missing : NULL;
  table->dialect.missing = with->sniffer->first.dialect.missing =
      with->sniffer->other.dialect.missing = missing;
  PX_TRY(status);
  PX_TRY(px_table_match_columns(table, with, &with->sniffer->first, err));
  return finish(table, with, err);
}
