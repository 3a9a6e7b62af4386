/* Names are compared by their hashes, so that matching takes time in step with their number. */
#include "worker/data/formats/header.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"

uint32_t px_header_names(const px_schema *schema) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++) count += schema->columns[i].name[0] != '\0';
  return count;
}

static uint64_t hash_name(px_span name, bool caseless) {
  char lowered[sizeof((px_column *)NULL)->name];
  if (caseless) name = px_bare_name(name);
  if (!caseless || name.size > sizeof lowered) return px_hash_bytes(name.at, name.size, 0);
  for (size_t i = 0; i < name.size; i++) lowered[i] = px_lower(name.at[i]);
  return px_hash_bytes(lowered, name.size, 0);
}

/* A place in a hash table of the fields that have no column yet. Links count fields from 1. */
typedef struct {
  uint32_t first; /* the chain of this bucket */
  uint32_t next;  /* the rest is of the field with this number */
  uint64_t hash;
  bool matched;
} slot;

/* Each column that has no field takes the first free one of its name. Returns how many did. */
static size_t match_names(const px_fields *row, const px_schema *schema, bool caseless, slot *slots,
                          uint32_t *field_of) {
  const uint32_t n_fields = (uint32_t)row->count;
  size_t n_matched = 0;
  for (uint32_t i = 0; i < n_fields; i++) slots[i].first = 0;
  for (uint32_t i = n_fields; i--;) {
    if (slots[i].matched) continue;
    slots[i].hash = hash_name(row->items[i], caseless);
    uint32_t *first = &slots[px_random_below(slots[i].hash, n_fields)].first;
    slots[i].next = *first;
    *first = i + 1;
  }
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (field_of[i] != PX_NO_COLUMN) continue;
    const uint64_t hash = hash_name(px_span_of(schema->columns[i].name), caseless);
    uint32_t *link = &slots[px_random_below(hash, n_fields)].first;
    while (*link && slots[*link - 1].hash != hash) link = &slots[*link - 1].next;
    if (!*link) continue;
    field_of[i] = *link - 1;
    slots[field_of[i]].matched = true;
    *link = slots[field_of[i]].next;
    n_matched++;
  }
  return n_matched;
}

px_status px_header_match(const px_fields *row, const px_schema *schema, uint32_t *field_of,
                          px_error *err) {
  slot *slots = NULL;
  PX_ALLOC(slots, row->count, err);
  for (uint32_t i = 0; i < schema->n_columns; i++) field_of[i] = PX_NO_COLUMN;
  size_t n_left = PX_MIN(row->count, schema->n_columns);
  for (int caseless = 0; caseless < 2 && n_left; caseless++)
    n_left -= match_names(row, schema, caseless, slots, field_of);
  free(slots);
  return PX_OK;
}

static uint32_t count_found(const px_schema *schema, const uint32_t *field_of) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    count += schema->columns[i].name[0] && field_of[i] != PX_NO_COLUMN;
  return count;
}

bool px_header_has_most_names(const px_fields *row, const px_schema *schema,
                              const uint32_t *field_of) {
  const uint32_t n_found = count_found(schema, field_of);
  return n_found && 2 * (size_t)n_found >= PX_MIN(px_header_names(schema), row->count);
}

bool px_text_is(px_texts kind, px_span text) {
  if (kind == PX_NUMBER_TEXTS) return px_is_number(text);
  for (size_t i = 0; kind == PX_TEXTS_WITH_DIGITS && i < text.size; i++)
    if (text.at[i] >= '0' && text.at[i] <= '9') return true;
  return kind == PX_ANY_TEXTS;
}

static bool is_missing(const px_schema *schema, const px_column *column, px_span text) {
  return column->texts == PX_NUMBER_TEXTS ? px_number_is_missing(schema->typed, text)
                                          : !px_id_text(schema->typed, text).size;
}

/* How a row's fields, taken by position, compare with the training data's. */
typedef struct {
  bool has_number, has_gap;
  uint32_t n_like, n_unlike; /* in the columns whose values all had something in common */
  uint32_t n_words_for_numbers;
} likeness;

