/* Has the reader decode a few rows at a time, and makes their features while they are in cache. */
#include "worker/data/features/parser.h"

#include "actors/base/memory.h"
#include "worker/data/features/catalogue.h"
#include "worker/data/features/cell_hash.h"
#include "worker/data/features/id_batch.h"
#include "worker/data/features/keys.h"
#include "worker/data/features/label_reader.h"
#include "worker/data/formats/formats.h"
#include "worker/data/formats/table_cells.h"
#include "worker/data/reader/cell_time.h"

#include <inttypes.h>
#include <math.h>

enum { SMALL_COUNTS = 1024, MISSING = SMALL_COUNTS, BINS = 1024 };

/* A rare value in a nearly constant column would otherwise be hundreds of deviations. */
static const double max_deviations = 8;

typedef struct {
  px_cell_type type;
  size_t at; /* its column's place among the block's cells and the keys */
  px_key_space space;
  bool is_weekday;     /* the second field of a time */
  uint32_t max_length; /* of a sequence */
} id_field;

struct px_parser {
  const px_schema *schema;
  const px_signature *signature;
  bool labels_optional;
  uint32_t permuted; /* counted from 1 */
  uint64_t n_bad_weights;
  px_label_reader label_reader;
  id_field *fields; /* of a built-in model, but for the crosses */
  uint32_t n_fields;
  /* Most numbers in click logs are small counts or missing, so those are worked out once. */
  double squashed[MISSING + 1];
  uint64_t bucket_hashes[MISSING + 1], bin_hashes[BINS];

  /* The block in hand, and how far its features have come. */
  px_column_block block;
  size_t first_row; /* its place in the batch */
  uint32_t n_numbers;
  uint64_t *keys;

  /* The batch. */
  float *labels, *numbers, *weights;
  int64_t *integers;
  uint64_t *groups, rng_seed;
  size_t label_capacity, number_capacity, weight_capacity, integer_capacity, group_capacity;
  px_id_batch *ids; /* one for each table */
  uint32_t n_tables;
};

/* 0 for zero, and otherwise counted away from it on either side; INT64_MIN for a missing value. */
static int64_t bucket_of(double value, uint32_t n_buckets) {
  if (isnan(value)) return INT64_MIN;
  if (value == 0) return 0;
  int exponent = 0;
  const double fraction = 2 * frexp(fabs(value), &exponent) - 1;
  const int64_t bucket = (int64_t)(exponent + 1074) * n_buckets + (int64_t)(fraction * n_buckets);
  return value < 0 ? -bucket : bucket;
}

static uint64_t bucket_key(px_key_space space, double value, uint32_t n_buckets) {
  return px_key_of(space, &(int64_t){bucket_of(value, n_buckets)}, sizeof(int64_t));
}

/* Zero and a missing value have the ids of their buckets, and the bins count from 1. */
static size_t bin_of(double deviations, uint32_t n_bins) {
  return 1 + (size_t)((deviations + max_deviations) * n_bins) % (BINS - 1);
}

px_status px_parser_new(const px_schema *schema, bool labels_optional, px_parser **out,
                        px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_parser *self = *out;
  *self = (px_parser){schema, &schema->signature, .labels_optional = labels_optional};
  for (int64_t i = 0; i < BINS; i++)
    self->bin_hashes[i] = px_key_of((px_key_space){0}, &i, sizeof i);
  for (size_t i = 0; i <= MISSING; i++) {
    self->squashed[i] = px_squash((double)i);
    self->bucket_hashes[i] =
        bucket_key((px_key_space){0}, i < MISSING ? (double)i : NAN, schema->buckets);
  }
  PX_TRY(px_column_block_new(&self->block, px_reader_of(schema->format), schema, false, err));
  PX_ALLOC(self->keys, schema->n_columns * self->block.capacity, err);
  PX_ALLOC(self->fields, 2 * (size_t)schema->n_columns, err);
  for (uint32_t i = 0; i < schema->n_columns; i++)
    for (uint32_t part = 0; part < px_column_fields(schema, &schema->columns[i]); part++)
      self->fields[self->n_fields++] =
          (id_field){self->block.types[i], i * self->block.capacity, px_column_key_space(schema, i),
                     part, schema->columns[i].max_length};
  PX_ALLOC(self->ids, px_id_inputs(self->signature), err);
  self->n_tables = px_id_inputs(self->signature);
  return px_label_reader_open(&self->label_reader, schema, labels_optional, err);
}

