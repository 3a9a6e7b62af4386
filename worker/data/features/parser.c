/* The row parsers of all formats. */
#include "worker/data/features/parser.h"

#include "actors/base/memory.h"
#include "worker/data/features/id_batch.h"
#include "worker/data/features/keys.h"
#include "worker/data/formats/header.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/formats/npz_rows.h"

#include <inttypes.h>
#include <math.h>

enum { SMALL_COUNTS = 1024, PREFETCH_ROWS = 4 };

/* A rare value in a nearly constant column would otherwise be hundreds of deviations. */
static const double max_deviations = 8;

struct px_parser {
  const px_dataset *data;
  const px_schema *schema;
  bool labels_optional;
  uint32_t n_numbers, n_id_fields;
  uint64_t *class_hashes;
  px_key_space *key_spaces;      /* by column */
  uint32_t *category_runs;       /* by column: how many in a row are categorical, from it on */
  uint64_t *column_keys;         /* of the current row, for crosses */
  double squashed[SMALL_COUNTS]; /* most numbers in click logs are small counts */
  px_fields fields;
  float *labels, *numbers, *weights;
  int64_t *integers;
  uint64_t *groups, rng_seed;
  size_t label_capacity, number_capacity, weight_capacity, integer_capacity, group_capacity;
  px_id_batch *ids; /* one for each table */
  uint32_t n_tables;
};

px_status px_parser_new(const px_dataset *data, const px_schema *schema, bool labels_optional,
                        px_parser **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_parser *self = *out;
  *self = (px_parser){.data = data,
                      .schema = schema,
                      .labels_optional = labels_optional,
                      .n_numbers = schema->signature.n_numbers,
                      .n_id_fields = schema->signature.n_fields};
  PX_ALLOC(self->ids, px_id_inputs(&schema->signature), err);
  self->n_tables = px_id_inputs(&schema->signature);
  for (size_t i = 0; i < SMALL_COUNTS; i++) self->squashed[i] = px_squash((double)i);
  PX_ALLOC(self->column_keys, schema->n_columns, err);
  PX_ALLOC(self->key_spaces, schema->n_columns, err);
  PX_ALLOC(self->category_runs, schema->n_columns + (size_t)1, err);
  for (uint32_t i = schema->n_columns; i--;) {
    self->key_spaces[i] = px_column_key_space(schema, i);
    if (schema->columns[i].role == PX_CATEGORICAL)
      self->category_runs[i] = self->category_runs[i + 1] + 1;
  }
  PX_ALLOC(self->class_hashes, schema->signature.head.n_classes, err);
  for (uint32_t i = 0; i < schema->signature.head.n_classes; i++)
    self->class_hashes[i] = px_hash_bytes(schema->signature.head.classes[i].name,
                                          strlen(schema->signature.head.classes[i].name), 0);
  return PX_OK;
}

void px_parser_free(px_parser **parser) {
  if (!*parser) return;
  px_fields_free(&(*parser)->fields);
  for (uint32_t i = 0; i < (*parser)->n_tables; i++) px_id_batch_free(&(*parser)->ids[i]);
  free((*parser)->ids);
  free((*parser)->labels);
  free((*parser)->numbers);
  free((*parser)->weights);
  free((*parser)->integers);
  free((*parser)->groups);
  free((*parser)->class_hashes);
  free((*parser)->column_keys);
  free((*parser)->key_spaces);
  free((*parser)->category_runs);
  free(*parser);
  *parser = NULL;
}

