/* Reads the options' lists of columns. */
#include "worker/data/columns/roles.h"

#include "actors/base/memory.h"
#include "worker/data/columns/label_list.h"

px_span px_bare_name(px_span name) {
  return name.size > 1 && *name.at == '#' ? px_span_trim((px_span){name.at + 1, name.size - 1})
                                          : name;
}

px_status px_column_find(const px_schema *schema, px_span name, uint32_t *column, px_error *err) {
  for (int caseless = 0; caseless < 2; caseless++)
    for (*column = 0; name.size && *column < schema->n_columns; ++*column)
      if ((caseless ? px_span_is_caseless : px_span_is)(name, schema->columns[*column].name))
        return PX_OK;
  *column = 0;
  if (schema->n_columns && name.size &&
      px_spans_match_caseless(name, px_bare_name(px_span_of(schema->columns->name))))
    return PX_OK;
  uint64_t number = 0;
  if (px_parse_u64(name, &number)) {
    *column = (uint32_t)(number - 1);
    if (number >= 1 && number <= schema->n_columns) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "there is no column %.*s: they are numbered from 1 to %u",
                   PX_SPAN_ARGS(name), schema->n_columns);
  }
  px_nearest nearest = {.typed = name};
  for (uint32_t i = 0; i < schema->n_columns; i++)
    px_nearest_offer(&nearest, schema->columns[i].name);
  px_error_set(err, PX_INVALID, "no column is named \"%.*s\"\n  ", PX_SPAN_ARGS(name));
  if (nearest.best) px_error_append(err, "Did you mean \"%s\"? ", nearest.best);
  px_error_append(err, "Give a name from the header, or a number from 1 to %u.", schema->n_columns);
  for (uint32_t i = 0;
       i < PX_MIN(schema->n_columns, 20) && schema->columns[schema->n_columns - 1].name[0]; i++)
    px_error_append(err, "%s%s", i ? ", " : "\n  The first row reads: ", schema->columns[i].name);
  return PX_INVALID;
}

