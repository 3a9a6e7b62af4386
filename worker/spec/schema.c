/* Stores, checks and describes a schema. */
#include "worker/spec/schema.h"

#include "actors/base/memory.h"

#include <math.h>

const char *const px_format_names[] = {"csv", "criteo", "libsvm", "idx", "libffm", "npz", NULL};
const char *const px_role_names[] = {"ignored", "label",   "categorical", "numeric", "list",
                                     "weight",  "integer", "time",        "vector",  NULL};
const char *const px_decimal_names[] = {"plain", "point", "comma", NULL};
const char *const px_pooling_names[] = {"mean", "sum", NULL};
const char *const px_quote_names[] = {"double", "none", NULL};
const char *const px_escape_names[] = {"none", "backslash", NULL};

static const char *const presence_names[] = {"present", "gone", "dropped", NULL};
static const char *const texts_names[] = {"any", "digits", "numbers", NULL};

static const px_field column_fields[] = {
    PX_FIELD("name", px_column, name, TEXT),
    PX_NAME_FIELD("role", px_column, role, px_role_names),
    PX_FIELD("mean", px_column, mean, F64),
    PX_FIELD("scale", px_column, scale, F64),
    PX_FIELD("width", px_column, width, U32),
    PX_NAME_FIELD("presence", px_column, presence, presence_names),
    PX_FIELD("bins", px_column, bins, U32),
    PX_FIELD("shares", px_column, shares, U32),
    PX_FIELD("input", px_column, input, U32),
    PX_FIELD("item", px_column, item, U32),
    PX_FIELD("unscaled", px_column, unscaled, BOOL),
    PX_FIELD("padding", px_column, padding, TEXT),
    PX_NAME_FIELD("texts", px_column, texts, texts_names),
    {0},
};

static const px_field class_fields[] = {
    PX_FIELD("name", px_class, name, TEXT), PX_FIELD("positive", px_class, positive, BOOL), {0}};

static const px_field crossed_fields[] = {PX_FIELD("column", px_crossed, column, U32), {0}};
static const px_field cross_fields[] = {
    PX_ITEMS_FIELD("members", px_cross, members, n_members, ARRAY, crossed_fields), {0}};

static const px_field axis_fields[] = {PX_FIELD("size", px_axis, size, U64), {0}};
static const px_field input_fields[] = {
    PX_FIELD("name", px_model_input, name, TEXT),
    PX_FIELD("type", px_model_input, type, U32),
    PX_FIELD("integers", px_model_input, integers, BOOL),
    PX_FIELD("for_loss", px_model_input, for_loss, BOOL),
    PX_FIELD("first", px_model_input, first, U32),
    PX_ITEMS_FIELD("axes", px_model_input, axes, n_axes, ARRAY, axis_fields),
    {0},
};
static const px_field lookup_fields[] = {
    PX_FIELD("item", px_lookup, item, U32), PX_FIELD("offset", px_lookup, offset, U32), {0}};
static const px_field table_fields[] = {
    PX_FIELD("rows", px_keyed_table, rows, U64),
    PX_FIELD("width", px_keyed_table, width, U32),
    PX_FIELD("n_lookups", px_keyed_table, n_lookups, U32),
    PX_FIELD("averaged", px_keyed_table, averaged, BOOL),
    PX_FIELD("grows", px_keyed_table, grows, BOOL),
    PX_FIELD("random_limit", px_keyed_table, random_limit, F32),
    PX_FIELD("random_width", px_keyed_table, random_width, U32),
    {0},
};