static px_status unknown_label(const px_schema *schema, px_span text, px_error *err) {
  px_error_set(err, PX_INVALID, "the label \"%.*s\" is none of", PX_SPAN_ARGS(text));
  for (uint32_t i = 0; i < PX_MIN(schema->signature.head.n_classes, 12); i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", schema->signature.head.classes[i].name);
  px_error_append(err, "%s\n  Fix the row, %s, or choose another --task.",
                  schema->signature.head.n_classes > 12 ? " ..." : "",
                  schema->signature.head.task == PX_BINARY
                      ? "name the positive labels in --positive"
                      : "list every class in --classes");
  return PX_INVALID;
}

/* Any label that is not listed is negative, unless it looks like one that is positive. */
static px_status check_unlike_positives(const px_schema *schema, px_span name, px_error *err) {
  for (const px_class *known = schema->signature.head.classes;
       known < PX_END(schema->signature.head.classes, schema->signature.head.n_classes); known++)
    if (known->positive && px_labels_alike(name, px_span_of(known->name)))
      return PX_FAIL(err, PX_INVALID,
                     "the label \"%.*s\" is new, but much like the positive \"%.60s\"\n  Fix the "
                     "row, or list both in --positive.",
                     PX_SPAN_ARGS(name), known->name);
  return PX_OK;
}

/* The number of classes if there is none of that name. */
static uint32_t find_class(const px_parser *self, px_span name) {
  const uint64_t hash = px_hash_bytes(name.at, name.size, 0);
  uint32_t found = 0;
  while (found < self->schema->signature.head.n_classes && self->class_hashes[found] != hash)
    found++;
  return found;
}

static px_status read_label(const px_parser *self, px_span text, float *label, px_error *err) {
  const px_schema *schema = self->schema;
  const px_span name = px_label_canonical(text);
  if (!name.size) return PX_FAIL(err, PX_INVALID, "the label is missing");
  if (schema->signature.head.task == PX_REGRESSION) {
    double value = 0;
    if (!px_parse_double(text, &value))
      return PX_FAIL(err, PX_INVALID, "the label \"%.*s\" is not a number", PX_SPAN_ARGS(text));
    *label = (float)((value - schema->signature.head.label_mean) /
                     schema->signature.head.label_deviation);
    return PX_OK;
  }
  const uint32_t found = find_class(self, name);
  if (found == schema->signature.head.n_classes)
    PX_TRY(schema->signature.head.others_negative ? check_unlike_positives(schema, name, err)
                                                  : unknown_label(schema, text, err));
  *label = (float)(schema->signature.head.task == PX_MULTICLASS
                       ? found
                       : found < schema->signature.head.n_classes &&
                             schema->signature.head.classes[found].positive);
  return PX_OK;
}

static px_status parse_label(const px_parser *self, px_span text, float *label, px_error *err) {
  *label = NAN;
  if (self->schema->signature.head.task == PX_OWN_LOSS) return PX_OK;
  if (self->labels_optional && !text.size) return PX_OK;
  const px_status status = read_label(self, text, label, err);
  return self->labels_optional ? PX_OK : status;
}

/* 0 for zero, and otherwise counted away from it on either side; INT64_MIN for a missing value. */
static int64_t bucket_of(double value, uint32_t n_buckets) {
  if (value == 0) return 0;
  int exponent = 0;
  const double fraction = 2 * frexp(fabs(value), &exponent) - 1;
  const int64_t bucket = (int64_t)(exponent + 1074) * n_buckets + (int64_t)(fraction * n_buckets);
  return value < 0 ? -bucket : bucket;
}

/* The value of one to three digits, or else SMALL_COUNTS. It does not branch on their number, which
 * cannot be predicted. */
static uint32_t small_count(px_span text) {
  static const uint32_t first_units[] = {0, 10, 100}, middle_units[] = {0, 0, 10};
  const size_t end = text.size - 1;
  if (end > 2) return SMALL_COUNTS;
  const uint32_t first = (uint32_t)(text.at[0] - '0'), middle = (uint32_t)(text.at[end / 2] - '0'),
                 last = (uint32_t)(text.at[end] - '0');
  return PX_MAX(PX_MAX(first, middle), last) > 9
             ? SMALL_COUNTS
             : first * first_units[end] + middle * middle_units[end] + last;
}

static px_status parse_number(px_parser *self, px_span text, uint32_t column, float *number,
                              int64_t *bucket, px_error *err) {
  const px_column *scaling = &self->schema->columns[column];
  const uint32_t count = small_count(text);
  double value = count;
  if (count == SMALL_COUNTS && (!text.size || !px_parse_double(text, &value))) {
    *number = 0;
    *bucket = INT64_MIN;
    if (px_field_is_missing(text)) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "\"%.*s\" is not a number\n  %s", PX_SPAN_ARGS(text),
                   px_is_number_in(PX_DECIMAL_COMMA, text) ||
                           px_is_number_in(PX_DECIMAL_POINT, text)
                       ? "Say what its comma means, with --decimal comma or point."
                       : "Fix the row, name the column in --categorical or --ignore, or allow it "
                         "with --skip-bad-rows.");
  }
  const double squashed = count < SMALL_COUNTS ? self->squashed[count]
                          : value >= 0 && value < SMALL_COUNTS && value == (int)value
                              ? self->squashed[(int)value]
                              : px_squash(value),
               scaled = (squashed - scaling->mean) * scaling->scale;
  const double capped = PX_MIN(scaled, max_deviations);
  *number = (float)PX_MAX(capped, -max_deviations);
  if (self->schema->unscaled || scaling->unscaled) *number = (float)value;
  if (self->schema->buckets) *bucket = bucket_of(value, self->schema->buckets);
  return PX_OK;
}

