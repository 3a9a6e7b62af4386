/* Guesses from a file's first rows. Each guess is printed, and a flag can overrule it. */
#include "worker/data/formats/sniff.h"

#include "actors/base/memory.h"

#include <string.h>

enum { FIRST_READ_BYTES = 1 << 17, ENOUGH_LINES = 20, JUDGED_COLUMNS = 256 };

px_status px_sniffer_read(px_sniffer *head, const px_source *source, px_error *err) {
  size_t n_lines = 0;
  for (size_t wanted = FIRST_READ_BYTES;
       !head->whole && n_lines < ENOUGH_LINES && head->size < PX_MAX_ROW_BYTES; wanted *= 4) {
    free(head->bytes);
    head->size = PX_MIN(wanted, source->size);
    head->whole = head->size == source->size;
    PX_ALLOC(head->bytes, head->size + PX_TEXT_PADDING, err);
    PX_TRY(px_source_read(source, 0, head->bytes, head->size, err));
    n_lines = 0;
    for (size_t i = 0; i < head->size; i++) n_lines += head->bytes[i] == '\n';
  }
  head->start = strncmp(head->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  return PX_OK;
}

void px_sniffer_free(px_sniffer *head) {
  free(head->bytes);
  px_fields_free(&head->first);
  px_fields_free(&head->other);
}

void px_sniffer_cut(px_sniffer *head, char separator) {
  const char *end = head->bytes + head->size;
  head->n_rows = head->n_titles = 0;
  for (const char *at = head->bytes + head->start; at < end && head->n_rows < PX_SNIFFED_ROWS;) {
    const char *stop = px_row_end(at, end, separator);
    if (!stop && !head->whole && head->n_rows) break;
    const px_span row = {at, (size_t)((stop ? stop : end) - at)};
    if (!px_row_is_blank(row, separator)) head->rows[head->n_rows++] = row;
    at += row.size + 1;
  }
}

/* A row that does not split keeps the fields before its fault; reading it later reports that. */
size_t px_sniffer_split(px_sniffer *head, px_span row, char separator) {
  px_error ignored;
  return px_fields_split(&head->other, row, separator, &ignored) == PX_OK ? head->other.count
                                                                          : head->other.count + 1;
}

static size_t split(px_sniffer *head, size_t row, char separator) {
  return px_sniffer_split(head, head->rows[row], separator);
}

px_span px_sniffer_field(px_sniffer *head, size_t row, size_t column, char separator) {
  split(head, row, separator);
  return column < head->other.count ? head->other.items[column] : (px_span){"", 0};
}

static size_t count_equal(const size_t *widths, size_t count, size_t width) {
  size_t n_equal = 0;
  for (size_t i = 0; i < count; i++) n_equal += widths[i] == width;
  return n_equal;
}

char px_sniffer_find_separator(px_sniffer *head) {
  char best = 0;
  double best_score = 0;
  for (const char *candidate = PX_SEPARATORS; *candidate; candidate++) {
    px_sniffer_cut(head, *candidate);
    size_t widths[PX_SNIFFED_ROWS], n_split = 0, n_even = 0;
    for (size_t i = 0; i < head->n_rows; i++)
      n_split += (widths[i] = split(head, i, *candidate)) > 1;
    for (size_t i = 0; i < head->n_rows; i++)
      if (widths[i] > 1) n_even = PX_MAX(n_even, count_equal(widths, head->n_rows, widths[i]));
    const double score = n_split ? (double)(2 * n_split + n_even) / (double)head->n_rows : 0;
    if (score > best_score) best = *candidate, best_score = score;
  }
  return best;
}

uint32_t px_sniffer_width(px_sniffer *head, char separator) {
  size_t widths[PX_SNIFFED_ROWS], widest = 0, widest_usual = 0;
  for (size_t i = 0; i < head->n_rows; i++) widths[i] = split(head, i, separator);
  for (size_t i = 0; i < head->n_rows; i++) {
    widest = PX_MAX(widest, widths[i]);
    if (count_equal(widths, head->n_rows, widths[i]) >= 2 + head->n_rows / 50)
      widest_usual = PX_MAX(widest_usual, widths[i]);
  }
  return (uint32_t)(widest_usual ? widest_usual : widest);
}

/* A comment, or words alone on a line. A lone number is a data row that was cut short. */
static bool is_title(px_sniffer *head, size_t row, char separator, uint32_t width) {
  const size_t count = split(head, row, separator);
  if (head->rows[row].at[0] == '#' && count != width) return true;
  if (count > head->other.count || width < 2 || (width == 2 && count == 2) ||
      px_is_number(head->other.items[0]))
    return false;
  for (size_t i = 1; i < count; i++)
    if (head->other.items[i].size) return false;
  return true;
}

void px_sniffer_drop_titles(px_sniffer *head, char separator) {
  const uint32_t width = px_sniffer_width(head, separator);
  uint32_t count = 0;
  while (count + 1 < head->n_rows && count < PX_MAX_TITLES &&
         is_title(head, count, separator, width))
    count++;
  memcpy(head->titles, head->rows, count * sizeof head->rows[0]);
  head->n_titles = count;
  head->n_rows -= count;
  memmove(head->rows, head->rows + count, head->n_rows * sizeof head->rows[0]);
}

bool px_sniffer_has_header(px_sniffer *head, char separator) {
  px_error ignored;
  if (!head->n_rows || px_fields_split(&head->first, head->rows[0], separator, &ignored) != PX_OK)
    return false;
  const size_t n_columns = PX_MIN(head->first.count, JUDGED_COLUMNS);
  struct {
    size_t n_numbers, n_words;
  } below[JUDGED_COLUMNS] = {{0}};
  bool recurs = false;
  for (size_t i = 0; head->n_rows == 1 && i < n_columns; i++)
    if (px_is_number(head->first.items[i])) return false;
  for (size_t row = 1; row < head->n_rows; row++) {
    split(head, row, separator);
    for (size_t i = 0; i < PX_MIN(n_columns, head->other.count); i++) {
      const px_span field = head->other.items[i], top = head->first.items[i];
      if (px_field_is_missing(field)) continue;
      ++*(px_is_number(field) ? &below[i].n_numbers : &below[i].n_words);
      recurs |= field.size == top.size && memcmp(field.at, top.at, top.size) == 0;
    }
  }
  /* Words above numbers are names. Without numbers, names are what never comes again. */
  size_t n_named = 0, n_unnamed = 0;
  for (size_t i = 0; i < n_columns; i++)
    if (below[i].n_numbers > 9 * below[i].n_words && !px_field_is_missing(head->first.items[i]))
      ++*(px_is_number(head->first.items[i]) ? &n_unnamed : &n_named);
  return n_named + n_unnamed ? n_named > n_unnamed : !recurs;
}