px_status px_column_find_bound(const px_schema *schema, const char *given, uint32_t *column,
                               px_span *value, px_error *err) {
  const px_assignment parts = px_assignment_of(given);
  if (!parts.value || !*parts.value)
    return PX_FAIL(err, PX_INVALID, "--eval-after: \"%.100s\" is not COL=VALUE", given);
  *value = px_span_trim(px_span_of(parts.value));
  if (px_column_find(schema, px_span_trim(parts.name), column, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "--eval-after: ");
}

static bool is_member(const px_schema *schema, uint32_t column, px_span whole) {
  const char *name = column < schema->n_columns ? schema->columns[column].name : "";
  return strncmp(name, whole.at, whole.size) == 0 && name[whole.size] == '.';
}

px_status px_columns_find_range(const px_schema *schema, px_span item, uint32_t *first,
                                uint32_t *last, px_error *err) {
  if (px_column_find(schema, item, first, err) == PX_OK) return *last = *first, PX_OK;
  for (*first = 0; item.size && *first < schema->n_columns; ++*first) {
    if (!is_member(schema, *first, item)) continue;
    for (*last = *first; is_member(schema, *last + 1, item);) ++*last;
    return PX_OK;
  }
  px_error ignored;
  for (size_t dash = 1; dash + 1 < item.size; dash++)
    if (item.at[dash] == '-' &&
        px_column_find(schema, (px_span){item.at, dash}, first, &ignored) == PX_OK &&
        px_column_find(schema, (px_span){item.at + dash + 1, item.size - dash - 1}, last, err) ==
            PX_OK)
      return *first <= *last
                 ? PX_OK
                 : PX_FAIL(err, PX_INVALID, "the range %.*s runs backwards", PX_SPAN_ARGS(item));
  return PX_INVALID;
}

static px_status assign_role(px_schema *schema, const char *flag, const char *list, px_role role,
                             px_error *err) {
  for (px_span item; px_list_next(&list, &item);) {
    uint32_t first = 0, last = 0;
    if (px_columns_find_range(schema, item, &first, &last, err) != PX_OK)
      return px_error_prefix(err, "%s: ", flag);
    for (uint32_t i = first; i <= last; i++) {
      uint32_t *current = &schema->columns[i].role;
      if (*current == PX_LABEL && first < last) continue; /* a range may span the label */
      if (*current == PX_CATEGORICAL && role == PX_LIST && px_is_imported(&schema->signature))
        schema->columns[i].hashed = true; /* though its ids may be numbers */
      else if (*current != PX_UNDECIDED && *current != role) {
        px_error_set(err, PX_INVALID, "%s: ", flag);
        px_schema_name_column(schema, i, err);
        px_error_append(err, " is named by another option too");
        return PX_INVALID;
      }
      *current = role;
    }
  }
  return PX_OK;
}

/* Columns joined by +. */
static px_status find_joined(const px_schema *schema, const char *flag, px_span item,
                             uint32_t *columns, uint32_t most, uint32_t *count, px_error *err) {
  *count = 0;
  for (px_span rest = item; rest.size && *count < most;) {
    const char *plus = memchr(rest.at, '+', rest.size);
    const size_t size = plus ? (size_t)(plus - rest.at) : rest.size;
    if (px_column_find(schema, px_span_trim((px_span){rest.at, size}), &columns[(*count)++], err) !=
        PX_OK)
      return px_error_prefix(err, "%s: ", flag);
    if (!plus && *count > 1) return PX_OK;
    rest = plus ? (px_span){plus + 1, rest.size - size - 1} : (px_span){"", 0};
  }
  return PX_FAIL(err, PX_INVALID, "%s: \"%.*s\" is not from 2 to %u columns joined by +", flag,
                 PX_SPAN_ARGS(item), most);
}

static px_status share_keys(px_schema *schema, const char *list, px_error *err) {
  enum { MAX_SHARING = 1024 };
  uint32_t columns[MAX_SHARING], count = 0;
  schema->shares_given = list != NULL;
  if (list && strcmp(list, "none") == 0) return PX_OK;
  for (px_span item; px_list_next(&list, &item);) {
    PX_TRY(find_joined(schema, "--share", item, columns, MAX_SHARING, &count, err));
    for (uint32_t i = 0; i < count; i++) {
      px_column *column = &schema->columns[columns[i]];
      if (column->role == PX_UNDECIDED) column->role = PX_CATEGORICAL;
      if (column->shares || (column->role != PX_CATEGORICAL && column->role != PX_LIST)) {
        px_error_set(err, PX_INVALID, "--share: ");
        px_schema_name_column(schema, columns[i], err);
        px_error_append(err, column->shares ? " is named twice" : " holds no categories");
        return PX_INVALID;
      }
      column->shares = columns[0] + 1;
    }
  }
  return PX_OK;
}

static px_status add_crosses(px_schema *schema, const char *list, px_error *err) {
  size_t capacity = 0;
  for (px_span item; px_list_next(&list, &item);) {
    uint32_t columns[PX_MAX_CROSSED];
    px_cross cross = {0};
    PX_TRY(find_joined(schema, "--cross", item, columns, PX_MAX_CROSSED, &cross.n_members, err));
    for (uint32_t i = 0; i < cross.n_members; i++) cross.members[i].column = columns[i];
    PX_RESERVE(schema->crosses, capacity, schema->n_crosses + 1, err);
    schema->crosses[schema->n_crosses++] = cross;
  }
  return PX_OK;
}

static px_status assign_label(px_schema *schema, const px_data_options *options, const char *path,
                              px_error *err) {
  const char *usual = schema->format == PX_FORMAT_CRITEO ? "1" : "label";
  uint32_t label = 0;
  if (px_column_find(schema, px_span_of(options->label ? options->label : usual), &label, err) ==
      PX_OK) {
    schema->columns[label].role = PX_LABEL;
    return PX_OK;
  }
  if (options->label) return px_error_prefix(err, "%s: --label: ", path);
  if (options->label_optional) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "%s: which column is the label?\n  Give --label with its name, or its number from 1 to %u.",
      path, schema->n_columns);
}

static px_status add_head(px_schema *schema, const px_listed_label *label, px_error *err) {
  px_head *all = &schema->signature.head;
  if (all->n_heads == PX_MAX_HEADS)
    return PX_FAIL(err, PX_INVALID, "a model has at most %d labels", PX_MAX_HEADS);
  px_head *head = &all->heads[all->n_heads++];
  PX_TRY(px_column_find(schema, label->column, &head->column, err));
  px_column *column = &schema->columns[head->column];
  if (column->role == PX_LABEL)
    return PX_FAIL(err, PX_INVALID, "\"%.*s\" is named twice", PX_SPAN_ARGS(label->column));
  if (!(label->weight > 0 && label->weight <= 1e6))
    return PX_FAIL(err, PX_INVALID, "the weight of \"%.*s\" is not above 0 and up to 1e6",
                   PX_SPAN_ARGS(label->column));
  column->role = PX_LABEL;
  head->weight = label->weight;
  px_text_copy(head->name, sizeof head->name,
               *column->name ? px_span_of(column->name) : label->column);
  return PX_OK;
}