px_status px_split_row(const px_data_file *file, px_span row, px_fields *fields, px_error *err) {
  fields->spelling = file->spelling;
  if (px_fields_split(fields, row, file->separator, err) != PX_OK)
    return px_error_prefix(err, "column %zu: ", fields->count + 1), err->status;
  for (size_t i = file->n_fields; i < fields->count; i++)
    if (fields->items[i].size)
      return PX_FAIL(err, PX_INVALID,
                     "column %zu: the row has %zu fields, but the table has %u columns\n  Put "
                     "quotes round fields that hold the separator.",
                     i + 1, fields->count, file->n_fields);
  if (!file->header.size || !px_header_recurs(file->header, fields)) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "the row is a header, as when files were joined\n  Delete it, or give the files one by one.");
}

static px_status too_many_ids(px_error *err) {
  return PX_FAIL(err, PX_INVALID, "the row has more than %d ids", PX_MAX_ROW_IDS);
}

static bool is_overfull(const px_id_batch *batch, size_t row) {
  return batch->n_ids - batch->row_spans[row].begin > PX_MAX_ROW_IDS;
}

/* An empty list has the id of a missing value. */
static px_status parse_list(px_parser *self, px_span text, px_key_space space, uint32_t field,
                            size_t row, px_error *err) {
  px_id_batch *batch = self->ids;
  const size_t first = batch->n_ids;
  PX_TRY(px_id_batch_reserve(
      batch, PX_MIN(text.size / 2 + 1, PX_MAX_ROW_IDS + 1) + self->n_id_fields, err));
  for (px_span item; px_items_next(&text, self->schema->list_separator, &item);) {
    px_id_batch_add(batch, px_key_of(space, item.at, item.size), field, 1);
    if (is_overfull(batch, row)) return too_many_ids(err);
  }
  if (batch->n_ids == first) px_id_batch_add(batch, px_key_of(space, "", 0), field, 1);
  for (size_t i = first; self->schema->pooling == PX_POOL_MEAN && i < batch->n_ids; i++)
    batch->ids[i].value = 1 / (float)(batch->n_ids - first);
  px_id_batch_sort(batch, first, batch->n_ids);
  return PX_OK;
}

static px_status parse_weight(const px_parser *self, px_span text, float *weight, px_error *err) {
  double value = 0;
  if (px_parse_double(text, &value) && value >= 0 && value <= 1e18)
    *weight = (float)value;
  else if (!self->labels_optional)
    return PX_FAIL(err, PX_INVALID, "the weight \"%.*s\" is not a number from 0 to 1e18",
                   PX_SPAN_ARGS(text));
  return PX_OK;
}

static void add_crosses(px_parser *self, uint32_t field) {
  for (uint32_t i = 0; i < self->schema->n_crosses; i++) {
    const px_cross *cross = &self->schema->crosses[i];
    uint64_t keys[PX_MAX_CROSSED];
    for (uint32_t m = 0; m < cross->n_members; m++)
      keys[m] = self->column_keys[cross->members[m].column];
    px_id_batch_add(
        self->ids,
        px_key_of(px_cross_key_space(self->schema, i), keys, cross->n_members * sizeof *keys),
        field++, 1);
  }
}

static px_status blame_column(const px_schema *schema, const px_data_file *file, uint32_t column,
                              px_error *err) {
  px_error place = {PX_OK, ""};
  const bool by_schema = schema->columns[column].name[0] || file->field_of[column] == PX_NO_COLUMN;
  px_schema_name_column(schema, by_schema ? column : file->field_of[column], &place);
  px_error_prefix(err, "%s: ", place.text);
  return err->status;
}

static uint64_t group_of(px_span text) {
  text = px_field_canonical(text);
  return px_hash_bytes(text.at, text.size, 0);
}

/* Takes the categorical columns from `first` up to the next other one, and returns their number.
 * Most ids pass through here, so it keeps what it needs in locals. */