void px_parser_free(px_parser **parser) {
  px_parser *self = *parser;
  if (!self) return;
  px_column_block_free(&self->block);
  for (uint32_t i = 0; i < self->n_tables; i++) px_id_batch_free(&self->ids[i]);
  px_label_reader_close(&self->label_reader);
  void *const arrays[] = {self->fields,   self->keys,   self->labels, self->numbers, self->weights,
                          self->integers, self->groups, self->ids,    self};
  for (size_t i = 0; i < PX_COUNT(arrays); i++) free(arrays[i]);
  *parser = NULL;
}

static px_status blame(const px_parser *self, const px_data_file *file, int64_t column,
                       px_error *err) {
  if (self->block.reader->name_column)
    self->block.reader->name_column(&self->block, file, column, err);
  return err->status;
}

/* The label, the weight and the group of the block's row `i`. */
static px_status add_targets(px_parser *self, const px_dataset *data, const px_row *row, size_t i,
                             px_error *err) {
  const px_column_block *block = &self->block;
  const px_data_file *file = &data->files[row->file];
  const size_t at = self->first_row + i;
  char spare[PX_NUMBER_TEXT_BYTES];
  const px_head *head = &self->signature->head;
  float *labels = self->labels + at * px_head_targets(head);
  self->groups[at] = data->grouped ? px_group_hash(block, i) : 0;
  if (block->types[0] == PX_CELL_PAIRS && !px_cells(block, 0)[i].run.count &&
      !px_cells(block, PX_GROUP_COLUMN)[i].text.size)
    PX_TRY(px_label_check_lone(&self->label_reader, block, i, err));
  int64_t column = 0;
  if (head->task == PX_OWN_LOSS)
    *labels = file->has_label ? 0 : NAN;
  else if (head->task == PX_RETRIEVAL)
    *labels = data->catalogue ? px_catalogue_find(data->catalogue, block, i) : NAN;
  else if (px_labels_read(&self->label_reader, block, i, labels, &column, err) != PX_OK)
    return blame(self, file, column, err);
  if (head->task == PX_RETRIEVAL && !self->labels_optional && isnan(*labels) &&
      !px_row_has_item(block, i))
    return PX_FAIL(
        err, PX_INVALID,
        "the row has no value for --item\n  Fix the row, or allow it with --skip-bad-rows.");
  const px_cell given = px_cells(block, PX_WEIGHT_COLUMN)[i];
  double weight = block->label_type == PX_CELL_REAL ? given.real : NAN;
  const bool fits =
      (block->label_type == PX_CELL_REAL || px_read_small_count(given.text, &weight) ||
       px_parse_double(given.text, &weight)) &&
      weight >= 0 && weight <= 1e18;
  self->weights[at] = fits ? (float)weight : 1;
  if (data->selection.dropped && *labels == 0) self->weights[at] *= data->selection.negative_weight;
  if (fits) return PX_OK;
  const px_span text = block->label_type == PX_CELL_TEXT ? given.text
                       : isfinite(weight)                ? px_number_text(weight, spare)
                                          : px_span_of(isnan(weight) ? "nan" : "inf");
  if (self->labels_optional) {
    self->n_bad_weights += !isnan(*labels) && !px_field_is_missing(text);
    return PX_OK;
  }
  px_error_set(err, PX_INVALID, "the weight \"%.*s\" is not a number from 0 to 1e18",
               PX_SPAN_ARGS(text));
  return blame(self, file, PX_WEIGHT_COLUMN, err);
}

