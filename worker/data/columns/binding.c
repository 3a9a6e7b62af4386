/* A column feeds one input, and an input's items are its columns in the order they were named. A
 * list has an input to itself. */
#include "worker/data/columns/binding.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"

static uint32_t columns_of(const px_schema *schema, uint32_t input) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) count += schema->columns[i].input == input + 1;
  return count;
}

static px_status feed(px_schema *schema, uint32_t input, uint32_t number, uint32_t item,
                      px_error *err) {
  px_column *column = &schema->columns[number];
  const bool integers = schema->signature.inputs[input].integers;
  if (!column->input &&
      (column->role == PX_UNDECIDED || column->role == PX_NUMERIC_COLUMN ||
       (integers && (column->role == PX_CATEGORICAL || column->role == PX_LIST)))) {
    if (column->role != PX_CATEGORICAL && column->role != PX_LIST)
      column->role = integers ? PX_INTEGER : PX_NUMERIC_COLUMN;
    column->input = input + 1;
    column->item = item;
    return PX_OK;
  }
  px_error_set(err, PX_INVALID, "input \"%s\" cannot take ", schema->signature.inputs[input].name);
  px_schema_name_column(schema, number, err);
  px_error_append(err, column->input ? ", which already feeds one" : ", which has the type %s",
                  px_role_names[column->role]);
  return PX_INVALID;
}

static void list_inputs(const px_schema *schema, px_error *err) {
  for (uint32_t i = 0; i < PX_MIN(schema->signature.n_inputs, 12); i++) {
    const px_shape open = px_input_shape(&schema->signature.inputs[i], PX_UNBOUNDED);
    px_error_append(err, "%s%.40s %s", i ? ", " : "\n  The model's inputs are ",
                    schema->signature.inputs[i].name, PX_SHAPE_TEXT(&open));
  }
}

static px_status assign(px_schema *schema, const char *given, px_error *err) {
  const px_assignment parts = px_assignment_of(given);
  const char *list = parts.value;
  uint32_t input = 0;
  while (input < schema->signature.n_inputs &&
         !px_span_is(parts.name, schema->signature.inputs[input].name))
    input++;
  if (!list || input == schema->signature.n_inputs) {
    px_error_set(err, PX_INVALID, "\"%.100s\" is not NAME=COLS with the name of an input", given);
    return list_inputs(schema, err), PX_INVALID;
  }
  uint32_t item = columns_of(schema, input);
  for (px_span range; px_list_next(&list, &range);) {
    uint32_t first = 0, last = 0;
    PX_TRY(px_columns_find_range(schema, range, &first, &last, err));
    for (uint32_t i = first; i <= last; i++)
      if (first == last ||
          (schema->columns[i].role != PX_LABEL && schema->columns[i].role != PX_IGNORED))
        PX_TRY(feed(schema, input, i, item++, err));
  }
  return PX_OK;
}

bool px_binding_take_list(px_schema *schema, uint32_t number) {
  const px_model_input *inputs = schema->signature.inputs;
  px_column *column = &schema->columns[number];
  for (uint32_t i = 0; !column->input && i < schema->signature.n_inputs; i++)
    if (inputs[i].integers && strcmp(inputs[i].name, column->name) == 0 && !columns_of(schema, i))
      column->input = i + 1;
  return column->input && inputs[column->input - 1].integers;
}

/* The lists that options name must all be used. A last one goes to the last input of integers. */
static px_status assign_lists(px_schema *schema, px_error *err) {
  uint32_t n_lists = 0, list = 0, n_inputs = 0, input = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_LIST && !px_binding_take_list(schema, i)) n_lists++, list = i;
  for (uint32_t i = 0; i < schema->signature.n_inputs; i++)
    if (schema->signature.inputs[i].integers && !columns_of(schema, i)) n_inputs++, input = i;
  if (!n_lists) return PX_OK;
  if (n_lists == 1 && n_inputs == 1) return feed(schema, input, list, 0, err);
  px_error_set(err, PX_INVALID, "which input takes the list in ");
  px_schema_name_column(schema, list, err);
  px_error_append(err, "?\n  Name one of integers, with --input NAME=COL.");
  return list_inputs(schema, err), PX_INVALID;
}