static uint32_t add_categories(px_parser *self, const px_data_file *file, uint32_t first,
                               uint32_t field) {
  const px_fields fields = {.items = self->fields.items, .count = self->fields.count};
  const px_key_space *spaces = self->key_spaces + first;
  const uint32_t count = self->category_runs[first], *field_of = file->field_of + first;
  uint64_t *restrict keys = self->ids->raw_keys + self->ids->n_ids;
  px_id *restrict ids = self->ids->ids + self->ids->n_ids;
  for (uint32_t i = 0; i < count; i++) {
    const px_span name = px_field_canonical(px_field_text(&fields, field_of[i]));
    keys[i] = px_key_of(spaces[i], name.at, name.size);
    ids[i] = (px_id){0, field + i, 1};
  }
  if (self->schema->n_crosses) memcpy(self->column_keys + first, keys, count * sizeof *keys);
  self->ids->n_ids += count;
  return count;
}

/* Flattened, or the hash is not inlined for short keys. */
__attribute__((flatten)) static px_status parse_columns(px_parser *self, const px_data_file *file,
                                                        px_span text, size_t row, px_error *err) {
  const px_schema *schema = self->schema;
  px_id_batch *batch = self->ids;
  PX_TRY(px_split_row(file, text, &self->fields, err));
  PX_TRY(px_id_batch_reserve(batch, self->n_id_fields, err));
  float *numbers = &self->numbers[row * self->n_numbers];
  uint32_t field = 0;
  for (uint32_t column = 0; column < schema->n_columns; column++) {
    text = px_column_text(file, &self->fields, column);
    const uint32_t role = schema->columns[column].role;
    const px_key_space space = self->key_spaces[column];
    uint64_t *key = &self->column_keys[column];
    px_status status = PX_OK;
    if (role == PX_CATEGORICAL) {
      const uint32_t count = add_categories(self, file, column, field);
      field += count;
      column += count - 1;
    } else if (role == PX_NUMERIC_COLUMN) {
      int64_t bucket = 0;
      status = parse_number(self, text, column, numbers++, &bucket, err);
      if (schema->buckets)
        px_id_batch_add(batch, *key = px_key_of(space, &bucket, sizeof bucket), field++, 1);
    } else if (role == PX_LABEL) {
      status = parse_label(self, text, &self->labels[row], err);
    } else if (role == PX_LIST) {
      status = parse_list(self, text, space, field++, row, err);
    } else if (role == PX_WEIGHT && !file->lacks_weight) {
      status = parse_weight(self, text, &self->weights[row], err);
    }
    if (status != PX_OK) return blame_column(schema, file, column, err);
  }
  add_crosses(self, field);
  if (self->data->grouped)
    self->groups[row] = group_of(px_field_text(&self->fields, file->group_field));
  return PX_OK;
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

static int64_t hashed_id(const px_column *column, px_key_space space, px_span text) {
  const uint64_t key = px_key_of(space, text.at, text.size);
  if (!column->padding[0]) return column->shares && !text.size ? 0 : (int64_t)key;
  return !text.size || px_span_is(text, column->padding) ? strtoll(column->padding, NULL, 10)
                                                         : (int64_t)(key >> 1);
}

/* A row of columns for an imported model. */
__attribute__((flatten)) static px_status parse_inputs(px_parser *self, const px_data_file *file,
                                                       px_span text, size_t row, px_error *err) {
  const px_schema *schema = self->schema;
  int64_t *integers = self->integers + row * schema->signature.n_integers;
  PX_TRY(px_split_row(file, text, &self->fields, err));
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    const px_column *column = &schema->columns[i];
    const uint32_t item =
        column->input ? schema->signature.inputs[column->input - 1].first + column->item : 0;
    px_status status = PX_OK;
    text = px_column_text(file, &self->fields, i);
    if (column->role == PX_CATEGORICAL)
      integers[item] = hashed_id(column, self->key_spaces[i], px_field_canonical(text));
    if (column->role == PX_NUMERIC_COLUMN)
      status = parse_number(self, text, i, &self->numbers[row * self->n_numbers + item],
                            &(int64_t){0}, err);
    if (column->role == PX_INTEGER) status = parse_integer(text, &integers[item], err);
    if (column->role == PX_LABEL) status = parse_label(self, text, &self->labels[row], err);
    if (column->role == PX_WEIGHT && !file->lacks_weight)
      status = parse_weight(self, text, &self->weights[row], err);
    if (status != PX_OK) return blame_column(schema, file, i, err);
  }
  if (self->data->grouped)
    self->groups[row] = group_of(px_field_text(&self->fields, file->group_field));
  return PX_OK;
}

