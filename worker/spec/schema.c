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
    PX_FIELD("max_length", px_column, max_length, U32),
    PX_FIELD("of_item", px_column, of_item, BOOL),
    PX_NAME_FIELD("presence", px_column, presence, presence_names),
    PX_FIELD("bins", px_column, bins, U32),
    PX_FIELD("shares", px_column, shares, U32),
    PX_FIELD("input", px_column, input, U32),
    PX_FIELD("item", px_column, item, U32),
    PX_FIELD("unscaled", px_column, unscaled, BOOL),
    PX_FIELD("hashed", px_column, hashed, BOOL),
    PX_FIELD("padding", px_column, padding, TEXT),
    PX_NAME_FIELD("texts", px_column, texts, texts_names),
    {0},
};

static const px_field class_fields[] = {
    PX_FIELD("name", px_class, name, TEXT), PX_FIELD("positive", px_class, positive, BOOL), {0}};

static const px_field head_fields[] = {
    PX_FIELD("name", px_head, name, TEXT),
    PX_FIELD("column", px_head, column, U32),
    PX_FIELD("weight", px_head, weight, F64),
    PX_NAME_FIELD("task", px_head, task, px_task_names),
    PX_ITEMS_FIELD("classes", px_head, classes, n_classes, LIST, class_fields),
    PX_FIELD("others_negative", px_head, others_negative, BOOL),
    PX_FIELD("label_mean", px_head, label_mean, F64),
    PX_FIELD("label_deviation", px_head, label_deviation, F64),
    {0},
};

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
    PX_FIELD("first_index", px_schema, first_index, U32),
    PX_FIELD("value_mean", px_schema, value_mean, F64),
    PX_FIELD("value_scale", px_schema, value_scale, F64),
    PX_ITEMS_FIELD("classes", px_schema, signature.head.classes, signature.head.n_classes, LIST,
                   class_fields),
    PX_FIELD("others_negative", px_schema, signature.head.others_negative, BOOL),
    PX_FIELD("label_mean", px_schema, signature.head.label_mean, F64),
    PX_FIELD("label_deviation", px_schema, signature.head.label_deviation, F64),
    PX_ITEMS_FIELD("heads", px_schema, signature.head.heads, signature.head.n_heads, LIST,
                   head_fields),
    PX_FIELD("group", px_schema, group, TEXT),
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

const px_head *px_head_of_column(const px_schema *schema, const px_column *column) {
  const px_head *head = &schema->signature.head;
  for (uint32_t i = 0; i < head->n_heads; i++)
    if (head->heads[i].column == column - schema->columns) return &head->heads[i];
  return head;
}

void px_schema_expect_side(px_schema *schema, px_side side) {
  for (px_column *it = schema->columns; it < PX_END(schema->columns, schema->n_columns); it++)
    it->is_optional =
        side != PX_BOTH_SIDES && (it->of_item != (side == PX_ITEM_SIDE) || it->role == PX_WEIGHT);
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
    if (role == PX_CATEGORICAL || role == PX_TIME ||
        (role == PX_NUMERIC_COLUMN && schema->buckets)) {
      if (schema->columns[column].of_item == schema->columns[cross->members->column].of_item)
        continue;
      return PX_FAIL(err, PX_INVALID,
                     "--cross: a column of --item cannot be crossed with one of the query");
    }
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
    const bool integers =
        column->role == PX_CATEGORICAL || column->role == PX_INTEGER || column->role == PX_LIST;
    if (column->role == PX_TIME || column->role == PX_VECTOR ||
        column->input > signature->n_inputs ||
        ((integers || column->role == PX_NUMERIC_COLUMN) &&
         (!input || input->integers != integers || !px_column_items(column) ||
          (uint64_t)column->item + px_column_items(column) > px_input_items(input))))
      return false;
  }
  for (uint32_t i = 0; i < signature->n_tables; i++) n_lookups += signature->tables[i].n_lookups;
  for (uint32_t i = 0; i < signature->n_lookups; i++)
    if (signature->lookups[i].item >= signature->n_integers) return false;
  return n_lookups == signature->n_lookups && signature->head.n_scores <= PX_MAX_CLASSES &&
         signature->n_tables <= PX_MAX_KEYED_TABLES && !schema->n_crosses && !schema->buckets &&
         schema->format != PX_FORMAT_LIBFFM &&
         (schema->format != PX_FORMAT_IDX || schema->pixels == signature->n_numbers);
}

static bool fits_built_in_models(const px_schema *schema) {
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].input) return false;
  return schema->format != PX_FORMAT_NPZ && schema->signature.head.task != PX_OWN_LOSS &&
         !schema->signature.n_tables && !px_schema_count(schema, PX_INTEGER);
}

