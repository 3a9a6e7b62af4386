/* Reads the interface's format strings. */
#include "worker/data/arrow/leaves.h"

#include "actors/base/memory.h"
#include "worker/spec/schema.h"

#include <string.h>

/* By the start of the format. */
static const struct {
  const char *format, *name;
  px_arrow_type type;
} known[] = {
    {"n", "null", {.kind = PX_ARROW_NULL}},
    {"b", "bool", {.kind = PX_ARROW_BOOL}},
    {"c", "int8", {PX_ARROW_SIGNED, .bytes = 1}},
    {"s", "int16", {PX_ARROW_SIGNED, .bytes = 2}},
    {"i", "int32", {PX_ARROW_SIGNED, .bytes = 4}},
    {"l", "int64", {PX_ARROW_SIGNED, .bytes = 8}},
    {"C", "uint8", {PX_ARROW_UNSIGNED, .bytes = 1}},
    {"S", "uint16", {PX_ARROW_UNSIGNED, .bytes = 2}},
    {"I", "uint32", {PX_ARROW_UNSIGNED, .bytes = 4}},
    {"L", "uint64", {PX_ARROW_UNSIGNED, .bytes = 8}},
    {"e", "float16", {PX_ARROW_FLOAT, .bytes = 2}},
    {"f", "float", {PX_ARROW_FLOAT, .bytes = 4}},
    {"g", "double", {PX_ARROW_FLOAT, .bytes = 8}},
    {"d:", "decimal", {PX_ARROW_DECIMAL, .bytes = 16}},
    {"u", "string", {PX_ARROW_TEXT, .bytes = 4}},
    {"U", "string", {PX_ARROW_TEXT, .bytes = 8}},
    {"z", "binary", {PX_ARROW_TEXT, .bytes = 4}},
    {"Z", "binary", {PX_ARROW_TEXT, .bytes = 8}},
    {"vu", "string", {.kind = PX_ARROW_TEXT_VIEW}},
    {"vz", "binary", {.kind = PX_ARROW_TEXT_VIEW}},
    {"w:", "binary", {.kind = PX_ARROW_FIXED_TEXT}},
    {"tdD", "date", {PX_ARROW_DATE, .bytes = 4}},
    {"tdm", "date", {PX_ARROW_DATE, .bytes = 8}},
    {"tts", "time", {PX_ARROW_CLOCK, .bytes = 4}},
    {"ttm", "time", {PX_ARROW_CLOCK, .bytes = 4}},
    {"tt", "time", {PX_ARROW_CLOCK, .bytes = 8}},
    {"ts", "timestamp", {PX_ARROW_TIMESTAMP, .bytes = 8}},
    {"tD", "duration", {PX_ARROW_DURATION, .bytes = 8}},
    {"+l", "list", {PX_ARROW_LIST, .bytes = 4}},
    {"+L", "list", {PX_ARROW_LIST, .bytes = 8}},
    {"+w:", "list", {.kind = PX_ARROW_FIXED_LIST}},
    {"ti", "interval", {0}},
    {"+v", "list_view", {0}},
    {"+s", "struct", {0}},
    {"+m", "map", {0}},
    {"+u", "union", {0}},
    {"+r", "run_end_encoded", {0}},
    {"", "unknown", {0}},
};

static size_t find_known(const char *format) {
  size_t i = 0;
  while (i + 1 < PX_COUNT(known) &&
         (*format != *known[i].format ||
          strncmp(format, known[i].format, strlen(known[i].format)) != 0))
    i++;
  return i;
}

/* d:PRECISION,SCALE and perhaps ,BITS */
static px_arrow_type decimal_type(const char *format, px_arrow_type type) {
  char *rest = strchr(format, ',');
  if (rest) type.scale = strtol(rest + 1, &rest, 10);
  if (rest && *rest == ',') type.bytes = (uint32_t)strtoul(rest + 1, NULL, 10) / 8;
  const bool fits = type.bytes % 4 == 0 && type.bytes && type.bytes <= 32 && labs(type.scale) <= 80;
  return fits ? type : (px_arrow_type){0};
}

