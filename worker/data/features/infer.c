/* Reads the sample, and decides each column's type and scaling. */
#include "worker/data/features/infer.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/data/columns/label_list.h"
#include "worker/data/columns/roles.h"
#include "worker/data/features/labels.h"
#include "worker/data/features/names.h"
#include "worker/data/features/sketch.h"
#include "worker/data/formats/decimals.h"
#include "worker/data/formats/header.h"
#include "worker/data/reader/cell_time.h"
#include "worker/data/reader/sample.h"

enum {
  EXACT_DIGITS = 15,
  FEW_NUMBERS = 256,
  FINE_BUCKETS = 256,
  MOST_BINS = 3,
  MOST_STRAYS = PX_SAMPLE_BLOCKS * PX_BLOCK_ROWS / 50
};

typedef struct {
  px_sketch numbers;   /* until it is clear that they are many */
  px_moments squashed; /* or a vector's items */
  uint64_t n_words, n_other_dates, n_times, n_lists, n_vectors, n_dressed, n_codes, n_fractions,
      n_rises;
  double previous, least, most;
  size_t width; /* of the first vector */
  bool has_fraction_item;
  char first_word[40];
  uint64_t n_first_words;
  bool has_text;
  px_texts texts;     /* what all of that text is */
  px_row dressed_row; /* the first with such a number */
} column_tally;

typedef struct {
  px_schema *schema;
  const px_dataset *data;
  px_log *log;
  bool extends; /* the model of --init-from has settled all but some columns */
  bool fits_buckets, found_vector, found_list; /* the last for an imported model */
  bool forgiving;                              /* bad rows will be skipped */
  uint64_t n_fields, last_index;
  bool has_index_0;
  px_row_buffer buffer;
  px_column_block block;
  column_tally *columns;
  px_moments values; /* pixels, or LIBSVM values */
  uint64_t n_rows;
  px_label_tally labels[PX_MAX_HEADS];
} sample;

static bool is_made_of(px_span text, const char *allowed) {
  for (size_t i = 0; i < text.size; i++)
    if (!text.at[i] || !strchr(allowed, text.at[i])) return false;
  return true;
}

/* A number as a spreadsheet shows it: 1,5 or (12) or 3- or $4 or 5%, or with a typeset minus. The
 * bytes are those of that minus, the euro, the pound, the yen and the no-break space. */
static bool is_dressed_number(px_span text) {
  static const char dress[] = "()%$+- \xe2\x88\x92\x82\xac\xc2\xa3\xa5\xa0";
  while (text.size && is_made_of((px_span){text.at, 1}, dress)) text.at++, text.size--;
  while (text.size && is_made_of((px_span){text.at + text.size - 1, 1}, dress)) text.size--;
  double value = 0;
  return px_parse_double(text, &value) ||
         (memchr(text.at, ',', text.size) && is_made_of(text, "0123456789,."));
}

static void tally_number(column_tally *tally, double value) {
  px_moments_add(&tally->squashed, px_squash(value));
  px_error no_memory; /* only makes the count too low */
  if (tally->numbers.count <= FEW_NUMBERS)
    (void)!px_sketch_add(&tally->numbers, px_hash_bytes(&(double){value + 0}, sizeof value, 0), 0,
                         &no_memory);
  tally->n_fractions += value != floor(value);
  tally->n_rises += value > tally->previous;
  tally->previous = value;
  tally->least = fmin(tally->least, value);
  tally->most = fmax(tally->most, value);
}