/* A key for each of the block's rows. */
static uint64_t *keys_of(const px_parser *self, size_t column) {
  return self->keys + column * self->block.capacity;
}

/* Where a column goes among a row's numbers or integers, if it feeds a named input. */
static size_t item_of(const px_parser *self, const px_column *column) {
  return self->signature->inputs[column->input - 1].first + column->item;
}

static int64_t *integers_of(const px_parser *self, size_t row) {
  return self->integers + (self->first_row + row) * self->signature->n_integers;
}

static float *numbers_of(const px_parser *self, size_t row) {
  return self->numbers + (self->first_row + row) * self->signature->n_numbers;
}

static int64_t hashed_id(const px_column *column, px_key_space space, px_span text) {
  const uint64_t key = px_key_of(space, text.at, text.size);
  if (!column->padding[0]) return column->shares && !text.size ? 0 : (int64_t)key;
  return !text.size || px_span_is(text, column->padding) ? strtoll(column->padding, NULL, 10)
                                                         : (int64_t)(key >> 1);
}

/* Most ids pass through here. Flattened, or the hash is not inlined for short keys. */
__attribute__((flatten)) static void add_hashes(px_parser *self, uint32_t number,
                                                const px_cell *cells) {
  const px_column *column = &self->schema->columns[number];
  const px_key_space space = px_column_key_space(self->schema, number);
  const size_t n_rows = self->block.n_rows;
  const bool typed = self->schema->typed;
  uint64_t *restrict keys = keys_of(self, number);
  if (px_is_imported(self->signature)) {
    for (size_t row = 0, item = item_of(self, column); row < n_rows; row++)
      integers_of(self, row)[item] = hashed_id(column, space, px_id_text(typed, cells[row].text));
    return;
  }
  for (size_t row = 0; row < n_rows; row++) {
    const px_span text = px_id_text(typed, cells[row].text);
    keys[row] = px_key_of(space, text.at, text.size);
  }
}

__attribute__((flatten)) static void add_numbers(px_parser *self, uint32_t number,
                                                 const px_cell *cells) {
  const px_column *column = &self->schema->columns[number];
  const size_t item = column->input ? item_of(self, column) : self->n_numbers++;
  const bool unscaled = self->schema->unscaled || column->unscaled;
  const uint32_t n_buckets = self->schema->buckets;
  const px_key_space space = px_column_key_space(self->schema, number);
  uint64_t *restrict keys = keys_of(self, number);
  self->squashed[MISSING] = column->mean;
  for (size_t row = 0; row < self->block.n_rows; row++) {
    /* Whether a number is missing cannot be predicted, so that takes no branch. */
    const double value = cells[row].real, count = value < MISSING ? value : MISSING;
    const bool is_known = !(value >= MISSING) && count >= 0 && count == (int)count;
    const double squashed = is_known ? self->squashed[(int)count] : px_squash(value),
                 capped = PX_MIN((squashed - column->mean) * column->scale, max_deviations);
    numbers_of(self, row)[item] =
        unscaled && !isnan(value) ? (float)value : (float)PX_MAX(capped, -max_deviations);
    if (column->bins)
      keys[row] =
          space.salt + (isnan(value)
                            ? self->bucket_hashes[MISSING]
                            : self->bin_hashes[value == 0 ? 0
                                                          : bin_of(PX_MAX(capped, -max_deviations),
                                                                   column->bins)]);
    else if (n_buckets)
      keys[row] = is_known && !space.seed ? self->bucket_hashes[(int)count] + space.salt
                                          : bucket_key(space, value, n_buckets);
  }
}

static void add_vectors(px_parser *self, const px_column *column, const px_cell *cells) {
  for (size_t row = 0; row < self->block.n_rows; row++) {
    float *numbers = numbers_of(self, row) + self->n_numbers;
    for (size_t i = 0; i < column->width; i++) {
      const double value =
                       cells[row].run.count ? self->block.floats[cells[row].run.first + i] : NAN,
                   capped = PX_MIN((value - column->mean) * column->scale, max_deviations);
      numbers[i] = isnan(value) ? 0 : (float)PX_MAX(capped, -max_deviations);
    }
  }
  self->n_numbers += column->width;
}

