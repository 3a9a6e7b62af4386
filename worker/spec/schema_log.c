/* The functions of schema.h that tell the user about a schema. */
#include "actors/base/memory.h"
#include "worker/spec/schema.h"

enum { LISTED_BYTES = 400 };

static bool is_listed(const px_column *column, const char *type) {
  return column->presence == PX_PRESENT &&
         (strcmp(type, "item") == 0 ? column->of_item : strcmp(px_column_type(column), type) == 0);
}

/* Names are listed one by one; columns without names as ranges. */
static void describe_type(const px_schema *schema, const char *type, px_log *log) {
  px_error list = {PX_OK, ""};
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) count += is_listed(&schema->columns[i], type);
  for (uint32_t i = 0; i < schema->n_columns && strlen(list.text) < LISTED_BYTES; i++) {
    if (!is_listed(&schema->columns[i], type)) continue;
    const uint32_t first = i;
    const char *name = schema->columns[i].name;
    while (!*name && i + 1 < schema->n_columns && is_listed(&schema->columns[i + 1], type) &&
           !schema->columns[i + 1].name[0])
      i++;
    px_error_append(&list, "%s%s", list.text[0] ? ", " : "", name);
    if (!*name) px_error_append(&list, "%u", first + 1);
    if (i > first) px_error_append(&list, "-%u", i + 1);
  }
  if (list.text[0])
    px_log_line(log, "  %s (%u): %s%s", type, count, list.text,
                strlen(list.text) < LISTED_BYTES ? "" : " ...");
}

void px_schema_describe_head(const px_schema *schema, const px_head *head, px_log *log) {
  const bool is_alone = head == &schema->signature.head;
  const uint32_t column = is_alone ? px_schema_find(schema, PX_LABEL) : head->column;
  px_error text = {PX_OK, ""};
  if (column < schema->n_columns) {
    px_schema_name_column(schema, column, &text);
    px_error_append(&text, ", ");
  }
  if (schema->label_array[0]) px_error_append(&text, "array \"%s\", ", schema->label_array);
  px_error_append(&text, "%s",
                  head->task == PX_OWN_LOSS    ? "none, as the model gives the loss"
                  : head->task == PX_RETRIEVAL ? "none, as every row is a positive pair"
                                               : px_task_names[head->task]);
  if (!is_alone && head->weight != 1) px_error_append(&text, ", weight %g", head->weight);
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
  static const char *const types[] = {"numeric", "categorical", "integer", "list",    "sequence",
                                      "vector",  "time",        "weight",  "ignored", "item"};
  const px_head *head = &schema->signature.head;
  for (uint32_t i = 0; i < px_label_heads(head); i++)
    px_schema_describe_head(schema, px_label_head(head, i), log);
  for (size_t i = 0; i < PX_COUNT(types); i++) describe_type(schema, types[i], log);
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