const px_field px_schema_fields[] = {
    PX_NAME_FIELD("format", px_schema, format, px_format_names),
    PX_NAME_FIELD("task", px_schema, signature.head.task, px_task_names),
    PX_ITEMS_FIELD("columns", px_schema, columns, n_columns, LIST, column_fields),
    PX_ITEMS_FIELD("crosses", px_schema, crosses, n_crosses, LIST, cross_fields),
    PX_FIELD("list_separator", px_schema, list_separator, TEXT),
    PX_NAME_FIELD("pooling", px_schema, pooling, px_pooling_names),
    PX_FIELD("salted", px_schema, salted, BOOL),
    PX_FIELD("separator", px_schema, separator, TEXT),
    PX_FIELD("typed", px_schema, typed, BOOL),
    PX_NAME_FIELD("quote", px_schema, quote, px_quote_names),
    PX_NAME_FIELD("escape", px_schema, escape, px_escape_names),
    PX_FIELD("missing", px_schema, missing, TEXT),
    PX_FIELD("reordered", px_schema, reordered, BOOL),
    PX_FIELD("respells", px_schema, respells, BOOL),
    PX_NAME_FIELD("decimal", px_schema, decimal, px_decimal_names),
    PX_FIELD("fields", px_schema, fields, U32),
    PX_FIELD("buckets", px_schema, buckets, U32),
    PX_FIELD("pixels", px_schema, pixels, U32),
    PX_FIELD("value_mean", px_schema, value_mean, F64),
    PX_FIELD("value_scale", px_schema, value_scale, F64),
    PX_ITEMS_FIELD("classes", px_schema, signature.head.classes, signature.head.n_classes, LIST,
                   class_fields),
    PX_FIELD("others_negative", px_schema, signature.head.others_negative, BOOL),
    PX_FIELD("label_mean", px_schema, signature.head.label_mean, F64),
    PX_FIELD("label_deviation", px_schema, signature.head.label_deviation, F64),
    PX_ITEMS_FIELD("inputs", px_schema, signature.inputs, signature.n_inputs, LIST, input_fields),
    PX_ITEMS_FIELD("lookups", px_schema, signature.lookups, signature.n_lookups, LIST,
                   lookup_fields),
    PX_ITEMS_FIELD("tables", px_schema, signature.tables, signature.n_tables, LIST, table_fields),
    PX_FIELD("n_scores", px_schema, signature.head.n_scores, U32),
    PX_FIELD("unscaled", px_schema, unscaled, BOOL),
    PX_FIELD("label_array", px_schema, label_array, TEXT),
    PX_FIELD("weight_array", px_schema, weight_array, TEXT),
    {0},
};

void px_schema_free(px_schema *schema) {
  free(schema->columns);
  free(schema->crosses);
  px_signature_free(&schema->signature);
  *schema = (px_schema){0};
}

uint32_t px_schema_count(const px_schema *schema, px_role role) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) count += schema->columns[i].role == role;
  return count;
}

uint32_t px_schema_find(const px_schema *schema, px_role role) {
  uint32_t column = 0;
  while (column < schema->n_columns && schema->columns[column].role != role) column++;
  return column;
}

uint32_t px_column_fields(const px_schema *schema, const px_column *column) {
  switch (column->role) {
  case PX_CATEGORICAL:
  case PX_LIST: return 1;
  case PX_NUMERIC_COLUMN: return schema->buckets > 0;
  case PX_TIME: return 2;
  default: return 0;
  }
}

uint32_t px_column_numbers(const px_column *column) {
  return column->role == PX_VECTOR ? column->width : column->role == PX_NUMERIC_COLUMN;
}

bool px_schema_is_unlabelled(const px_schema *schema, size_t n_fields) {
  uint32_t n_targets = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    n_targets += px_column_is_target(schema, &schema->columns[i]);
  return n_targets && n_fields + n_targets == schema->n_columns;
}

static px_status check_cross(const px_schema *schema, const px_cross *cross, px_error *err) {
  for (uint32_t i = 0; i < cross->n_members; i++) {
    const uint32_t column = cross->members[i].column,
                   role = column < schema->n_columns ? schema->columns[column].role : PX_IGNORED;
    if (role == PX_CATEGORICAL || role == PX_TIME || (role == PX_NUMERIC_COLUMN && schema->buckets))
      continue;
    px_error_set(err, PX_INVALID, "--cross: ");
    px_schema_name_column(schema, column, err);
    px_error_append(err,
                    " has the type %s\n  Only categorical columns, times, and numeric ones with "
                    "--buckets, can be crossed.",
                    px_role_names[role]);
    return PX_INVALID;
  }
  return PX_OK;
}