/* A JSON object is no list, and nor is a remark in round brackets, or Spark's (5,[2],[1.0]). */
static void tally_brackets(column_tally *tally, px_span text) {
  px_list_items items = px_list_items_of(true, text, ',');
  if (!items.bracketed || (*text.at == '{' && memchr(text.at, ':', text.size)) ||
      (*text.at == '(' && text.size > 2 &&
       (!memchr(text.at, ',', text.size) || memmem(text.at, text.size, ",[", 2))))
    return;
  tally->n_lists++;
  size_t count = 0;
  double value = 0;
  for (px_span item; px_list_items_next(&items, &item); count++) {
    if (!px_parse_double(item, &value) && !px_number_is_missing(true, item)) return;
    tally->has_fraction_item |= memchr(item.at, '.', item.size) != NULL;
  }
  if (!tally->width) tally->width = count;
  tally->n_vectors += !count || count == tally->width;
}

static void tally_field(column_tally *tally, bool typed, px_cell cell, const px_row *row) {
  const px_span text = cell.text;
  double value = 0;
  if (tally->n_words - PX_MAX(tally->n_dressed, tally->n_times + tally->n_lists) > MOST_STRAYS)
    return; /* it is categorical */
  if (px_raw_is_number(cell)) {
    tally_number(tally, cell.real);
  } else if (px_parse_double(text, &value)) {
    tally_number(tally, value);
    /* Leading zeros, or more digits than a double keeps, mark a code and not a quantity. */
    const px_span whole = px_field_canonical(text);
    tally->n_codes += (whole.size > EXACT_DIGITS || (whole.size > 1 && whole.at[0] == '0')) &&
                      is_made_of(whole, "-0123456789");
  } else if (!px_number_is_missing(typed, text)) {
    const bool is_time = typed && px_parse_time(text, &value);
    if (!is_time && !*tally->first_word)
      px_text_copy(tally->first_word, sizeof tally->first_word, text);
    tally->n_first_words += px_span_is(text, tally->first_word);
    tally->n_words++;
    tally->n_times += is_time;
    tally->n_other_dates += px_is_other_date(text);
    if (typed) tally_brackets(tally, text);
    if (is_dressed_number(text) && !tally->n_dressed++) tally->dressed_row = *row;
  }
}

static void tally_texts(column_tally *tally, bool typed, px_cell cell) {
  const bool is_number = px_raw_is_number(cell);
  if ((tally->has_text && tally->texts == PX_ANY_TEXTS) ||
      (!is_number && !px_id_text(typed, cell.text).size))
    return;
  if (!tally->has_text) tally->texts = PX_NUMBER_TEXTS;
  tally->has_text = true;
  while (!is_number && !px_text_is(tally->texts, cell.text)) tally->texts--;
}

static void tally_column(sample *self, uint32_t number, const px_row *row) {
  const px_column_block *block = &self->block;
  const px_cell cell = *px_cells(block, number);
  const uint32_t role = self->schema->columns[number].role;
  const bool typed = self->schema->typed;
  column_tally *tally = &self->columns[number];
  if (role == PX_VECTOR) {
    if (!tally->width) tally->width = cell.run.count;
    for (size_t i = cell.run.first; i < cell.run.first + cell.run.count; i++)
      if (!isnan(block->floats[i])) px_moments_add(&tally->squashed, block->floats[i]);
  } else if (role == PX_LIST) {
    for (size_t i = cell.run.first; i < cell.run.first + cell.run.count; i++) {
      tally_texts(tally, typed, (px_cell){.text = block->items[i]});
      if (self->schema->columns[number].input && !tally->n_words) /* its ids may be numbered */
        tally_field(tally, typed, (px_cell){.text = block->items[i]}, row);
    }
    tally->texts = PX_MIN(tally->texts, PX_TEXTS_WITH_DIGITS);
  } else if (role != PX_NUMERIC_COLUMN) {
    tally_texts(tally, typed, cell);
  }
  if (role == PX_UNDECIDED || role == PX_NUMERIC_COLUMN || role == PX_INTEGER ||
      role == PX_UNDECIDED_TEXT)
    tally_field(tally, typed, cell, row);
}