/* A row of a table has no spaces, and so would pass for a label with no pairs. */
static px_status check_lone_label(const px_parser *self, px_span label, px_error *err) {
  double number = 0;
  bool splits = false;
  for (const char *mark = PX_SEPARATORS; *mark; mark++)
    splits |= memchr(label.at, *mark, label.size) != NULL;
  if (!(self->labels_optional || (splits && self->schema->signature.head.others_negative)) ||
      px_parse_double(label, &number) || px_field_is_missing(label) ||
      find_class(self, px_label_canonical(label)) < self->schema->signature.head.n_classes)
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "\"%.*s\" is not a row of %s data, which the model was trained on",
                 PX_SPAN_ARGS(label), px_format_names[self->schema->format]);
}

static px_status parse_pairs(px_parser *self, px_span text, size_t row, px_error *err) {
  px_id_batch *batch = self->ids;
  size_t column = 1;
  const px_span label = px_libsvm_label(&text);
  if (!px_span_trim(text).size) PX_TRY(check_lone_label(self, label, err));
  px_status status = parse_label(self, label, &self->labels[row], err);
  if (self->data->grouped) self->groups[row] = group_of(px_libsvm_qid(&text));
  PX_TRY(px_id_batch_reserve(batch, PX_MIN(text.size / 4, PX_MAX_ROW_IDS) + 1, err));
  for (px_pair pair; status == PX_OK;) {
    column++;
    if ((status = px_libsvm_next(&text, self->schema->format, &pair, err)) != PX_OK) break;
    if (pair.field >= self->n_id_fields)
      status = PX_FAIL(err, PX_INVALID,
                       "field %" PRIu64
                       " is not among the model's %u\n  Fix the row, or train with more --fields.",
                       pair.field, self->n_id_fields);
    else if (pair.value != 0)
      px_id_batch_add(batch, pair.index, (uint32_t)pair.field,
                      (float)(pair.value * self->schema->value_scale));
    if (is_overfull(batch, row)) return too_many_ids(err);
  }
  if (status != PX_PENDING) return px_error_prefix(err, "column %zu: ", column), status;
  px_id_batch_sort(batch, batch->row_spans[row].begin, batch->n_ids);
  return PX_OK;
}

static px_status parse_record(px_parser *self, const px_row *row, px_span record, size_t i,
                              px_error *err) {
  const float mean = (float)self->schema->value_mean, scale = (float)self->schema->value_scale;
  const uint8_t *restrict bytes = (const uint8_t *)record.at;
  float *restrict numbers = &self->numbers[i * self->n_numbers];
  if (self->schema->format == PX_FORMAT_IDX)
    for (size_t at = 0; at < record.size; at++) numbers[at] = ((float)bytes[at] - mean) * scale;
  else
    PX_TRY(px_npz_row_unpack(self->schema, record, &self->weights[i],
                             self->integers + i * self->schema->signature.n_integers, numbers,
                             err));
  char name[PX_NUMBER_TEXT_BYTES];
  return parse_label(self, px_npz_row_label(self->data, row, record, name), &self->labels[i], err);
}

/* An index below 0 counts from the table's end. */
static uint64_t key_of(const px_keyed_table *table, const px_lookup *lookup,
                       const int64_t *integers) {
  const uint64_t key = (uint64_t)integers[lookup->item] + lookup->offset;
  return !table->grows && (int64_t)key < 0 ? key + table->rows : key;
}

static px_status refuse(const px_schema *schema, const px_keyed_table *table,
                        const px_lookup *lookup, int64_t given, px_error *err) {
  const px_model_input *input = schema->signature.inputs;
  while (!input->integers || lookup->item >= input->first + px_input_items(input)) input++;
  return PX_FAIL(
      err, PX_INVALID, "item %u of \"%s\" is %" PRId64 ", but its table has %" PRIu64 " rows\n  %s",
      lookup->item - input->first + 1, input->name, given, table->rows - lookup->offset,
      schema->n_columns ? "Fix the row, or name the column in --categorical for a table that grows."
                        : "Fix the row, or export a larger table.");
}

/* An imported model's ids are among its integers. */
static px_status add_lookups(px_parser *self, size_t row, px_error *err) {
  const px_signature *signature = &self->schema->signature;
  const int64_t *integers = self->integers + row * signature->n_integers;
  const px_lookup *lookup = signature->lookups;
  for (uint32_t t = 0; t < signature->n_tables; t++) {
    const px_keyed_table *table = &signature->tables[t];
    px_id_batch *ids = &self->ids[t];
    PX_TRY(px_id_batch_reserve(ids, table->n_lookups, err));
    for (uint32_t field = 0; field < table->n_lookups; field++, lookup++) {
      const uint64_t key = key_of(table, lookup, integers);
      if (!table->grows && key >= table->rows)
        return refuse(self->schema, table, lookup, integers[lookup->item], err);
      px_id_batch_add(ids, key, field, 1);
    }
  }
  return PX_OK;
}

