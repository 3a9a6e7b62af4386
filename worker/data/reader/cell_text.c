/* Missing values, lists, and the one spelling of an id or a label. */
#include "worker/data/reader/cell_text.h"

#include "actors/base/memory.h"

#include <string.h>

bool px_field_is_missing(px_span field) {
  if (field.size <= 1) return !field.size || field.at[0] == '?';
  return field.size <= 4 && (field.at[0] | 0x20) == 'n' &&
         (px_span_is_caseless(field, "na") || px_span_is_caseless(field, "n/a") ||
          px_span_is_caseless(field, "nan") || px_span_is_caseless(field, "null"));
}

bool px_items_next(px_span *list, const char *separator, px_span *item) {
  while (list->size) {
    const char *stop = *separator ? memchr(list->at, *separator, list->size) : NULL;
    const size_t size = stop ? (size_t)(stop - list->at) : list->size,
                 taken = size + (stop != NULL);
    *item = px_field_canonical(px_span_trim((px_span){list->at, size}));
    *list = (px_span){list->at + taken, list->size - taken};
    if (item->size) return true;
  }
  return false;
}

px_span px_field_canonical_slow(px_span field) {
  if (px_field_is_missing(field)) return (px_span){field.at, 0};
  size_t size = field.size;
  while (size && field.at[size - 1] == '0') size--;
  if (size < 2 || size == field.size || field.at[--size] != '.') return field;
  for (size_t i = field.at[0] == '-' && size > 1; i < size; i++)
    if (field.at[i] < '0' || field.at[i] > '9') return field;
  return (px_span){field.at, size};
}

px_span px_label_canonical(px_span label) {
  static const char *const words[] = {"true", "false", "yes", "no"};
  if (label.size > 1 && label.at[0] == '+') label.at++, label.size--;
  for (size_t i = 0; label.size > 1 && label.size < 6 && i < PX_COUNT(words); i++)
    if (px_span_is_caseless(label, words[i])) return px_span_of(words[i]);
  return px_field_canonical(label);
}

static px_span without_ending(px_span label) {
  while (label.size > 1 && strchr(".,;:!", label.at[label.size - 1])) label.size--;
  return label;
}

bool px_labels_alike(px_span a, px_span b) {
  return px_spans_match_caseless(without_ending(a), without_ending(b));
}