static px_status tally_row(sample *self, const px_row *row, px_error *err) {
  const px_column_block *block = &self->block;
  PX_TRY(px_column_block_decode(&self->block, &self->buffer, row, 1, err));
  for (uint32_t i = 0; i < self->schema->n_columns; i++)
    if (!self->schema->columns[i].inherited) tally_column(self, i, row);
  for (const px_pair *pair = block->pairs; pair < PX_END(block->pairs, block->n_pairs); pair++) {
    if (pair->value != 0) px_moments_add(&self->values, log2(fabs(pair->value)));
    self->has_index_0 |= !pair->index;
    self->last_index = PX_MAX(self->last_index, pair->index);
    if (pair->field < PX_MAX_COLUMNS) self->n_fields = PX_MAX(self->n_fields, pair->field + 1);
  }
  /* A stride that shares no factor with the usual widths visits every part of the images. */
  const uint32_t n_pixels = self->schema->pixels;
  for (size_t i = n_pixels ? self->n_rows % PX_MIN(n_pixels, 37) : 0; i < n_pixels; i += 37)
    px_moments_add(&self->values, (uint8_t)px_cells(block, 0)->bytes.at[i]);
  self->n_rows++;
  const px_head *head = &self->schema->signature.head;
  char spare[PX_NUMBER_TEXT_BYTES];
  if (head->task != PX_MULTITASK)
    return px_label_tally_add(self->labels, px_target_text(block, PX_LABEL_COLUMN, 0, spare), err);
  for (uint32_t i = 0; i < head->n_heads; i++) {
    const px_span label = px_target_text(block, head->heads[i].column, 0, spare);
    if (px_label_canonical(label).size) PX_TRY(px_label_tally_add(&self->labels[i], label, err));
  }
  return PX_OK;
}

/* A few values of another kind are mistakes, and reading their rows will say so. */
static bool is_nearly_all(uint64_t count, uint64_t n_others) {
  return n_others <= PX_MAX(count / 50, 1) && count >= 2 * n_others && count;
}

static bool rises(const sample *self, const column_tally *tally) {
  return tally->squashed.count > 2 && tally->n_rises + 1 >= self->n_rows;
}

static px_role choose_role(const sample *self, uint32_t number, const column_tally *tally) {
  const px_column *column = &self->schema->columns[number];
  const uint64_t n_numbers = tally->squashed.count, n_values = n_numbers + tally->n_words;
  const bool is_unnamed = self->schema->has_header && px_name_is_blank(column->name);
  uint32_t n_levels = 0; /* of an index */
  while (n_levels < number && !self->schema->columns[n_levels].name[0]) n_levels++;
  if (is_unnamed && (n_levels == number || column->name[0] || !n_values)) return PX_IGNORED;
  if (is_nearly_all(tally->n_times, n_values - tally->n_times)) return PX_TIME;
  if (is_nearly_all(tally->n_lists, n_values - tally->n_lists))
    return tally->has_fraction_item && is_nearly_all(tally->n_vectors, n_values - tally->n_vectors)
               ? PX_VECTOR
               : PX_LIST;
  if (column->role == PX_UNDECIDED_TEXT || !is_nearly_all(n_numbers, tally->n_words))
    return PX_CATEGORICAL;
  if (tally->n_fractions) return tally->n_codes ? PX_CATEGORICAL : PX_NUMERIC_COLUMN;
  const bool is_shuffled_index = !number && strcmp(column->name, "index") == 0 &&
                                 tally->most - tally->least + 1 >= (double)n_numbers;
  if (is_shuffled_index ||
      (rises(self, tally) && (is_unnamed || px_name_numbers_rows(column->name))))
    return PX_IGNORED;
  return tally->n_codes || px_name_is_of_ids(column->name) ? PX_CATEGORICAL : PX_NUMERIC_COLUMN;
}

static double scale_of(const px_moments *moments) {
  const double deviation = px_moments_deviation(moments);
  return deviation > 1e-12 ? 1 / deviation : 1;
}