/* Everything that is used as a place in a batch. */
static bool inputs_fit(const px_schema *schema) {
  const px_signature *signature = &schema->signature;
  uint64_t n_lookups = 0;
  for (uint32_t i = 0; i < signature->n_inputs; i++)
    for (uint32_t axis = 0; axis < signature->inputs[i].n_axes; axis++)
      if (!signature->inputs[i].axes[axis].size) return false;
  for (const px_column *column = schema->columns;
       column < PX_END(schema->columns, schema->n_columns); column++) {
    const px_model_input *input = column->input && column->input <= signature->n_inputs
                                      ? &signature->inputs[column->input - 1]
                                      : NULL;
    const bool integers = column->role == PX_CATEGORICAL || column->role == PX_INTEGER;
    if (column->role == PX_LIST || column->role == PX_TIME || column->role == PX_VECTOR ||
        column->input > signature->n_inputs ||
        ((integers || column->role == PX_NUMERIC_COLUMN) &&
         (!input || input->integers != integers || column->item >= px_input_items(input))))
      return false;
  }
  for (uint32_t i = 0; i < signature->n_tables; i++) n_lookups += signature->tables[i].n_lookups;
  for (uint32_t i = 0; i < signature->n_lookups; i++)
    if (signature->lookups[i].item >= signature->n_integers) return false;
  return n_lookups == signature->n_lookups && signature->head.n_scores <= PX_MAX_CLASSES &&
         signature->n_tables <= PX_MAX_KEYED_TABLES && !schema->n_crosses && !schema->buckets &&
         !px_format_has_pairs(schema->format) &&
         (schema->format != PX_FORMAT_IDX || schema->pixels == signature->n_numbers);
}

static bool fits_built_in_models(const px_schema *schema) {
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].input) return false;
  return schema->format != PX_FORMAT_NPZ && schema->signature.head.task != PX_OWN_LOSS &&
         !schema->signature.n_tables && !px_schema_count(schema, PX_INTEGER);
}

px_status px_schema_size_signature(px_schema *schema, px_error *err) {
  px_signature *signature = &schema->signature;
  signature->n_fields = signature->n_lookups;
  if (px_is_imported(signature)) return px_signature_place_inputs(signature, err);
  uint64_t n_numbers = schema->pixels;
  signature->n_fields = schema->format == PX_FORMAT_LIBSVM   ? 1
                        : schema->format == PX_FORMAT_LIBFFM ? schema->fields
                                                             : schema->n_crosses;
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    signature->n_fields += px_column_fields(schema, &schema->columns[i]);
    n_numbers += px_column_numbers(&schema->columns[i]);
  }
  if (n_numbers - schema->pixels > PX_MAX_ROW_ITEMS)
    return PX_FAIL(err, PX_INVALID, "a row has more than %d numbers", PX_MAX_ROW_ITEMS);
  signature->n_numbers = (uint32_t)n_numbers;
  signature->ragged = px_format_has_pairs(schema->format) || px_schema_count(schema, PX_LIST);
  return PX_OK;
}

px_status px_schema_complete(px_schema *schema, px_error *err) {
  PX_TRY(px_schema_size_signature(schema, err));
  const px_signature *signature = &schema->signature;
  const bool has_columns = px_format_has_columns(schema->format);
  if (schema->n_columns > (has_columns ? PX_MAX_COLUMNS : 0) ||
      (!px_schema_has_label(schema) && signature->head.task != PX_OWN_LOSS) ||
      !(signature->n_inputs ? inputs_fit : fits_built_in_models)(schema) ||
      schema->buckets > 4096 || schema->fields > PX_MAX_COLUMNS ||
      schema->n_crosses > PX_MAX_COLUMNS ||
      schema->pixels > (schema->format == PX_FORMAT_IDX ? PX_MAX_ROW_BYTES : 0) ||
      signature->head.n_classes > PX_MAX_CLASSES ||
      (signature->head.task == PX_MULTICLASS && signature->head.n_classes < 2))
    return PX_FAIL(err, PX_INVALID, "its description of the data contradicts itself");
  for (uint32_t i = 0; i < schema->n_crosses; i++)
    PX_TRY(check_cross(schema, &schema->crosses[i], err));
  if (!signature->n_inputs && signature->n_numbers + signature->n_fields == 0)
    return PX_FAIL(err, PX_INVALID,
                   "no column is left to learn from\n  Check the separator and --ignore.");
  return PX_OK;
}

void px_schema_name_column(const px_schema *schema, uint32_t column, px_error *text) {
  if (column < schema->n_columns && schema->columns[column].name[0])
    px_error_append(text, "column \"%s\"", schema->columns[column].name);
  else
    px_error_append(text, "column %u", column + 1);
}

