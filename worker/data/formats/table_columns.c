/* A column is a field of the file, or else a key=value folder in its path. */
#include "worker/data/formats/table_columns.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/data/columns/changes.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/header.h"
#include "worker/data/reader/paths.h"

/* Leaves PX_NO_COLUMN if no folder has that key. */
static px_status add_constant(px_table_file *table, px_span key, uint32_t *field, px_error *err) {
  px_span value;
  *field = PX_NO_COLUMN;
  if (!px_path_find_key(table->file->source.path, key, &value)) return PX_OK;
  PX_RESERVE(table->constants, table->constant_capacity, table->n_constants + 1, err);
  if (!(table->constants[table->n_constants] = px_path_unescape(value)))
    return PX_OUT_OF_MEMORY(err);
  *field = table->n_fields + (uint32_t)table->n_constants++;
  return PX_OK;
}

static px_status add_column(px_table_file *table, px_schema *schema, px_span name, uint32_t field,
                            px_error *err) {
  if (schema->n_columns == PX_MAX_COLUMNS)
    return PX_FAIL(err, PX_INVALID, "%s has more than %d columns", table->file->source.path,
                   PX_MAX_COLUMNS);
  table->field_of[schema->n_columns] = field;
  px_column *column = &schema->columns[schema->n_columns++];
  *column = (px_column){.role = PX_UNDECIDED};
  if (px_text_copy(column->name, sizeof column->name, name)) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s: the name of column %u is longer than %zu bytes",
                 table->file->source.path, field + 1, sizeof column->name - 1);
}

/* For a column more of each field and each folder. */
static px_status make_room(px_table_file *table, px_schema *schema, px_error *err) {
  size_t needed = (size_t)schema->n_columns + table->n_fields, n_columns = 0, n_places = 0;
  for (const char *c = table->file->source.path; *c; c++) needed += *c == '=';
  PX_RESERVE(schema->columns, n_columns, needed, err);
  PX_RESERVE(table->field_of, n_places, needed, err);
  return PX_OK;
}

static px_status add_folder_columns(px_table_file *table, px_schema *schema, size_t base_bytes,
                                    px_error *err) {
  const char *rest = table->file->source.path + base_bytes;
  for (px_span key, value; px_path_next_key(&rest, &key, &value);) {
    uint32_t known = 0, field = 0;
    while (known < schema->n_columns && !px_span_is_caseless(key, schema->columns[known].name))
      known++;
    if (known < schema->n_columns) continue;
    PX_TRY(add_constant(table, key, &field, err));
    PX_TRY(add_column(table, schema, key, field, err));
  }
  return PX_OK;
}

px_status px_table_define_columns(px_table_file *table, const px_file_opening *with,
                                  const px_fields *names, px_error *err) {
  px_schema *schema = with->draft;
  schema->respells = schema->salted = true;
  schema->has_header = table->has_header;
  PX_TRY(make_room(table, schema, err));
  for (uint32_t i = 0; i < table->n_fields; i++)
    PX_TRY(add_column(table, schema, px_field_text(names, table->has_header ? i : PX_NO_COLUMN), i,
                      err));
  PX_TRY(add_folder_columns(table, schema, with->base_bytes, err));
  PX_TRY(px_column_roles_assign(schema, with->options, table->file->source.path, err));
  if (px_is_imported(&schema->signature)) PX_TRY(px_binding_assign(schema, with->options, err));
  px_column_ignore_group(schema);
  return PX_OK;
}

px_schema px_table_own_columns(const px_table_file *table, const px_schema *schema) {
  px_schema own = *schema;
  for (px_span value; own.typed && own.n_columns > 1 &&
                      px_path_find_key(table->file->source.path,
                                       px_span_of(own.columns[own.n_columns - 1].name), &value);)
    own.n_columns--;
  return own;
}

/* Each name in the header that the model does not read becomes a column under --init-from, and in a
 * later training file draws a warning. */