/* For a role that was inferred, where the values speak for another. */
static void warn_of_role(const sample *self, uint32_t number, const column_tally *tally) {
  const px_column *column = &self->schema->columns[number];
  const uint64_t n_numbers = tally->squashed.count;
  const bool has_amounts = !tally->n_codes && !px_name_is_of_ids(column->name) &&
                           (tally->n_fractions || tally->most - tally->least > 20);
  px_error text = {PX_OK, ""};
  if (tally->n_other_dates > (tally->n_words + n_numbers) / 2)
    px_error_append(&text,
                    "holds dates that are not in ISO order, so each is read as an id\n  Write "
                    "them as 2024-03-26, or name the column in --categorical or --ignore.");
  else if (column->role == PX_CATEGORICAL && tally->n_words &&
           (tally->n_first_words + tally->n_times == tally->n_words
                ? has_amounts || tally->n_times
                : has_amounts && tally->n_fractions > tally->n_words))
    px_error_append(&text,
                    "holds words such as \"%s\" among other values, so each is read as an id\n  "
                    "Give the words in --missing, or name the column in --categorical.",
                    tally->first_word);
  else if (column->role == PX_NUMERIC_COLUMN && !tally->n_fractions && n_numbers >= 100 &&
           rises(self, tally) && tally->most - tally->least < (double)self->data->n_stored_rows)
    px_error_append(&text, "counts the rows, and is read as a number\n  Name it in --ignore, or in "
                           "--numeric.");
  else
    return;
  px_error name = {PX_OK, ""};
  px_schema_name_column(self->schema, number, &name);
  px_log_warn(self->log, "%s %s", name.text, text.text);
}

/* The type of an empty column stays open for a later --init-from, unless something counts on it. */
static void set_aside(const sample *self, uint32_t number) {
  const px_schema *schema = self->schema;
  for (const px_cross *it = schema->crosses; it < PX_END(schema->crosses, schema->n_crosses); it++)
    for (uint32_t i = 0; i < it->n_members; i++)
      if (it->members[i].column == number) return;
  if (px_is_imported(&schema->signature)) return;
  schema->columns[number].role = PX_IGNORED;
  schema->columns[number].presence = PX_GONE;
  px_error name = {PX_OK, ""};
  px_schema_name_column(schema, number, &name);
  px_log_warn(self->log,
              "%s is empty in the sample, and is left out\n  Name it in --ignore, or give its type "
              "with --numeric or --categorical.",
              name.text);
}

/* A few values that recur may each mean something of their own, as prices and codes do. Of many, an
 * id for each would only learn noise. */
static void fit_buckets(const px_dataset *data, px_column *column, const column_tally *tally) {
  const bool recur =
      tally->numbers.count <= FEW_NUMBERS && tally->squashed.count >= 16 * tally->numbers.count;
  column->bins = recur ? 0 : (uint32_t)fmin(fmax(cbrt((double)data->n_rows / 300), 1), MOST_BINS);
}

/* An imported model takes no times or vectors, and only the lists that have an input. */
static void settle_for_import(sample *self, uint32_t number, bool was_list, uint32_t max_length) {
  px_column *column = &self->schema->columns[number];
  const column_tally *tally = &self->columns[number];
  if (column->role == PX_INTEGER &&
      is_nearly_all(tally->n_lists, tally->squashed.count + tally->n_words - tally->n_lists))
    column->role = PX_LIST;
  if (column->role == PX_TIME || column->role == PX_VECTOR ||
      (column->role == PX_LIST && !px_binding_take_list(self->schema, number)))
    column->role = PX_IGNORED;
  if (column->role != PX_LIST) return;
  if (!column->max_length) column->max_length = max_length;
  self->found_list |= !was_list;
}