typedef enum { HOUR, WEEKDAY, HOUR_OF_WEEK } time_part;

static uint64_t time_key(px_key_space space, double seconds, time_part part) {
  const int64_t hour = part == WEEKDAY ? 0 : px_hour_of(seconds),
                weekday = part == HOUR ? 0 : px_weekday_of(seconds),
                code = (int64_t)part * 10000 + weekday * 100 + hour;
  return px_key_of(space, &code, sizeof code);
}

static void add_pixels(const px_parser *self, size_t row, px_span bytes) {
  const float mean = (float)self->schema->value_mean, scale = (float)self->schema->value_scale;
  const uint8_t *restrict pixels = (const uint8_t *)bytes.at;
  float *restrict numbers = numbers_of(self, row);
  for (size_t i = 0; i < bytes.size; i++) numbers[i] = ((float)pixels[i] - mean) * scale;
}

static px_status add_array(const px_parser *self, const px_model_input *input, size_t row,
                           px_span bytes, px_error *err) {
  if (input->integers)
    return memcpy(integers_of(self, row) + input->first, bytes.at, bytes.size), PX_OK;
  const float *numbers = memcpy(numbers_of(self, row) + input->first, bytes.at, bytes.size);
  if (px_floats_finite(numbers, bytes.size / sizeof *numbers)) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "\"%s\" holds a NaN or an infinity\n  Fix the row, or allow it with --skip-bad-rows.",
      input->name);
}

/* An imported model takes a LIBSVM row as a dense one. */
static px_status spread_pairs(const px_parser *self, size_t row, px_cell cell, px_error *err) {
  const uint32_t first = self->schema->first_index, count = self->signature->n_numbers;
  float *numbers = memset(numbers_of(self, row), 0, count * sizeof *numbers);
  const px_pair *pairs = self->block.pairs + cell.run.first;
  for (const px_pair *pair = pairs; pair < pairs + cell.run.count; pair++) {
    if (pair->index - first >= count)
      return PX_FAIL(err, PX_INVALID,
                     "index %" PRIu64 " is not among those of input \"%s\", %u to %u\n  Fix the "
                     "row, or export a model with a wider input.",
                     pair->index, self->signature->inputs->name, first, first + count - 1);
    numbers[pair->index - first] += (float)pair->value;
  }
  return PX_OK;
}

/* A list's last ids end its input, and padding comes before them. */
static px_status add_padded_lists(px_parser *self, uint32_t number, const px_cell *cells,
                                  px_error *err) {
  const px_column *column = &self->schema->columns[number];
  const px_key_space space = px_column_key_space(self->schema, number);
  const int64_t padding = strtoll(column->padding, NULL, 10);
  for (size_t row = 0; row < self->block.n_rows; row++) {
    int64_t *id = integers_of(self, row) + item_of(self, column);
    const size_t count = PX_MIN(cells[row].run.count, column->max_length),
                 end = cells[row].run.first + cells[row].run.count;
    for (size_t i = count; i < column->max_length; i++) *id++ = padding;
    for (size_t i = end - count; i < end; i++, id++) {
      if (column->hashed)
        *id = hashed_id(column, space, self->block.items[i]);
      else if (px_parse_integer(self->schema, self->block.items[i], padding, id, err) != PX_OK)
        return err->status;
    }
  }
  return PX_OK;
}