px_status px_binding_assign(px_schema *schema, const px_data_options *options, px_error *err) {
  for (size_t i = 0; i < options->inputs.count; i++)
    if (assign(schema, options->inputs.paths[i], err) != PX_OK)
      return px_error_prefix(err, "--input: ");
  for (uint32_t input = 0; input < schema->signature.n_inputs; input++) {
    const px_model_input *it = &schema->signature.inputs[input];
    bool fed = columns_of(schema, input) > 0;
    for (uint32_t i = 0; !fed && px_input_items(it) == 1 && i < schema->n_columns; i++)
      if ((fed = strcmp(schema->columns[i].name, it->name) == 0))
        PX_TRY(feed(schema, input, i, 0, err));
  }
  PX_TRY(assign_lists(schema, err));
  bool all_fed = true;
  for (uint32_t i = 0; i < schema->signature.n_inputs; i++) all_fed &= columns_of(schema, i) > 0;
  for (px_column *column = schema->columns;
       all_fed && column < PX_END(schema->columns, schema->n_columns); column++)
    if (column->role == PX_UNDECIDED) column->role = PX_IGNORED;
  return PX_OK;
}

/* One open size takes up what the others leave. */
static bool fit_items(px_model_input *input, uint32_t count) {
  for (uint32_t i = 0; i < input->n_axes; i++)
    if (!input->axes[i].size) input->axes[i].size = PX_MAX(count / px_input_items(input), 1);
  return px_input_items(input) == count;
}

/* The list is as long as its input, and --max-length only settles an open size. */
static px_status complete_for_list(px_schema *schema, uint32_t number, px_error *err) {
  px_column *column = &schema->columns[number];
  px_model_input *input = &schema->signature.inputs[column->input - 1];
  if (columns_of(schema, column->input - 1) > 1) {
    px_error_set(err, PX_INVALID, "input \"%s\" cannot take other columns beside the list in ",
                 input->name);
    px_schema_name_column(schema, number, err);
    px_error_append(err, "\n  Give the list an input of its own.");
    return PX_INVALID;
  }
  fit_items(input, column->max_length);
  column->max_length = px_input_items(input);
  column->hashed |= !column->whole || column->shares;
  return PX_OK;
}

static px_status complete(px_schema *schema, uint32_t input, px_error *err) {
  px_model_input *it = &schema->signature.inputs[input];
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].role == PX_LIST && schema->columns[i].input == input + 1)
      return complete_for_list(schema, i, err);
  uint32_t count = columns_of(schema, input), n_rivals = 0;
  for (uint32_t i = 0; !count && n_rivals < 2 && i < schema->signature.n_inputs; i++)
    n_rivals += schema->signature.inputs[i].integers == it->integers && !columns_of(schema, i);
  for (uint32_t i = 0; n_rivals == 1 && i < schema->n_columns; i++) {
    px_column *column = &schema->columns[i];
    if (column->input || column->role != (it->integers ? PX_CATEGORICAL : PX_NUMERIC_COLUMN))
      continue;
    if (it->integers && column->whole) column->role = PX_UNDECIDED;
    PX_TRY(feed(schema, input, i, count++, err));
  }
  px_model_input fitted = *it;
  if (fit_items(&fitted, count)) return *it = fitted, PX_OK;
  px_error_set(err, PX_INVALID,
               "input \"%s\" takes %u item%s of a row, but %u column%s would feed it\n  Name them "
               "with --input %s=COLS.",
               it->name, px_input_items(it), px_input_items(it) == 1 ? "" : "s", count,
               count == 1 ? "" : "s", it->name);
  if (it->integers) px_error_append(err, " For a column of lists, give --sequence COL.");
  return list_inputs(schema, err), PX_INVALID;
}

static px_status complete_for_images(px_schema *schema, px_error *err) {
  px_model_input fitted = *schema->signature.inputs;
  uint32_t side = 1, n_open = 0;
  while (side * side < schema->pixels / px_input_items(&fitted)) side++;
  for (uint32_t i = 0; i < fitted.n_axes; i++) n_open += !fitted.axes[i].size;
  if (n_open == 2 && !fitted.axes[fitted.n_axes - 1].size)
    fitted.axes[fitted.n_axes - 1].size = side;
  if (schema->signature.n_inputs == 1 && !fitted.integers && fit_items(&fitted, schema->pixels))
    return *schema->signature.inputs = fitted, PX_OK;
  px_error_set(
      err, PX_INVALID,
      "the images have %u pixels, so the model needs a single input with that many floats in a row",
      schema->pixels);
  return list_inputs(schema, err), PX_INVALID;
}

/* An index past the input's items is reported with its row. */
static px_status complete_for_pairs(px_schema *schema, px_error *err) {
  px_model_input *input = schema->signature.inputs;
  fit_items(input, schema->last_index + 1 - schema->first_index);
  if (schema->signature.n_inputs == 1 && !input->integers) return PX_OK;
  px_error_set(err, PX_INVALID,
               "LIBSVM data needs a model with a single input of floats, an item for each index");
  return list_inputs(schema, err), PX_INVALID;
}

