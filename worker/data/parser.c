/* The row parsers of all formats. */
#include "worker/data/parser.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/libsvm.h"

#include <math.h>

enum { SMALL_COUNTS = 1024, PREFETCH_ROWS = 2 };

/* A rare value in a nearly constant column would otherwise be hundreds of deviations. */
static const double max_deviations = 8;

struct px_parser {
  const px_dataset *data;
  const px_schema *schema;
  bool labels_optional;
  uint32_t n_numbers, n_id_fields;
  uint64_t *class_hashes;
  double squashed[SMALL_COUNTS]; /* most numbers in click logs are small counts */
  px_fields fields;
  px_batch batch;
};

px_status px_parser_new(const px_dataset *data, const px_schema *schema, bool labels_optional,
                        px_parser **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_parser *self = *out;
  *self = (px_parser){.data = data,
                      .schema = schema,
                      .labels_optional = labels_optional,
                      .n_numbers = px_schema_numbers(schema),
                      .n_id_fields = px_schema_id_fields(schema)};
  for (size_t i = 0; i < SMALL_COUNTS; i++) self->squashed[i] = px_squash((double)i);
  PX_ALLOC(self->class_hashes, schema->n_classes, err);
  for (uint32_t i = 0; i < schema->n_classes; i++)
    self->class_hashes[i] =
        px_hash_bytes(schema->classes[i].name, strlen(schema->classes[i].name), 0);
  return PX_OK;
}

void px_parser_free(px_parser **parser) {
  if (!*parser) return;
  px_fields_free(&(*parser)->fields);
  px_batch_free(&(*parser)->batch);
  free((*parser)->class_hashes);
  free(*parser);
  *parser = NULL;
}

void px_parser_plans(const px_schema *schema, uint64_t max_rows, px_shape plans[PX_BATCH_TENSORS]) {
  const int64_t n_ids = schema->format == PX_FORMAT_LIBSVM
                            ? PX_UNBOUNDED
                            : (int64_t)(max_rows * px_schema_id_fields(schema));
  px_batch_shapes((int64_t)max_rows, px_schema_numbers(schema), n_ids, n_ids, plans);
}