static px_status assign_labels(px_schema *schema, const char *list, const char *path,
                               px_error *err) {
  schema->signature.head.task = PX_MULTITASK;
  PX_ALLOC(schema->signature.head.heads, PX_MAX_HEADS, err);
  for (px_listed_label label; px_label_list_next(&list, &label);)
    if (add_head(schema, &label, err) != PX_OK) return px_error_prefix(err, "%s: --labels: ", path);
  return schema->signature.head.n_heads ? PX_OK : PX_FAIL(err, PX_INVALID, "--labels is empty");
}

/* Among pairs that are all taken as positive, a label would be learnt from as part of the query. */
static px_status assign_item(px_schema *schema, const char *list, const char *path, px_error *err) {
  schema->signature.head.task = PX_RETRIEVAL;
  uint32_t first = 0, last = 0;
  for (px_span item; px_list_next(&list, &item);) {
    if (px_columns_find_range(schema, item, &first, &last, err) != PX_OK)
      return px_error_prefix(err, "%s: --item: ", path);
    while (first <= last) schema->columns[first++].of_item = true;
  }
  if (px_column_find(schema, px_span_of("label"), &first, err) != PX_OK ||
      schema->columns[first].role != PX_UNDECIDED || schema->columns[first].of_item)
    return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "%s has a label, but two-tower takes every row as a positive pair\n  Keep only the "
      "positive rows, and name that column in --ignore.",
      path);
}

static px_status assign_sequences(px_schema *schema, const px_data_options *options,
                                  px_error *err) {
  const char *list = options->sequence;
  uint32_t first = 0, last = 0;
  for (px_span item; px_list_next(&list, &item);) {
    PX_TRY(px_columns_find_range(schema, item, &first, &last, err));
    while (first <= last) schema->columns[first++].max_length = (uint32_t)options->max_length;
  }
  return PX_OK;
}

void px_column_ignore_group(px_schema *schema) {
  uint32_t column = 0;
  px_error found_later;
  if (*schema->group &&
      px_column_find(schema, px_span_of(schema->group), &column, &found_later) == PX_OK &&
      schema->columns[column].role == PX_UNDECIDED)
    schema->columns[column].role = PX_IGNORED;
}

px_status px_column_roles_read(px_schema *schema, const px_data_options *options, px_error *err) {
  PX_TRY(assign_role(schema, "--ignore", options->ignore, PX_IGNORED, err));
  PX_TRY(assign_role(schema, "--categorical", options->categorical, PX_CATEGORICAL, err));
  PX_TRY(assign_role(schema, "--numeric", options->numeric, PX_NUMERIC_COLUMN, err));
  PX_TRY(assign_role(schema, "--list", options->list, PX_LIST, err));
  PX_TRY(assign_role(schema, "--sequence", options->sequence, PX_LIST, err));
  PX_TRY(assign_role(schema, "--vector", options->vector, PX_VECTOR, err));
  PX_TRY(assign_role(schema, "--time", options->time, PX_TIME, err));
  PX_TRY(assign_role(schema, "--weight", options->weight, PX_WEIGHT, err));
  if (px_schema_count(schema, PX_WEIGHT) > 1)
    return PX_FAIL(err, PX_INVALID, "--weight takes one column");
  return PX_OK;
}

px_status px_column_roles_assign(px_schema *schema, const px_data_options *options,
                                 const char *path, px_error *err) {
  if (options->labels)
    PX_TRY(assign_labels(schema, options->labels, path, err));
  else if (schema->signature.head.task != PX_OWN_LOSS && !options->item)
    PX_TRY(assign_label(schema, options, path, err));
  PX_TRY(px_column_roles_read(schema, options, err));
  PX_TRY(assign_sequences(schema, options, err));
  if (options->item) PX_TRY(assign_item(schema, options->item, path, err));
  const char *separator = options->list_separator ? options->list_separator : "|";
  if (strcmp(separator, "space") == 0) separator = " ";
  if (!*separator ||
      !px_text_copy(schema->list_separator, sizeof schema->list_separator, px_span_of(separator)))
    return PX_FAIL(err, PX_INVALID,
                   "--list-separator: \"%s\" is not one character, or the word space", separator);
  schema->pooling = options->pooling;
  PX_TRY(share_keys(schema, options->share, err));
  return add_crosses(schema, options->cross, err);
}