px_status px_binding_complete(px_schema *schema, px_error *err) {
  if (schema->format == PX_FORMAT_LIBSVM) PX_TRY(complete_for_pairs(schema, err));
  if (schema->format == PX_FORMAT_IDX) PX_TRY(complete_for_images(schema, err));
  for (uint32_t input = 0;
       px_format_has_columns(schema->format) && input < schema->signature.n_inputs; input++)
    PX_TRY(complete(schema, input, err));
  for (px_column *column = schema->columns; column < PX_END(schema->columns, schema->n_columns);
       column++) {
    if (!column->input && (column->role == PX_CATEGORICAL || column->role == PX_NUMERIC_COLUMN))
      column->role = PX_IGNORED;
    if (column->role == PX_INTEGER && !column->whole) column->role = PX_CATEGORICAL;
  }
  return px_schema_size_signature(schema, err);
}

/* Returns whether that changed the table or one of its columns. */
static bool choose_for(px_keyed_table *table, const px_lookup *lookups, px_column *const *by_item) {
  bool changed = false;
  for (const px_lookup *lookup = lookups; lookup < PX_END(lookups, table->n_lookups); lookup++) {
    px_column *column = by_item[lookup->item];
    const bool indexes = !px_column_is_hashed(column) && column->least >= 0 &&
                         column->most + lookup->offset < (double)table->rows;
    if (table->grows ? px_column_is_hashed(column) : indexes) continue;
    if (column->role == PX_LIST)
      column->hashed = true;
    else
      column->role = PX_CATEGORICAL;
    changed = table->grows = true;
  }
  return changed;
}

void px_binding_list_columns(const px_schema *schema, bool integers, px_column **by_item) {
  for (px_column *column = schema->columns; column < PX_END(schema->columns, schema->n_columns);
       column++)
    if (column->input && schema->signature.inputs[column->input - 1].integers == integers)
      for (uint32_t i = 0; i < px_column_items(column); i++)
        by_item[schema->signature.inputs[column->input - 1].first + column->item + i] = column;
}

px_status px_binding_choose_keys(px_schema *schema, px_error *err) {
  if (!px_format_has_columns(schema->format)) return PX_OK;
  px_column **by_item = NULL;
  PX_ALLOC(by_item, schema->signature.n_integers, err);
  px_binding_list_columns(schema, true, by_item);
  for (bool changed = true; changed;) {
    changed = false;
    for (uint32_t i = 0, first = 0; i < schema->signature.n_tables;
         first += schema->signature.tables[i++].n_lookups)
      changed |= choose_for(&schema->signature.tables[i], PX_END(schema->signature.lookups, first),
                            by_item);
  }
  free(by_item);
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    enum { ONNX_INT64 = 7 };
    const px_column *column = &schema->columns[i];
    if (!px_column_is_hashed(column) ||
        schema->signature.inputs[column->input - 1].type == ONNX_INT64)
      continue;
    px_error_set(err, PX_INVALID, "input \"%s\" must be an int64 to hold the keys of ",
                 schema->signature.inputs[column->input - 1].name);
    return px_schema_name_column(schema, i, err), PX_INVALID;
  }
  return PX_OK;
}

px_status px_binding_fit(px_model_input *input, const px_shape *array, px_error *err) {
  const px_shape wanted = px_input_shape(input, PX_UNBOUNDED);
  bool same = array->rank == wanted.rank;
  for (uint32_t i = 1; same && i < wanted.rank; i++)
    same = array->dims[i] && (wanted.dims[i] == array->dims[i] || wanted.dims[i] == PX_UNBOUNDED);
  for (uint32_t i = 1; same && i < wanted.rank; i++)
    input->axes[i - 1].size = (uint64_t)array->dims[i];
  /* Axes of one item may be left out or added, as a grey image's channel often is. */
  uint32_t mine = 1, theirs = 1;
  for (; !same; mine++, theirs++) {
    while (mine < wanted.rank && wanted.dims[mine] == 1) mine++;
    while (theirs < array->rank && array->dims[theirs] == 1) theirs++;
    same = mine == wanted.rank && theirs == array->rank;
    if (mine == wanted.rank || theirs == array->rank || wanted.dims[mine] != array->dims[theirs])
      break;
  }
  return same ? PX_OK
              : PX_FAIL(err, PX_INVALID, "array \"%s\" is %s, but the model takes %s", input->name,
                        PX_SHAPE_TEXT(array), PX_SHAPE_TEXT(&wanted));
}