static px_status settle_columns(sample *self, const px_data_options *options, px_error *err) {
  for (uint32_t i = 0; i < self->schema->n_columns; i++) {
    px_column *column = &self->schema->columns[i];
    const column_tally *tally = &self->columns[i];
    if (column->inherited) continue;
    if (column->role == PX_UNDECIDED && tally->n_dressed && !tally->n_lists &&
        tally->n_dressed == tally->n_words &&
        !(self->forgiving && tally->n_words <= tally->squashed.count / 50)) {
      px_error_set(err, PX_INVALID, "%s", "");
      px_schema_name_column(self->schema, i, err);
      px_error_append(
          err, " holds numbers with commas, brackets or symbols, which could mean several things\n"
               "  Give --decimal comma or point, write numbers as -1234.5, or name the column in "
               "--categorical or --ignore.");
      return px_row_locate(&self->buffer, &tally->dressed_row, err);
    }
    const bool is_undecided = column->role == PX_UNDECIDED || column->role == PX_UNDECIDED_TEXT,
               was_list = column->role == PX_LIST;
    if (is_undecided) {
      column->role = choose_role(self, i, tally);
      warn_of_role(self, i, tally);
      self->found_vector |= column->role == PX_VECTOR;
    }
    if (column->role == PX_VECTOR) column->width = (uint32_t)PX_MIN(tally->width, PX_MAX_VECTOR);
    if (column->role == PX_VECTOR
            ? !column->width
            : is_undecided && column->role == PX_CATEGORICAL && !tally->has_text)
      set_aside(self, i);
    if (px_is_imported(&self->schema->signature))
      settle_for_import(self, i, was_list, (uint32_t)options->max_length);
    column->whole =
        tally->squashed.count && !tally->n_words && !tally->n_fractions && !tally->n_codes;
    column->texts = column->role == PX_NUMERIC_COLUMN ? PX_NUMBER_TEXTS : tally->texts;
    column->least = tally->least;
    column->most = tally->most;
    if (column->role != PX_NUMERIC_COLUMN && column->role != PX_VECTOR) continue;
    column->mean = tally->squashed.mean;
    column->scale = scale_of(&tally->squashed);
    if (self->fits_buckets && column->role == PX_NUMERIC_COLUMN)
      fit_buckets(self->data, column, tally);
  }
  return PX_OK;
}

/* Each of --labels is settled as if its own words had been --task and --positive. */
static px_status settle_heads(sample *self, const px_data_options *options, bool whole,
                              px_error *err) {
  px_head *head = &self->schema->signature.head;
  if (head->task != PX_MULTITASK)
    return px_label_tally_settle(self->labels, options, whole, self->schema, head, err);
  const char *list = options->labels;
  px_listed_label label;
  for (uint32_t i = 0; i < head->n_heads && px_label_list_next(&list, &label); i++) {
    char positive[PX_LABEL_BYTES];
    px_text_copy(positive, sizeof positive, label.positive);
    px_data_options own = *options;
    own.positive = *positive ? positive : NULL;
    own.task = label.task_given ? label.task : options->task;
    own.task_given = label.task_given || (options->task_given && options->task != PX_MULTITASK);
    if (px_label_tally_settle(&self->labels[i], &own, whole, self->schema, &head->heads[i], err) ==
        PX_OK)
      continue;
    err->text[strcspn(err->text, "\n")] = '\0';
    px_error_append(err, "\n  Each of --labels is COL[=POSITIVE][:TASK][:WEIGHT].");
    return px_error_prefix(err, "--labels: %.60s: ", head->heads[i].name);
  }
  return PX_OK;
}