uint32_t px_candidate_column(const px_schema *schema, uint32_t column) {
  const px_column *list = &schema->columns[column];
  for (uint32_t i = 0; list->role == PX_LIST && list->shares && i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_CATEGORICAL && schema->columns[i].shares == list->shares)
      return i;
  return column;
}

/* Its field, from 1; or 0. */
static uint32_t candidate_of(const px_schema *schema, const px_column *sequence) {
  const px_column *candidate =
      &schema->columns[px_candidate_column(schema, (uint32_t)(sequence - schema->columns))];
  uint32_t field = 1;
  for (const px_column *it = schema->columns; it < candidate; it++)
    field += px_column_fields(schema, it);
  return candidate == sequence ? 0 : field;
}

static px_status list_features(px_schema *schema, px_error *err) {
  px_signature *signature = &schema->signature;
  free(signature->features);
  PX_ALLOC(signature->features, (size_t)signature->n_fields + signature->n_numbers, err);
  px_feature *field = signature->features, *number = field + signature->n_fields;
  for (const px_column *it = schema->columns; it < schema->columns + schema->n_columns; it++) {
    const uint32_t max_length = it->role == PX_LIST ? it->max_length : 0;
    for (uint32_t i = 0; i < px_column_fields(schema, it); i++)
      *field++ = (px_feature){it->of_item, max_length, max_length ? candidate_of(schema, it) : 0};
    for (uint32_t i = 0; i < px_column_numbers(it); i++) number++->of_item = it->of_item;
  }
  for (uint32_t i = 0; i < schema->n_crosses; i++) {
    const uint32_t first = schema->crosses[i].members->column;
    field++->of_item = first < schema->n_columns && schema->columns[first].of_item;
  }
  return PX_OK;
}

static bool heads_fit(const px_schema *schema) {
  const px_head *head = &schema->signature.head;
  if (head->task == PX_MULTITASK ? head->n_heads - 1 >= PX_MAX_HEADS : head->n_heads > 0)
    return false;
  for (uint32_t i = 0; i < px_label_heads(head); i++) {
    const px_head *it = px_label_head(head, i);
    if (it->n_classes > PX_MAX_CLASSES || (it->task == PX_MULTICLASS && it->n_classes < 2) ||
        (it != head && (it->task > PX_REGRESSION || it->column >= schema->n_columns ||
                        schema->columns[it->column].role != PX_LABEL)))
      return false;
  }
  return head->task < PX_RETRIEVAL || (schema->n_columns && !px_is_imported(&schema->signature));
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
  return schema->n_columns && px_format_has_columns(schema->format) ? list_features(schema, err)
                                                                    : PX_OK;
}

px_status px_schema_complete(px_schema *schema, px_error *err) {
  PX_TRY(px_schema_size_signature(schema, err));
  const px_signature *signature = &schema->signature;
  const bool has_columns = px_format_has_columns(schema->format);
  if (schema->n_columns > (has_columns ? PX_MAX_COLUMNS : 0) ||
      (!px_schema_has_label(schema) && signature->head.task != PX_OWN_LOSS &&
       signature->head.task != PX_RETRIEVAL) ||
      !(signature->n_inputs ? inputs_fit : fits_built_in_models)(schema) ||
      schema->buckets > 4096 || schema->fields > PX_MAX_COLUMNS ||
      schema->n_crosses > PX_MAX_COLUMNS ||
      schema->pixels > (schema->format == PX_FORMAT_IDX ? PX_MAX_ROW_BYTES : 0) ||
      !heads_fit(schema))
    return PX_FAIL(err, PX_INVALID, "its description of the data contradicts itself");
  if (px_head_outputs(&signature->head) > PX_MAX_CLASSES)
    return PX_FAIL(err, PX_INVALID, "the labels have more than %d classes in all", PX_MAX_CLASSES);
  for (uint32_t i = 0; i < schema->n_crosses; i++)
    PX_TRY(check_cross(schema, &schema->crosses[i], err));
  if (!signature->n_inputs && signature->n_numbers + signature->n_fields == 0)
    return PX_FAIL(err, PX_INVALID,
                   "no column is left to learn from\n  Check the separator and --ignore.");
  return PX_OK;
}

const char *px_column_type(const px_column *column) {
  return column->role == PX_LIST && column->max_length ? "sequence" : px_role_names[column->role];
}

void px_schema_name_column(const px_schema *schema, uint32_t column, px_error *text) {
  if (column < schema->n_columns && schema->columns[column].name[0])
    px_error_append(text, "column \"%s\"", schema->columns[column].name);
  else
    px_error_append(text, "column %u", column + 1);
}

double px_squash(double value) { return copysign(log1p(fabs(value)), value); }