static px_status add_column(px_parser *self, uint32_t number, px_error *err) {
  const px_cell *cells = px_cells(&self->block, number);
  const size_t n_rows = self->block.n_rows;
  switch (self->block.types[number]) {
  case PX_CELL_TEXT:
    if (px_is_imported(self->signature)
            ? self->schema->columns[number].role == PX_CATEGORICAL
            : px_column_fields(self->schema, &self->schema->columns[number]))
      add_hashes(self, number, cells);
    break;
  case PX_CELL_REAL: add_numbers(self, number, cells); break;
  case PX_CELL_VECTOR: add_vectors(self, &self->schema->columns[number], cells); break;
  case PX_CELL_TIME:
    for (size_t row = 0; self->schema->n_crosses && row < n_rows; row++)
      keys_of(self, number)[row] =
          time_key(px_column_key_space(self->schema, number), cells[row].real, HOUR_OF_WEEK);
    break;
  case PX_CELL_LIST: /* a built-in model's go straight into the id input, as do pairs */
    return px_is_imported(self->signature) ? add_padded_lists(self, number, cells, err) : PX_OK;
  case PX_CELL_PAIRS:
    for (size_t row = 0; px_is_imported(self->signature) && row < n_rows; row++)
      PX_TRY(spread_pairs(self, row, cells[row], err));
    break;
  case PX_CELL_INTEGER:
    for (size_t row = 0, item = item_of(self, &self->schema->columns[number]); row < n_rows; row++)
      integers_of(self, row)[item] = cells[row].integer;
    break;
  case PX_CELL_PIXELS:
    for (size_t row = 0; row < n_rows; row++) add_pixels(self, row, cells[row].bytes);
    break;
  default:
    for (size_t row = 0; row < n_rows; row++)
      PX_TRY(add_array(self, &self->signature->inputs[number], row, cells[row].bytes, err));
  }
  return PX_OK;
}

/* An empty list has the id of a missing value. */
static size_t ids_in_list(const id_field *field, px_cell cell) {
  return PX_MAX(field->max_length ? PX_MIN(cell.run.count, field->max_length) : cell.run.count, 1);
}

/* A sequence keeps its last ids in their order. Any other list is a bag, whose ids are sorted.
 * Returns where they end. */
static size_t put_list(px_parser *self, uint32_t number, size_t row, size_t first) {
  const id_field *field = &self->fields[number];
  const px_cell cell = px_cells(&self->block, 0)[field->at + row];
  const size_t count = ids_in_list(field, cell);
  const px_span *items = cell.run.count
                             ? self->block.items + cell.run.first + cell.run.count - count
                             : &(px_span){"", 0};
  const float value = self->schema->pooling == PX_POOL_MEAN ? 1 / (float)count : 1;
  for (size_t i = 0; i < count; i++)
    px_id_batch_put(self->ids, first + i, px_key_of(field->space, items[i].at, items[i].size),
                    number, value);
  if (!field->max_length) px_id_batch_sort(self->ids, first, first + count);
  return first + count;
}

static uint64_t cross_key(const px_parser *self, uint32_t number, size_t row) {
  const px_cross *cross = &self->schema->crosses[number];
  uint64_t members[PX_MAX_CROSSED];
  for (uint32_t i = 0; i < cross->n_members; i++)
    members[i] = keys_of(self, cross->members[i].column)[row];
  return px_key_of(px_cross_key_space(self->schema, number), members,
                   cross->n_members * sizeof *members);
}

/* A key for each of the block's rows, of a field that is no list. The crosses come last. */
static const uint64_t *keys_in_field(const px_parser *self, uint32_t number, uint64_t *spare) {
  const size_t n_rows = self->block.n_rows;
  if (number >= self->n_fields) {
    for (size_t row = 0; row < n_rows; row++)
      spare[row] = cross_key(self, number - self->n_fields, row);
    return spare;
  }
  const id_field *field = &self->fields[number];
  if (field->type != PX_CELL_TIME) return self->keys + field->at;
  const px_cell *cells = px_cells(&self->block, 0) + field->at;
  for (size_t row = 0; row < n_rows; row++)
    spare[row] = time_key(field->space, cells[row].real, field->is_weekday ? WEEKDAY : HOUR);
  return spare;
}

static void add_fields(const px_parser *self) {
  uint64_t spare[PX_MAX_DECODED_ROWS];
  for (uint32_t i = 0; i < self->signature->n_fields; i++)
    memcpy(px_id_batch_column(self->ids, i) + self->first_row, keys_in_field(self, i, spare),
           self->block.n_rows * sizeof *spare);
}

