/* The options are read into a copy of the columns, and compared with the model's. */
#include "worker/data/columns/changes.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"

static bool is_feature(const px_column *column) {
  return column->role != PX_IGNORED && column->role != PX_LABEL && column->role != PX_WEIGHT;
}

static void log_change(const px_schema *schema, uint32_t column, const char *change, px_log *log) {
  px_error name = {PX_OK, ""};
  px_schema_name_column(schema, column, &name);
  px_log_line(log, "%s %s", name.text, change);
}

/* An imported model's inputs are fixed, so a column that it lacks stays an error. */
void px_column_note_presence(px_schema *schema, uint32_t column, bool found, px_log *log) {
  px_column *it = &schema->columns[column];
  if (it->role == PX_IGNORED && it->presence == PX_GONE && found) /* it has been empty so far */
    it->presence = PX_PRESENT, it->inherited = false;
  if (!it->inherited || !is_feature(it) || px_is_imported(&schema->signature) ||
      it->presence != (found ? PX_GONE : PX_PRESENT))
    return;
  it->presence = found ? PX_PRESENT : PX_GONE;
  schema->reordered = true;
  px_error name = {PX_OK, ""};
  px_schema_name_column(schema, column, &name);
  (found ? px_log_line : px_log_warn)(log, "%s is %s", name.text,
                                      found ? "back" : "gone; it reads as missing from now on");
}

static px_status refuse_type(const px_schema *schema, uint32_t column, uint32_t role,
                             px_error *err) {
  px_error_set(err, PX_INVALID, "%s", "");
  px_schema_name_column(schema, column, err);
  px_error_append(
      err,
      " has the type %s in the model of --init-from, which cannot change to %s\n  Leave "
      "that option out, or give the column a new name.",
      px_role_names[schema->columns[column].role], px_role_names[role]);
  return PX_INVALID;
}

static px_status change(px_schema *schema, uint32_t number, uint32_t role, px_log *log,
                        px_error *err) {
  px_column *column = &schema->columns[number];
  if (!column->inherited) {
    column->role = role == PX_UNDECIDED && px_is_imported(&schema->signature) ? PX_IGNORED : role;
  } else if (role == column->role && column->presence == PX_DROPPED) {
    column->presence = PX_PRESENT;
    log_change(schema, number, "is back", log);
  } else if (role == column->role || role == PX_UNDECIDED) {
    return PX_OK;
  } else if (column->role == PX_IGNORED) {
    column->role = role;
    column->inherited = false;
  } else if (role != PX_IGNORED) {
    return refuse_type(schema, number, role, err);
  } else if (column->presence != PX_DROPPED) {
    if (is_feature(column))
      column->presence = PX_DROPPED;
    else
      column->role = PX_IGNORED;
    log_change(schema, number, "is ignored from now on", log);
  }
  return PX_OK;
}

static px_status change_all(px_schema *schema, px_schema *named, const px_data_options *options,
                            px_error *err) {
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    named->columns[i] = schema->columns[i];
    if (schema->columns[i].role != PX_LABEL) named->columns[i].role = PX_UNDECIDED;
  }
  const px_data_options weight_alone = {.weight = options->weight};
  PX_TRY(px_column_roles_read(named, px_is_imported(&schema->signature) ? &weight_alone : options,
                              err));
  for (uint32_t i = 0; i < schema->n_columns; i++)
    PX_TRY(change(schema, i, named->columns[i].role, options->log, err));
  bool any_left = px_is_imported(&schema->signature);
  for (const px_column *it = schema->columns; it < schema->columns + schema->n_columns; it++)
    any_left |= it->inherited && is_feature(it) && it->presence == PX_PRESENT;
  if (!any_left)
    return PX_FAIL(
        err, PX_INVALID,
        "none of the columns that the model of --init-from learnt from is left\n  Rename "
        "them as they were, or train from the start.");
  if (px_schema_count(schema, PX_WEIGHT) < 2) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "--weight: the model has another column of weights\n  Name that one in --ignore.");
}

px_status px_columns_change(px_schema *schema, const px_data_options *options, const char *path,
                            px_error *err) {
  px_schema named = *schema;
  PX_ALLOC(named.columns, schema->n_columns, err);
  const px_status status = change_all(schema, &named, options, err);
  free(named.columns);
  return status == PX_OK ? PX_OK : px_error_prefix(err, "%s: ", path);
}

void px_columns_describe_new(const px_schema *schema, px_log *log) {
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    const px_column *column = &schema->columns[i];
    if (column->inherited) continue;
    char change[64];
    snprintf(change, sizeof change, "is new: %s%s", px_role_names[column->role],
             is_feature(column) ? ", and starts neutral" : "");
    log_change(schema, i, change, log);
  }
}