static px_status infer(sample *self, const px_data_options *options, px_error *err) {
  px_schema *schema = self->schema;
  PX_TRY(px_column_block_new(&self->block, self->data->reader, schema, true, err));
  PX_ALLOC(self->columns, schema->n_columns, err);
  self->fits_buckets = options->fits_buckets && !schema->signature.n_inputs &&
                       (!self->extends || (schema->buckets && schema->salted));
  const uint64_t n_taken = px_sample_blocks(self->data, PX_SAMPLE_BLOCKS);
  for (uint64_t i = 0; i < n_taken; i++) {
    PX_TRY(px_sample_read(&self->buffer, self->data, i, n_taken, err));
    for (const px_row *row = self->buffer.rows;
         row < PX_END(self->buffer.rows, self->buffer.n_rows); row++)
      if (tally_row(self, row, err) != PX_OK && !(self->forgiving && err->status == PX_INVALID))
        return px_row_locate(&self->buffer, row, err);
  }
  PX_TRY(settle_columns(self, options, err));
  if (self->found_list) return PX_OK; /* the model cannot be fitted before its ids are seen */
  if (self->extends) return px_schema_complete(schema, err);
  if (px_format_has_columns(schema->format) && !schema->signature.n_inputs)
    schema->buckets = options->fits_buckets ? FINE_BUCKETS : (uint32_t)options->buckets;
  if (schema->format == PX_FORMAT_IDX)
    schema->value_mean = self->values.mean, schema->value_scale = scale_of(&self->values);
  if (schema->format == PX_FORMAT_IDX && schema->unscaled)
    schema->value_mean = 0, schema->value_scale = 1. / UINT8_MAX;
  /* One power of two for all values keeps a linear model linear, and leaves values near 1 alone. */
  if (px_format_has_pairs(schema->format))
    schema->value_scale =
        exp2(-floor(fmax(self->values.mean + px_moments_deviation(&self->values) - 1, 0)));
  if (schema->format == PX_FORMAT_LIBSVM && px_is_imported(&schema->signature)) {
    schema->first_index = !self->has_index_0;
    schema->last_index = (uint32_t)PX_MIN(self->last_index, INT32_MAX);
    schema->value_scale = 1;
  }
  if (schema->format == PX_FORMAT_LIBFFM)
    schema->fields = (uint32_t)(options->fields ? options->fields : PX_MAX(self->n_fields, 1));
  if (schema->signature.n_inputs) PX_TRY(options->fit(options->fit_context, schema, err));
  if (!px_schema_has_label(schema))
    return (px_is_imported(&schema->signature) || options->item
                ? px_schema_complete
                : px_schema_size_signature)(schema, err);
  PX_TRY(settle_heads(self, options, n_taken == px_dataset_blocks(self->data), err));
  return px_schema_complete(schema, err);
}

/* Sets *again if a column turned out to hold vectors, or lists for an imported model, whose items
 * have not been looked at yet. */
static px_status infer_once(px_schema *schema, const px_dataset *data,
                            const px_data_options *options, bool extends, bool *again,
                            px_error *err) {
  sample self = {schema, data, options->log, extends, .forgiving = options->skip_bad_rows > 0};
  const px_status status = infer(&self, options, err);
  *again = self.found_vector || self.found_list;
  px_row_buffer_free(&self.buffer);
  px_column_block_free(&self.block);
  for (size_t i = 0; i < PX_MAX_HEADS; i++) px_label_tally_free(&self.labels[i]);
  for (uint32_t i = 0; self.columns && i < schema->n_columns; i++)
    px_sketch_free(&self.columns[i].numbers);
  free(self.columns);
  return status;
}

/* Only columns of numbers show the style of numbers, but which those are depends on that style. So
 * it is chosen again once the types are known, and the sample is read anew if that changed it. */
px_status px_schema_infer(px_schema *schema, px_dataset *data, const px_data_options *options,
                          px_error *err) {
  bool extends = false, has_new = !schema->n_columns, changed = false, again = false;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    *(schema->columns[i].inherited ? &extends : &has_new) = true;
  if (extends && (!has_new || px_is_imported(&schema->signature))) return PX_OK;
  if (!extends) PX_TRY(px_decimals_settle(data, options, schema, &changed, err));
  PX_TRY(infer_once(schema, data, options, extends, &again, err));
  if (!extends) PX_TRY(px_decimals_settle(data, options, schema, &changed, err));
  return changed || again ? infer_once(schema, data, options, extends, &again, err) : PX_OK;
}