static bool is_list(const px_parser *self, uint32_t field) {
  return field < self->n_fields && self->fields[field].type == PX_CELL_LIST;
}

static px_status add_ragged_fields(px_parser *self, px_error *err) {
  const size_t n_rows = self->block.n_rows;
  const uint32_t n_fields = self->signature->n_fields;
  size_t next[PX_MAX_DECODED_ROWS];
  uint64_t spare[PX_MAX_DECODED_ROWS];
  for (size_t row = 0; row < n_rows; row++) {
    const px_cell *cells = px_cells(&self->block, 0) + row;
    size_t count = n_fields;
    for (uint32_t i = 0; i < n_fields; i++)
      if (is_list(self, i)) count += ids_in_list(&self->fields[i], cells[self->fields[i].at]) - 1;
    next[row] = self->ids->n_ids;
    PX_TRY(px_id_batch_add_row(self->ids, self->first_row + row, count, err));
  }
  for (uint32_t i = 0; i < n_fields; i++) {
    const uint64_t *keys = is_list(self, i) ? NULL : keys_in_field(self, i, spare);
    for (size_t row = 0; row < n_rows; row++) {
      if (keys)
        px_id_batch_put(self->ids, next[row]++, keys[row], i, 1);
      else
        next[row] = put_list(self, i, row, next[row]);
    }
  }
  return PX_OK;
}

static px_status add_pairs(px_parser *self, size_t row, px_error *err) {
  const px_cell cell = px_cells(&self->block, 0)[row];
  const px_pair *pairs = self->block.pairs + cell.run.first;
  size_t count = 0, at = self->ids->n_ids;
  for (size_t i = 0; i < cell.run.count; i++) count += pairs[i].value != 0;
  PX_TRY(px_id_batch_add_row(self->ids, self->first_row + row, count, err));
  for (const px_pair *pair = pairs; pair < pairs + cell.run.count; pair++)
    if (pair->value != 0)
      px_id_batch_put(self->ids, at++, pair->index, (uint32_t)pair->field,
                      (float)(pair->value * self->schema->value_scale));
  px_id_batch_sort(self->ids, at - count, at);
  return PX_OK;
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
  const int64_t *integers = integers_of(self, row);
  const px_lookup *lookup = self->signature->lookups;
  for (uint32_t i = 0; i < self->signature->n_tables; i++) {
    const px_keyed_table *table = &self->signature->tables[i];
    for (uint32_t field = 0; field < table->n_lookups; field++, lookup++) {
      const uint64_t key = key_of(table, lookup, integers);
      if (!table->grows && key >= table->rows)
        return refuse(self->schema, table, lookup, integers[lookup->item], err);
      px_id_batch_column(&self->ids[i], field)[self->first_row + row] = key;
    }
  }
  return PX_OK;
}

/* Adds as many of the rows as the block holds. */
static px_status add_block(px_parser *self, const px_row_buffer *buffer, const px_row *rows,
                           size_t n_rows, px_error *err) {
  const px_column_block *block = &self->block;
  PX_TRY(px_column_block_decode(&self->block, buffer, rows, n_rows, err));
  if (self->permuted) {
    px_cell *cells = px_cells(block, self->permuted - 1), first = *cells;
    memmove(cells, cells + 1, (block->n_rows - 1) * sizeof *cells);
    cells[block->n_rows - 1] = first;
  }
  for (size_t i = 0; i < block->n_rows; i++)
    PX_TRY(add_targets(self, buffer->data, &rows[i], i, err));
  self->n_numbers = 0;
  for (uint32_t i = 0; i < block->n_columns; i++)
    if (add_column(self, i, err) != PX_OK)
      return block->types[i] == PX_CELL_LIST ? blame(self, &buffer->data->files[rows->file], i, err)
                                             : err->status;
  const bool imported = px_is_imported(self->signature);
  if (imported || *block->types == PX_CELL_PAIRS) {
    for (size_t i = 0; i < block->n_rows; i++)
      PX_TRY((imported ? add_lookups : add_pairs)(self, i, err));
    return PX_OK;
  }
  if (self->signature->ragged) return add_ragged_fields(self, err);
  add_fields(self);
  return PX_OK;
}