static px_arrow_type type_of(const px_arrow_schema *node) {
  const char *format = node->format;
  px_arrow_type type = known[find_known(format)].type;
  if (node->dictionary) {
    px_arrow_type values = type_of(node->dictionary);
    if (values.index_bytes || px_arrow_is_list(values)) return (px_arrow_type){0};
    values.index_bytes = type.bytes;
    values.signed_indices = type.kind == PX_ARROW_SIGNED;
    return values;
  }
  if (type.kind == PX_ARROW_DECIMAL) return decimal_type(format, type);
  if (type.kind == PX_ARROW_FIXED_TEXT || type.kind == PX_ARROW_FIXED_LIST)
    type.bytes = (uint32_t)strtoul(strchr(format, ':') + 1, NULL, 10);
  if (*format == 't' && type.kind != PX_ARROW_UNREAD)
    type.scale = format[2] == 's'   ? 1
                 : format[2] == 'm' ? 1000
                 : format[2] == 'u' ? 1000000
                 : format[2] == 'n' ? 1000000000
                                    : 0;
  return type;
}

static void name_type(const px_arrow_schema *node, unsigned depth, px_error *text) {
  if (node->dictionary) node = node->dictionary;
  const char *name = known[find_known(node->format)].name;
  px_error_append(text, "%s", name);
  if (strcmp(name, "list") != 0 || node->n_children != 1 || depth == 4) return;
  px_error_append(text, "<");
  name_type(node->children[0], depth + 1, text);
  px_error_append(text, ">");
}

static px_status add_leaf(px_arrow_leaves *leaves, const px_arrow_schema *node,
                          const px_arrow_leaf *place, px_error *err) {
  if (leaves->count == PX_MAX_COLUMNS)
    return PX_FAIL(err, PX_INVALID, "it has more than %d columns", PX_MAX_COLUMNS);
  PX_RESERVE(leaves->items, leaves->capacity, leaves->count + 1, err);
  px_arrow_leaf *leaf = memcpy(&leaves->items[leaves->count++], place, sizeof *place);
  leaf->type = type_of(node);
  const bool is_list = px_arrow_is_list(leaf->type);
  if (is_list && node->n_children == 1) leaf->item = type_of(node->children[0]);
  if (is_list && (!leaf->item.kind || px_arrow_is_list(leaf->item)))
    leaf->type.kind = PX_ARROW_UNREAD;
  if (leaf->type.kind != PX_ARROW_UNREAD) return PX_OK;
  px_error name = {PX_OK, ""};
  name_type(node, 0, &name);
  px_text_copy(leaf->type_name, sizeof leaf->type_name, px_span_of(name.text));
  return PX_OK;
}

static px_status add_members(px_arrow_leaves *leaves, const px_arrow_schema *node,
                             px_arrow_leaf leaf, px_error *err) {
  size_t used = strlen(leaf.name);
  if (leaf.depth++) leaf.name[used++] = '.';
  PX_RESERVE(leaves->items, leaves->capacity,
             PX_MIN(leaves->count + (size_t)node->n_children, PX_MAX_COLUMNS), err);
  for (int64_t i = 0; i < node->n_children; i++) {
    const px_arrow_schema *child = node->children[i];
    leaf.path[leaf.depth - 1] = (uint32_t)i;
    if (used == sizeof leaf.name || !px_text_copy(leaf.name + used, sizeof leaf.name - used,
                                                  px_span_of(child->name ? child->name : "")))
      return PX_FAIL(err, PX_INVALID, "the name of column %zu is longer than %zu bytes",
                     leaves->count + 1, sizeof leaf.name - 1);
    const bool opens = strcmp(child->format, "+s") == 0 && leaf.depth < PX_MAX_STRUCT_DEPTH;
    PX_TRY(opens ? add_members(leaves, child, leaf, err) : add_leaf(leaves, child, &leaf, err));
  }
  return PX_OK;
}

px_status px_arrow_leaves_list(px_arrow_leaves *leaves, const px_arrow_schema *table,
                               px_error *err) {
  leaves->count = 0;
  if (strcmp(table->format, "+s") != 0)
    return PX_FAIL(err, PX_INVALID, "it is one column, and no table");
  return add_members(leaves, table, (px_arrow_leaf){0}, err);
}