/* Fills row `i` of the batch. */
static px_status parse_row(px_parser *self, const px_row_buffer *buffer, const px_row *row,
                           size_t i, px_error *err) {
  const px_schema *schema = self->schema;
  const px_data_file *file = &self->data->files[row->file];
  const px_span text = px_row_buffer_text(buffer, row);
  self->labels[i] = NAN;
  self->weights[i] = 1;
  self->groups[i] = 0;
  for (uint32_t t = 0; t < self->n_tables; t++)
    self->ids[t].row_spans[i].begin = (uint32_t)self->ids[t].n_ids;
  PX_TRY(px_format_is_binary(schema->format)   ? parse_record(self, row, text, i, err)
         : px_format_has_pairs(schema->format) ? parse_pairs(self, text, i, err)
         : schema->signature.n_inputs          ? parse_inputs(self, file, text, i, err)
                                               : parse_columns(self, file, text, i, err));
  PX_TRY(add_lookups(self, i, err));
  for (uint32_t t = 0; t < self->n_tables; t++)
    self->ids[t].row_spans[i].end = (uint32_t)self->ids[t].n_ids;
  if (schema->signature.head.task == PX_OWN_LOSS && file->has_label) self->labels[i] = 0;
  return PX_OK;
}

static px_status begin_batch(px_parser *self, size_t n_rows, px_error *err) {
  PX_RESERVE(self->labels, self->label_capacity, n_rows, err);
  PX_RESERVE(self->weights, self->weight_capacity, n_rows, err);
  PX_RESERVE(self->groups, self->group_capacity, n_rows, err);
  PX_RESERVE(self->numbers, self->number_capacity, n_rows * self->n_numbers, err);
  PX_RESERVE(self->integers, self->integer_capacity, n_rows * self->schema->signature.n_integers,
             err);
  for (uint32_t t = 0; t < self->n_tables; t++)
    PX_TRY(px_id_batch_begin(&self->ids[t], n_rows, err));
  return PX_OK;
}

px_status px_parser_check(px_parser *parser, const px_row_buffer *buffer, const px_row *row,
                          px_error *err) {
  PX_TRY(begin_batch(parser, 1, err));
  return parse_row(parser, buffer, row, 0, err);
}

px_status px_parser_run(px_parser *parser, const px_row_buffer *buffer, const px_row *rows,
                        size_t n_rows, px_tensor *tensors, px_error *err) {
  const px_signature *signature = &parser->schema->signature;
  PX_TRY(begin_batch(parser, n_rows, err));
  for (size_t i = 0; i < n_rows; i++) {
    /* Shuffled rows lie all over the buffer. */
    for (size_t at = 0; i + PREFETCH_ROWS < n_rows &&
                        at < PX_MIN(rows[i + PREFETCH_ROWS].size, 512U) + PX_CACHE_LINE;
         at += PX_CACHE_LINE)
      __builtin_prefetch(buffer->bytes + rows[i + PREFETCH_ROWS].at + at);
    if (parse_row(parser, buffer, &rows[i], i, err) != PX_OK)
      return px_row_locate(parser->data, &rows[i], err);
  }
  px_shape shapes[PX_BATCH_ROW_SPANS];
  px_batch_shapes(signature, (int64_t)n_rows, shapes);
  void *const data[] = {parser->labels,  parser->numbers, parser->integers,
                        parser->weights, parser->groups,  &parser->rng_seed};
  for (size_t i = 0; i < PX_COUNT(data); i++) tensors[i] = (px_tensor){shapes[i], data[i]};
  for (uint32_t t = 0; t < parser->n_tables; t++) {
    px_id_batch *ids = &parser->ids[t];
    PX_TRY(px_is_imported(signature) && signature->tables[t].averaged
               ? px_id_batch_of(ids, &(uint64_t){0}, 1, err)
               : px_id_batch_finish(ids, err));
    px_id_batch_show(ids, tensors + px_id_tensor(t + 1, PX_BATCH_ROW_SPANS));
  }
  return PX_OK;
}