static px_status begin_ids(const px_parser *self, uint32_t table, size_t n_rows, px_error *err) {
  const px_signature *signature = self->signature;
  if (px_is_imported(signature))
    return px_id_batch_begin_fields(&self->ids[table], n_rows, signature->tables[table].n_lookups,
                                    err);
  return signature->ragged ? px_id_batch_begin(self->ids, n_rows, err)
                           : px_id_batch_begin_fields(self->ids, n_rows, signature->n_fields, err);
}

px_status px_parser_check(px_parser *self, const px_row_buffer *buffer, const px_row *rows,
                          size_t n_rows, size_t *n_good, px_error *err) {
  *n_good = 0;
  PX_RESERVE(self->labels, self->label_capacity, n_rows * px_head_targets(&self->signature->head),
             err);
  PX_RESERVE(self->weights, self->weight_capacity, n_rows, err);
  PX_RESERVE(self->groups, self->group_capacity, n_rows, err);
  PX_RESERVE(self->numbers, self->number_capacity, n_rows * self->signature->n_numbers, err);
  PX_RESERVE(self->integers, self->integer_capacity, n_rows * self->signature->n_integers, err);
  for (uint32_t i = 0; i < self->n_tables; i++) PX_TRY(begin_ids(self, i, n_rows, err));
  px_status status = PX_OK;
  for (; status == PX_OK && *n_good < n_rows; *n_good += status == PX_OK ? self->block.n_rows : 0) {
    self->first_row = *n_good;
    status = add_block(self, buffer, rows + *n_good, n_rows - *n_good, err);
  }
  if (status == PX_OK) return PX_OK;
  /* A block fails by column, so its first bad row is found by going through it again. */
  const px_error failure = *err;
  for (size_t i = *n_good; i < PX_MIN(*n_good + self->block.capacity, n_rows); i++)
    if ((status = add_block(self, buffer, &rows[i], 1, err)) != PX_OK) return *n_good = i, status;
  return (*err = failure).status;
}

px_status px_parser_run(px_parser *self, const px_row_buffer *buffer, const px_row *rows,
                        size_t n_rows, px_tensor *tensors, px_error *err) {
  size_t n_good = 0;
  if (px_parser_check(self, buffer, rows, n_rows, &n_good, err) != PX_OK)
    return n_rows ? px_row_locate(buffer, &rows[n_good], err) : err->status;
  px_shape shapes[PX_BATCH_ROW_SPANS];
  px_batch_shapes(self->signature, (int64_t)n_rows, shapes);
  void *const data[] = {self->labels,  self->numbers, self->integers,
                        self->weights, self->groups,  &self->rng_seed};
  for (size_t i = 0; i < PX_COUNT(data); i++) tensors[i] = (px_tensor){shapes[i], data[i]};
  for (uint32_t i = 0; i < self->n_tables; i++) {
    const bool one_row = px_is_imported(self->signature) && self->signature->tables[i].averaged;
    PX_TRY(one_row ? px_id_batch_of(&self->ids[i], &(uint64_t){0}, 1, err)
                   : px_id_batch_finish(&self->ids[i], err));
    px_id_batch_show(&self->ids[i], tensors + px_id_tensor(i + 1, PX_BATCH_ROW_SPANS));
  }
  return PX_OK;
}

void px_parser_group_keys(px_parser *self, uint32_t n_servers) {
  for (uint32_t i = 0; i < self->n_tables; i++) self->ids[i].n_servers = n_servers;
}

void px_parser_permute(px_parser *self, uint32_t column) { self->permuted = column + 1; }

const float *px_parser_labels(const px_parser *self) { return self->labels; }

const px_column_block *px_parser_block(const px_parser *self) { return &self->block; }

uint64_t px_parser_bad_weights(const px_parser *self) { return self->n_bad_weights; }