static px_status each_unknown(px_table_file *table, const px_file_opening *with,
                              const px_fields *names, px_error *err) {
  const px_schema *schema = with->schema;
  bool *known = NULL;
  PX_ALLOC(known, names->count, err);
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (table->field_of[i] < names->count)
      known[table->field_of[i]] = with->growing || schema->columns[i].presence != PX_GONE ||
                                  schema->columns[i].role == PX_IGNORED;
  px_status status = PX_OK;
  for (uint32_t i = 0; status == PX_OK && i < names->count; i++) {
    if (known[i] || !names->items[i].size) continue;
    if (with->growing)
      status = add_column(table, with->growing, names->items[i], i, err);
    else
      px_log_warn(with->options->log,
                  "column \"%.*s\" is not read, because the first training file lacks it\n  To use "
                  "it, train on the files that have it, perhaps with --init-from.",
                  PX_SPAN_ARGS(names->items[i]));
  }
  free(known);
  return status;
}

static px_status add_new_columns(px_table_file *table, const px_file_opening *with,
                                 const px_fields *names, px_error *err) {
  px_schema *schema = with->growing;
  const uint32_t before = schema->n_columns;
  PX_TRY(make_room(table, schema, err));
  PX_TRY(each_unknown(table, with, names, err));
  if (schema->typed) PX_TRY(add_folder_columns(table, schema, with->base_bytes, err));
  schema->reordered |= schema->n_columns > before;
  return PX_OK;
}

static px_status change_columns(px_table_file *table, const px_file_opening *with,
                                const px_fields *names, bool by_name, px_error *err) {
  px_schema *schema = with->growing;
  const char *path = table->file->source.path;
  for (uint32_t i = 0; i < schema->n_columns; i++) schema->columns[i].inherited = true;
  schema->has_header = by_name;
  if (by_name && (!px_is_imported(&schema->signature) || with->options->weight))
    PX_TRY(add_new_columns(table, with, names, err));
  for (uint32_t i = 0; i < schema->n_columns; i++)
    px_column_note_presence(schema, i, table->field_of[i] != PX_NO_COLUMN, with->options->log);
  return px_columns_change(schema, with->options, path, err);
}

static px_status check_lacking(px_table_file *table, const px_schema *schema, px_error *err) {
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    const px_column *column = &schema->columns[i];
    if (column->presence != PX_PRESENT) table->field_of[i] = PX_NO_COLUMN;
    if (table->field_of[i] != PX_NO_COLUMN || column->role == PX_IGNORED ||
        column->presence != PX_PRESENT)
      continue;
    const bool is_target = px_column_is_target(schema, column);
    table->file->has_label &= !is_target;
    table->file->lacks_weight |= column->role == PX_WEIGHT;
    if (is_target || column->role == PX_WEIGHT) continue;
    px_error_set(err, PX_INVALID, "%s lacks ", table->file->source.path);
    px_schema_name_column(schema, i, err);
    px_error_append(err, " of the training data\n  To train without it, name it in --ignore.");
    return PX_INVALID;
  }
  return PX_OK;
}

px_status px_table_match_columns(px_table_file *table, const px_file_opening *with,
                                 const px_fields *names, px_error *err) {
  const px_schema *schema = with->schema, own = px_table_own_columns(table, schema);
  const bool by_name = table->has_header && px_header_names(&own);
  if (by_name)
    PX_TRY(px_header_match(names, schema, table->field_of, err));
  else if (schema->reordered)
    return PX_FAIL(err, PX_INVALID,
                   "%s has no header, and columns have come or gone since the model was first "
                   "trained\n  Give the file a header.",
                   table->file->source.path);
  for (uint32_t i = 0; schema->typed && i < schema->n_columns; i++)
    if (table->field_of[i] == PX_NO_COLUMN || (!by_name && i >= own.n_columns))
      PX_TRY(add_constant(table, px_span_of(schema->columns[i].name), &table->field_of[i], err));
  if (with->growing) PX_TRY(change_columns(table, with, names, by_name, err));
  if (with->follows_first && by_name) PX_TRY(each_unknown(table, with, names, err));
  return check_lacking(table, schema, err);
}

