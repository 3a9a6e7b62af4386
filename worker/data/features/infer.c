/* Reads the sample, and decides each column's type and scaling. */
#include "worker/data/features/infer.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"
#include "worker/data/features/labels.h"
#include "worker/data/formats/decimals.h"
#include "worker/data/formats/header.h"

#include <ctype.h>
#include <strings.h>

enum { SAMPLE_BLOCKS = 64, EXACT_DIGITS = 15 };

typedef struct {
  px_moments squashed;
  uint64_t n_words, n_dressed, n_codes, n_fractions, n_rises;
  double previous, least, most;
  bool has_text;
  px_texts texts;     /* what all of that text is */
  px_row dressed_row; /* the first with such a number */
} column_tally;

typedef struct {
  px_schema *schema;
  const px_dataset *data;
  bool has_names;
  bool forgiving; /* bad rows will be skipped */
  uint64_t n_fields;
  px_row_buffer buffer;
  px_column_block block;
  column_tally *columns;
  px_moments values; /* pixels, or LIBSVM values */
  px_label_tally labels;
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

static void tally_field(column_tally *tally, px_span text, const px_row *row) {
  double value = 0;
  if (px_parse_double(text, &value)) {
    px_moments_add(&tally->squashed, px_squash(value));
    tally->n_fractions += value != floor(value);
    tally->n_rises += value > tally->previous;
    tally->previous = value;
    tally->least = fmin(tally->least, value);
    tally->most = fmax(tally->most, value);
    /* Leading zeros, or more digits than a double keeps, mark a code and not a quantity. */
    const px_span whole = px_field_canonical(text);
    tally->n_codes += (whole.size > EXACT_DIGITS || (whole.size > 1 && whole.at[0] == '0')) &&
                      is_made_of(whole, "-0123456789");
  } else if (!px_field_is_missing(text)) {
    tally->n_words++;
    if (is_dressed_number(text) && !tally->n_dressed++) tally->dressed_row = *row;
  }
}

static void tally_texts(column_tally *tally, px_span text) {
  if ((tally->has_text && tally->texts == PX_ANY_TEXTS) || px_field_is_missing(text)) return;
  if (!tally->has_text) tally->texts = PX_NUMBER_TEXTS;
  tally->has_text = true;
  while (!px_text_is(tally->texts, text)) tally->texts--;
}

static px_status tally_row(sample *self, const px_row *row, px_error *err) {
  const px_column_block *block = &self->block;
  PX_TRY(px_column_block_decode(&self->block, &self->buffer, row, 1, err));
  for (uint32_t i = 0; i < self->schema->n_columns; i++) {
    const uint32_t role = self->schema->columns[i].role;
    const px_span text = px_cells(block, i)->text;
    if (role != PX_NUMERIC_COLUMN) tally_texts(&self->columns[i], text);
    if (role == PX_LABEL) PX_TRY(px_label_tally_add(&self->labels, text, err));
    if (role == PX_UNDECIDED || role == PX_NUMERIC_COLUMN || role == PX_INTEGER)
      tally_field(&self->columns[i], text, row);
  }
  for (const px_pair *pair = block->pairs; pair < PX_END(block->pairs, block->n_pairs); pair++) {
    if (pair->value != 0) px_moments_add(&self->values, log2(fabs(pair->value)));
    if (pair->field < PX_MAX_COLUMNS) self->n_fields = PX_MAX(self->n_fields, pair->field + 1);
  }
  /* A stride that shares no factor with the usual widths visits every part of the images. */
  const uint32_t n_pixels = self->schema->pixels;
  for (size_t i = n_pixels ? self->labels.n_rows % PX_MIN(n_pixels, 37) : 0; i < n_pixels; i += 37)
    px_moments_add(&self->values, (uint8_t)px_cells(block, 0)->bytes.at[i]);
  if (self->schema->n_columns) return PX_OK;
  char spare[PX_NUMBER_TEXT_BYTES];
  return px_label_tally_add(&self->labels, px_target_text(block, PX_LABEL_COLUMN, 0, spare), err);
}

/* id, user_id, "Item ID" and userId, but not "paid". */
static bool is_named_id(const char *name) {
  const size_t size = strlen(name);
  if (size < 2 || strcasecmp(name + size - 2, "id") != 0) return false;
  return size == 2 || !isalpha((unsigned char)name[size - 3]) ||
         (name[size - 2] == 'I' && islower((unsigned char)name[size - 3]));
}

static px_role choose_role(const sample *self, const px_column *column, const column_tally *tally) {
  const uint64_t n_numbers = tally->squashed.count;
  if (!n_numbers && !tally->n_words)
    return column->name[0] || !self->has_names ? PX_CATEGORICAL : PX_IGNORED;
  /* A few words among many numbers are mistakes, and reading their rows will say so. */
  if (tally->n_words > PX_MAX(n_numbers / 50, 1) || n_numbers < 2 * tally->n_words)
    return PX_CATEGORICAL;
  const bool numbers_rows =
      !tally->n_fractions && n_numbers > 2 && tally->n_rises + 1 >= self->labels.n_rows;
  if (numbers_rows &&
      (strcasecmp(column->name, "id") == 0 || (self->has_names && !column->name[0])))
    return PX_IGNORED;
  return tally->n_codes || (is_named_id(column->name) && !tally->n_fractions) ? PX_CATEGORICAL
                                                                              : PX_NUMERIC_COLUMN;
}

static double scale_of(const px_moments *moments) {
  const double deviation = px_moments_deviation(moments);
  return deviation > 1e-12 ? 1 / deviation : 1;
}

static px_status settle_columns(const sample *self, px_error *err) {
  for (uint32_t i = 0; i < self->schema->n_columns; i++) {
    px_column *column = &self->schema->columns[i];
    const column_tally *tally = &self->columns[i];
    if (column->role == PX_UNDECIDED && tally->n_dressed && tally->n_dressed == tally->n_words &&
        !(self->forgiving && tally->n_words <= tally->squashed.count / 50)) {
      px_error_set(err, PX_INVALID, "%s", "");
      px_schema_name_column(self->schema, i, err);
      px_error_append(
          err, " holds numbers with commas, brackets or symbols, which could mean several things\n"
               "  Give --decimal comma or point, write numbers as -1234.5, or name the column in "
               "--categorical or --ignore.");
      return px_row_locate(&self->buffer, &tally->dressed_row, err);
    }
    if (column->role == PX_UNDECIDED) column->role = choose_role(self, column, tally);
    column->whole =
        tally->squashed.count && !tally->n_words && !tally->n_fractions && !tally->n_codes;
    column->texts = column->role == PX_NUMERIC_COLUMN ? PX_NUMBER_TEXTS : tally->texts;
    column->least = tally->least;
    column->most = tally->most;
    if (column->role != PX_NUMERIC_COLUMN) continue;
    column->mean = tally->squashed.mean;
    column->scale = scale_of(&tally->squashed);
  }
  return PX_OK;
}

static px_status infer(sample *self, const px_data_options *options, px_error *err) {
  px_schema *schema = self->schema;
  self->has_names = px_header_names(schema);
  PX_TRY(px_column_block_new(&self->block, self->data->reader, schema, true, err));
  PX_ALLOC(self->columns, schema->n_columns, err);
  const uint64_t n_blocks = px_dataset_blocks(self->data),
                 n_taken = PX_MIN(n_blocks, SAMPLE_BLOCKS);
  for (uint64_t i = 0; i < n_taken; i++) {
    PX_TRY(px_row_buffer_read(&self->buffer, self->data, i ? i * (n_blocks - 1) / (n_taken - 1) : 0,
                              err));
    for (const px_row *row = self->buffer.rows;
         row < PX_END(self->buffer.rows, self->buffer.n_rows); row++)
      if (tally_row(self, row, err) != PX_OK && !(self->forgiving && err->status == PX_INVALID))
        return px_row_locate(&self->buffer, row, err);
  }
  PX_TRY(settle_columns(self, err));
  if (px_format_has_columns(schema->format) && !schema->signature.n_inputs)
    schema->buckets = (uint32_t)options->buckets;
  if (schema->format == PX_FORMAT_IDX)
    schema->value_mean = self->values.mean, schema->value_scale = scale_of(&self->values);
  if (schema->format == PX_FORMAT_IDX && schema->unscaled)
    schema->value_mean = 0, schema->value_scale = 1. / UINT8_MAX;
  /* One power of two for all values keeps a linear model linear, and leaves values near 1 alone. */
  if (px_format_has_pairs(schema->format))
    schema->value_scale =
        exp2(-floor(fmax(self->values.mean + px_moments_deviation(&self->values) - 1, 0)));
  if (schema->format == PX_FORMAT_LIBFFM)
    schema->fields = (uint32_t)(options->fields ? options->fields : PX_MAX(self->n_fields, 1));
  if (schema->signature.n_inputs) PX_TRY(options->fit(options->fit_context, schema, err));
  if (!px_schema_has_label(schema))
    return (px_is_imported(&schema->signature) ? px_schema_complete
                                               : px_schema_size_signature)(schema, err);
  PX_TRY(px_label_tally_settle(&self->labels, options, n_taken == n_blocks, schema, err));
  return px_schema_complete(schema, err);
}

static px_status infer_once(px_schema *schema, const px_dataset *data,
                            const px_data_options *options, px_error *err) {
  sample self = {.schema = schema, .data = data, .forgiving = options->skip_bad_rows > 0};
  const px_status status = infer(&self, options, err);
  px_row_buffer_free(&self.buffer);
  px_column_block_free(&self.block);
  px_label_tally_free(&self.labels);
  free(self.columns);
  return status;
}

/* Only columns of numbers show the style of numbers, but which those are depends on that style. So
 * it is chosen again once the types are known, and the sample is read anew if that changed it. */
px_status px_schema_infer(px_schema *schema, px_dataset *data, const px_data_options *options,
                          px_error *err) {
  bool changed = false;
  PX_TRY(px_decimals_settle(data, options, schema, &changed, err));
  PX_TRY(infer_once(schema, data, options, err));
  PX_TRY(px_decimals_settle(data, options, schema, &changed, err));
  return changed ? infer_once(schema, data, options, err) : PX_OK;
}