static px_status unknown_label(const px_schema *schema, px_span text, px_error *err) {
  px_error_set(err, PX_INVALID, "the label \"%.*s\" is none of", PX_SPAN_ARGS(text));
  for (uint32_t i = 0; i < PX_MIN(schema->n_classes, 12); i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", schema->classes[i].name);
  px_error_append(err, "%s\n  Fix the row, %s, or choose another --task.",
                  schema->n_classes > 12 ? " ..." : "",
                  schema->task == PX_BINARY ? "name the positive labels in --positive"
                                            : "list every class in --classes");
  return PX_INVALID;
}

static px_status read_label(const px_parser *self, px_span text, float *label, px_error *err) {
  const px_schema *schema = self->schema;
  const px_span name = px_label_canonical(text);
  if (!name.size) return PX_FAIL(err, PX_INVALID, "the label is missing");
  if (schema->task == PX_REGRESSION) {
    double value = 0;
    if (!px_parse_double(text, &value))
      return PX_FAIL(err, PX_INVALID, "the label \"%.*s\" is not a number", PX_SPAN_ARGS(text));
    *label = (float)((value - schema->label_mean) / schema->label_deviation);
    return PX_OK;
  }
  const uint64_t hash = px_hash_bytes(name.at, name.size, 0);
  uint32_t found = 0;
  while (found < schema->n_classes && self->class_hashes[found] != hash) found++;
  if (found == schema->n_classes && !schema->others_negative)
    return unknown_label(schema, text, err);
  *label = (float)(schema->task == PX_MULTICLASS
                       ? found
                       : found < schema->n_classes && schema->classes[found].positive);
  return PX_OK;
}

static px_status parse_label(const px_parser *self, px_span text, float *label, px_error *err) {
  *label = NAN;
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

static px_status parse_number(px_parser *self, px_span text, uint32_t column, float *number,
                              int64_t *bucket, px_error *err) {
  const px_column *scaling = &self->schema->columns[column];
  double value = 0;
  if (!px_parse_double(text, &value)) {
    *number = 0;
    *bucket = INT64_MIN;
    if (px_field_is_missing(text)) return PX_OK;
    return PX_FAIL(
        err, PX_INVALID,
        "\"%.*s\" is not a number\n  Fix the row, or name the column in --categorical or --ignore.",
        PX_SPAN_ARGS(text));
  }
  const bool small = value >= 0 && value < SMALL_COUNTS && value == (int)value;
  const double scaled =
      ((small ? self->squashed[(int)value] : px_squash(value)) - scaling->mean) * scaling->scale;
  *number = (float)(scaled > max_deviations ? max_deviations : PX_MAX(scaled, -max_deviations));
  if (self->schema->buckets) *bucket = bucket_of(value, self->schema->buckets);
  return PX_OK;
}

px_status px_split_row(const px_data_file *file, px_span row, px_fields *fields, px_error *err) {
  if (px_fields_split(fields, row, file->separator, err) != PX_OK)
    return px_error_prefix(err, "column %zu: ", fields->count + 1), err->status;
  for (size_t i = file->n_fields; i < fields->count; i++)
    if (fields->items[i].size)
      return PX_FAIL(err, PX_INVALID,
                     "column %zu: the row has %zu fields, but the table has %u columns\n  Put "
                     "quotes round fields that hold the separator.",
                     i + 1, fields->count, file->n_fields);
  return PX_OK;
}

static px_status parse_columns(px_parser *self, const px_data_file *file, px_span row, float *label,
                               float *numbers, px_error *err) {
  const px_schema *schema = self->schema;
  PX_TRY(px_split_row(file, row, &self->fields, err));
  PX_TRY(px_batch_reserve_ids(&self->batch, self->n_id_fields, err));
  for (uint32_t column = 0, field = 0; column < schema->n_columns; column++) {
    const px_span text = px_column_text(file, &self->fields, column);
    const uint32_t role = schema->columns[column].role;
    px_status status = PX_OK;
    if (role == PX_CATEGORICAL) {
      const px_span name = px_field_canonical(text);
      px_batch_add_id(&self->batch, px_hash_bytes(name.at, name.size, column + 1), field++, 1);
    } else if (role == PX_NUMERIC_COLUMN) {
      int64_t bucket = 0;
      status = parse_number(self, text, column, numbers++, &bucket, err);
      if (schema->buckets)
        px_batch_add_id(&self->batch, px_hash_bytes(&bucket, sizeof bucket, column + 1), field++,
                        1);
    } else if (role == PX_LABEL) {
      status = parse_label(self, text, label, err);
    }
    if (status == PX_OK) continue;
    px_error place = {PX_OK, ""};
    px_schema_name_column(schema,
                          schema->columns[column].name[0] || file->field_of[column] == PX_NO_COLUMN
                              ? column
                              : file->field_of[column],
                          &place);
    px_error_prefix(err, "%s: ", place.text);
    return status;
  }
  return PX_OK;
}

static px_status parse_pairs(px_parser *self, px_span row, float *label, px_error *err) {
  size_t column = 1;
  px_status status = parse_label(self, px_libsvm_label(&row), label, err);
  PX_TRY(px_batch_reserve_ids(&self->batch, row.size / 4 + 1, err));
  while (status == PX_OK) {
    uint64_t index = 0;
    double value = 0;
    column++;
    status = px_libsvm_next(&row, &index, &value, err);
    if (status == PX_OK && value != 0)
      px_batch_add_id(&self->batch, index, 0, (float)(value * self->schema->value_scale));
  }
  if (status == PX_PENDING) return PX_OK;
  px_error_prefix(err, "column %zu: ", column);
  return status;
}

static px_status parse_image(const px_parser *self, const px_row *row, px_span pixels, float *label,
                             float *restrict numbers, px_error *err) {
  const float mean = (float)self->schema->value_mean, scale = (float)self->schema->value_scale;
  const uint8_t *restrict bytes = (const uint8_t *)pixels.at;
  for (size_t i = 0; i < pixels.size; i++) numbers[i] = ((float)bytes[i] - mean) * scale;
  char name[4] = "";
  if (self->data->files[row->file].has_label)
    snprintf(name, sizeof name, "%u", (unsigned)row->label);
  return parse_label(self, px_span_of(name), label, err);
}

px_status px_parser_run(px_parser *parser, const px_window *window, const px_row *rows,
                        size_t n_rows, px_tensor tensors[PX_BATCH_TENSORS], px_error *err) {
  px_batch *batch = &parser->batch;
  const uint32_t format = parser->schema->format;
  PX_TRY(px_batch_begin(batch, n_rows, parser->n_numbers, err));
  for (size_t i = 0; i < n_rows; i++) {
    /* Shuffled rows lie all over the window. */
    for (size_t at = 0; i + PREFETCH_ROWS < n_rows &&
                        at < PX_MIN(rows[i + PREFETCH_ROWS].size, 512U) + PX_CACHE_LINE;
         at += PX_CACHE_LINE)
      __builtin_prefetch(window->bytes + rows[i + PREFETCH_ROWS].at + at);
    const px_span text = px_window_text(window, &rows[i]);
    float *label = &batch->labels[i], *numbers = &batch->numbers[i * parser->n_numbers];
    batch->row_spans[i].begin = (uint32_t)batch->n_ids;
    const px_status status =
        format == PX_FORMAT_IDX ? parse_image(parser, &rows[i], text, label, numbers, err)
        : format == PX_FORMAT_LIBSVM
            ? parse_pairs(parser, text, label, err)
            : parse_columns(parser, &parser->data->files[rows[i].file], text, label, numbers, err);
    if (status != PX_OK) return px_row_locate(parser->data, &rows[i], err);
    batch->row_spans[i].end = (uint32_t)batch->n_ids;
  }
  return px_batch_finish(batch, tensors, err);
}