/* A field of this file, which need not be a column of the training data. */
static px_status find_field(px_table_file *table, const px_fields *names, const px_schema *schema,
                            px_span name, uint32_t *field, px_error *err) {
  char wanted[sizeof schema->columns->name];
  px_text_copy(wanted, sizeof wanted, name);
  for (int caseless = 0; table->has_header && caseless < 2; caseless++)
    for (*field = 0; *field < names->count; ++*field)
      if ((caseless ? px_span_is_caseless : px_span_is)(names->items[*field], wanted)) return PX_OK;
  PX_TRY(add_constant(table, name, field, err));
  if (*field != PX_NO_COLUMN) return PX_OK;
  uint64_t number = 0;
  uint32_t column = 0;
  *field = px_parse_u64(name, &number) ? (uint32_t)PX_MIN(number - 1, PX_NO_COLUMN)
           : px_column_find(schema, name, &column, err) == PX_OK ? table->field_of[column]
                                                                 : PX_NO_COLUMN;
  if (*field < table->n_fields || !names->count) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s has no column \"%s\"", table->file->source.path, wanted);
}

static uint32_t field_with(const px_table_file *table, const px_schema *schema, px_role role) {
  const uint32_t column = px_schema_find(schema, role);
  return column < schema->n_columns ? table->field_of[column] : PX_NO_COLUMN;
}

/* Rows that are only to be scored may lack the group that the model was trained with. */
static px_status find_group(px_table_file *table, const px_file_opening *with,
                            const px_fields *names, px_error *err) {
  const char *given = with->options->group, *group = given ? given : with->schema->group;
  table->group_field = PX_NO_COLUMN;
  if ((!given && !*group) ||
      find_field(table, names, with->schema, px_span_of(group), &table->group_field, err) == PX_OK)
    return PX_OK;
  table->group_field = PX_NO_COLUMN;
  if (given) return px_error_prefix(err, "--group: ");
  if (with->options->scoring) return PX_OK;
  px_error_append(err, "\n  Name the column whose rows are ranked together with --group.");
  return err->status;
}

px_status px_table_find_extras(px_table_file *table, const px_file_opening *with,
                               const px_fields *names, px_error *err) {
  const px_schema *schema = with->schema;
  table->label_field = field_with(table, schema, PX_LABEL);
  table->weight_field = field_with(table, schema, PX_WEIGHT);
  uint64_t *hash = &table->file->layout_hash;
  *hash = px_hash_bytes(table->field_of, schema->n_columns * sizeof(uint32_t), 0);
  for (size_t i = 0; i < table->n_constants; i++)
    *hash = px_hash_bytes(table->constants[i], strlen(table->constants[i]), *hash);
  PX_TRY(find_group(table, with, names, err));
  const char *list = with->options->carry;
  size_t capacity = 0;
  for (uint32_t i = 0; with->options->carries_item && i < schema->n_columns; i++) {
    PX_RESERVE(table->carried, capacity, table->n_carried + 1, err);
    if (schema->columns[i].of_item) table->carried[table->n_carried++] = table->field_of[i];
  }
  for (px_span item; px_list_next(&list, &item);) {
    PX_RESERVE(table->carried, capacity, table->n_carried + 1, err);
    if (find_field(table, names, schema, item, &table->carried[table->n_carried++], err) != PX_OK)
      return px_error_prefix(err, with->options->scoring ? "--carry: " : "--slice: ");
  }
  return PX_OK;
}

void px_table_file_free(void *layout) {
  px_table_file *table = layout;
  for (size_t i = 0; i < table->n_constants; i++) free(table->constants[i]);
  free(table->constants);
  free(table->field_of);
  free(table->carried);
  free(table->dialect.uses);
  free(table->signs);
}