static likeness compare(const px_fields *row, const px_schema *schema) {
  likeness found = {0};
  const px_column *column = schema->columns;
  const bool unlabelled = px_schema_is_unlabelled(schema, row->count);
  for (size_t i = 0; i < PX_MIN(row->count, schema->n_columns); i++, column++) {
    while (unlabelled && px_column_is_target(schema, column)) column++;
    found.has_number |= px_is_number(row->items[i]);
    if (is_missing(schema, column, row->items[i])) {
      found.has_gap |= column->role != PX_IGNORED;
      continue;
    }
    if (column->texts != PX_ANY_TEXTS)
      ++*(px_text_is(column->texts, row->items[i]) ? &found.n_like : &found.n_unlike);
    found.n_words_for_numbers += column->role == PX_NUMERIC_COLUMN;
  }
  return found;
}

/* One such word, in a row that is otherwise like the data, is a bad row. */
bool px_header_has_words_for_numbers(const px_fields *row, const px_schema *schema) {
  const likeness found = compare(row, schema);
  return row->count == schema->n_columns && !found.has_number &&
         found.n_words_for_numbers > (found.n_like > 0);
}

bool px_header_is_numbered(const px_fields *row) {
  uint64_t number = 0;
  for (size_t i = 0; i < row->count; i++)
    if (!px_parse_u64(row->items[i], &number) || number != i) return false;
  return true;
}

bool px_header_is_suspected(const px_fields *row, const px_schema *schema, const uint32_t *field_of,
                            bool scoring) {
  const likeness found = compare(row, schema);
  if (scoring && row->count > 3 && px_header_is_numbered(row)) return true;
  if (found.has_number || found.has_gap) return false;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].name[0] && field_of[i] != PX_NO_COLUMN &&
        (!found.n_like || !px_text_is(schema->columns[i].texts, row->items[field_of[i]])))
      return true;
  return found.n_unlike && !found.n_like;
}

bool px_could_be_value(const px_schema *schema, const px_column *column, px_span text) {
  const px_head *head = px_head_of_column(schema, column);
  if (is_missing(schema, column, text)) return true;
  if (column->role != PX_LABEL || !head->n_classes || head->others_negative)
    return px_text_is(column->texts, text);
  for (uint32_t i = 0; i < head->n_classes; i++)
    if (px_span_is(px_label_canonical(text), head->classes[i].name)) return true;
  return false;
}

static void add_name(px_header_print *print, px_span name) {
  print->size += name.size;
  if (!name.size) return;
  const uint64_t hash = hash_name(name, true);
  print->hash += hash;
  print->order = px_random(print->order, hash);
}

px_header_print px_header_print_of(const px_table_file *table, const px_fields *first,
                                   const px_schema *schema) {
  px_header_print print = {0};
  bool has_word = false; /* the names 0, 1, 2 could be a row */
  for (uint32_t i = 0; i < (table->has_header ? first->count : schema->n_columns); i++) {
    if (!table->has_header && table->field_of[i] == PX_NO_COLUMN) continue;
    const px_span name = table->has_header ? first->items[i] : px_span_of(schema->columns[i].name);
    add_name(&print, name);
    has_word |= name.size && !px_is_number(name);
  }
  return has_word ? print : (px_header_print){0};
}

bool px_header_recurs(px_header_print header, const px_fields *row, bool *reordered) {
  px_span first = row->items[0];
  if (first.size >= 3 &&
      memcmp(first.at, "\xef\xbb\xbf", 3) == 0) { /* that file's byte order mark */
    first = (px_span){first.at + 3, first.size - 3};
    if (first.size >= 2 && *first.at == '"') first = (px_span){first.at + 1, first.size - 2};
  }
  size_t size = first.size;
  for (size_t i = 1; i < row->count; i++) size += row->items[i].size;
  if (size != header.size) return false;
  px_header_print print = {0};
  for (size_t i = 0; i < row->count; i++) add_name(&print, i ? row->items[i] : first);
  if (print.hash != header.hash) return false;
  *reordered = print.order != header.order;
  return true;
}