enum { LISTED_BYTES = 400 };

/* Names are listed one by one; columns without names as ranges. */
static void describe_role(const px_schema *schema, px_role role, px_log *log) {
  px_error list = {PX_OK, ""};
  uint32_t count = px_schema_count(schema, role);
  for (uint32_t i = 0; i < schema->n_columns; i++)
    count -= schema->columns[i].role == role && schema->columns[i].presence != PX_PRESENT;
  for (uint32_t i = 0; i < schema->n_columns && strlen(list.text) < LISTED_BYTES; i++) {
    if (schema->columns[i].role != role || schema->columns[i].presence != PX_PRESENT) continue;
    const uint32_t first = i;
    const char *name = schema->columns[i].name;
    while (!*name && i + 1 < schema->n_columns && schema->columns[i + 1].role == role &&
           !schema->columns[i + 1].name[0])
      i++;
    px_error_append(&list, "%s%s", list.text[0] ? ", " : "", name);
    if (!*name) px_error_append(&list, "%u", first + 1);
    if (i > first) px_error_append(&list, "-%u", i + 1);
  }
  if (list.text[0])
    px_log_line(log, "  %s (%u): %s%s", px_role_names[role], count, list.text,
                strlen(list.text) < LISTED_BYTES ? "" : " ...");
}

void px_schema_describe_label(const px_schema *schema, px_log *log) {
  const px_head *head = &schema->signature.head;
  px_error text = {PX_OK, ""};
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (schema->columns[i].role != PX_LABEL) continue;
    px_schema_name_column(schema, i, &text);
    px_error_append(&text, ", ");
  }
  if (schema->label_array[0]) px_error_append(&text, "array \"%s\", ", schema->label_array);
  px_error_append(&text, "%s",
                  head->task == PX_OWN_LOSS ? "none, as the model gives the loss"
                                            : px_task_names[head->task]);
  if (head->task == PX_REGRESSION && !schema->signature.n_inputs)
    px_error_append(&text, ", mean %.6g, deviation %.6g", head->label_mean, head->label_deviation);
  if (head->task == PX_BINARY) px_error_append(&text, ", %.3g%% positive:", 100 * head->label_mean);
  if (head->task == PX_MULTICLASS) px_error_append(&text, ", %u classes:", head->n_classes);
  for (uint32_t i = 0; i < head->n_classes; i++) {
    if (head->task == PX_BINARY && !head->classes[i].positive) continue;
    if (strlen(text.text) > LISTED_BYTES) {
      px_error_append(&text, " ...");
      break;
    }
    px_error_append(&text, " \"%s\"", head->classes[i].name);
  }
  px_log_line(log, "  label: %s", text.text);
}

void px_schema_describe(const px_schema *schema, px_log *log) {
  px_schema_describe_label(schema, log);
  describe_role(schema, PX_NUMERIC_COLUMN, log);
  describe_role(schema, PX_CATEGORICAL, log);
  describe_role(schema, PX_INTEGER, log);
  describe_role(schema, PX_LIST, log);
  describe_role(schema, PX_VECTOR, log);
  describe_role(schema, PX_TIME, log);
  describe_role(schema, PX_WEIGHT, log);
  describe_role(schema, PX_IGNORED, log);
  if (schema->n_crosses) px_log_line(log, "  crosses: %u", schema->n_crosses);
  if (schema->fields) px_log_line(log, "  fields: %u", schema->fields);
  if (schema->pixels) px_log_line(log, "  numeric (%u): pixels", schema->pixels);
}

void px_schema_warn_of_keys(const px_schema *schema, const char *folder, px_log *log) {
  const uint32_t n_hashed = schema->signature.n_inputs ? px_schema_count(schema, PX_CATEGORICAL)
                                                       : schema->signature.n_fields;
  if (schema->salted || !px_format_has_columns(schema->format) || n_hashed < 2) return;
  px_log_warn(
      log,
      "%s has the keys of format 3 or older, so short ids of different columns may be "
      "merged into one row\n"
      "  It keeps those keys. A model that is trained from the start has a row for each id.",
      folder);
}

double px_squash(double value) { return copysign(log1p(fabs(value)), value); }
