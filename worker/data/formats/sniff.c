/* Guesses from a file's first rows. Each guess is printed, and a flag can overrule it. */
#include "worker/data/formats/sniff.h"

#include "actors/base/memory.h"

#include <string.h>

enum { FIRST_READ_BYTES = 1 << 17, ENOUGH_LINES = 20, JUDGED_COLUMNS = 256 };

const char *px_known_separator(bool typed, size_t number) {
  static const char *const all[] = {"\x01", "\t", ";", ",", "::", "|", "space", NULL},
                           *const older[] = {"\t", ";", ",", "|", NULL};
  return (typed ? all : older)[number];
}

px_status px_sniffer_read(px_sniffer *sniffer, const px_source *source, px_error *err) {
  size_t n_lines = 0;
  for (size_t wanted = FIRST_READ_BYTES;
       !sniffer->whole && n_lines < ENOUGH_LINES && sniffer->size < PX_MAX_ROW_BYTES; wanted *= 4) {
    free(sniffer->bytes);
    sniffer->size = PX_MIN(wanted, source->size);
    sniffer->whole = sniffer->size == source->size;
    PX_ALLOC(sniffer->bytes, sniffer->size + PX_TEXT_PADDING, err);
    PX_TRY(px_source_read(source, 0, sniffer->bytes, sniffer->size, err));
    n_lines = 0;
    for (size_t i = 0; i < sniffer->size; i++) n_lines += sniffer->bytes[i] == '\n';
  }
  sniffer->start = strncmp(sniffer->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  return PX_OK;
}

void px_sniffer_free(px_sniffer *sniffer) {
  free(sniffer->bytes);
  px_fields_free(&sniffer->first);
  px_fields_free(&sniffer->other);
}

void px_sniffer_cut(px_sniffer *sniffer, const char *separator) {
  const char *end = sniffer->bytes + sniffer->size;
  px_syntax_separate(&sniffer->syntax, separator);
  sniffer->n_rows = sniffer->n_titles = 0;
  sniffer->table_separator = NULL;
  for (const char *at = sniffer->bytes + sniffer->start;
       at < end && sniffer->n_rows < PX_SNIFFED_ROWS;) {
    const char *stop = px_row_end(at, end, sniffer->syntax);
    if (!stop && !sniffer->whole && sniffer->n_rows) break;
    const px_span row = {at, (size_t)((stop ? stop : end) - at)};
    if (!px_row_is_blank(row, sniffer->syntax.separator)) sniffer->rows[sniffer->n_rows++] = row;
    at += row.size + 1;
  }
}

/* A row that does not split keeps the fields before its fault; reading it later reports that. */
size_t px_sniffer_split(px_sniffer *sniffer, px_span row) {
  px_error ignored;
  return px_fields_split(&sniffer->other, row, sniffer->syntax, &ignored) == PX_OK
             ? sniffer->other.count
             : sniffer->other.count + 1;
}

static size_t split(px_sniffer *sniffer, size_t row) {
  return px_sniffer_split(sniffer, sniffer->rows[row]);
}

static size_t count_equal(const size_t *widths, size_t count, size_t width) {
  size_t n_equal = 0;
  for (size_t i = 0; i < count; i++) n_equal += widths[i] == width;
  return n_equal;
}

/* 0 if it splits no row, and 3 if it splits all into the same number of fields. */
static double score_separator(px_sniffer *sniffer, const char *separator) {
  px_sniffer_cut(sniffer, separator);
  size_t widths[PX_SNIFFED_ROWS], n_split = 0, n_even = 0;
  for (size_t i = 0; i < sniffer->n_rows; i++) n_split += (widths[i] = split(sniffer, i)) > 1;
  for (size_t i = 0; i < sniffer->n_rows; i++)
    if (widths[i] > 1) n_even = PX_MAX(n_even, count_equal(widths, sniffer->n_rows, widths[i]));
  return n_split ? (double)(2 * n_split + n_even) / (double)sniffer->n_rows : 0;
}

/* Many fields hold spaces, so those count only where nothing else splits most rows. */
const char *px_sniffer_find_separator(px_sniffer *sniffer, const char *taken) {
  const char *best = ",", *candidate = NULL;
  double best_score = 0;
  for (size_t i = 0; (candidate = px_known_separator(sniffer->typed, i)); i++) {
    const bool is_space = strcmp(candidate, "space") == 0;
    if (is_space ? best_score > 1.5 : !memchr(sniffer->bytes, *candidate, sniffer->size)) continue;
    double score = score_separator(sniffer, candidate);
    if (taken && strcmp(candidate, taken) == 0) score *= 0.9;
    if (score > (is_space ? 2.5 : best_score)) best = candidate, best_score = score;
  }
  return best;
}

static uint32_t find_width(px_sniffer *sniffer) {
  size_t widths[PX_SNIFFED_ROWS], widest = 0, widest_usual = 0;
  for (size_t i = 0; i < sniffer->n_rows; i++) widths[i] = split(sniffer, i);
  for (size_t i = 0; i < sniffer->n_rows; i++) {
    widest = PX_MAX(widest, widths[i]);
    if (widths[i] > widest_usual &&
        count_equal(widths, sniffer->n_rows, widths[i]) >= 2 + sniffer->n_rows / 50)
      widest_usual = widths[i];
  }
  return (uint32_t)(widest_usual ? widest_usual : widest);
}

/* A comment, or words alone on a line. A lone number is a data row that was cut short. */
static bool is_title(px_sniffer *sniffer, size_t row, uint32_t width) {
  const size_t count = split(sniffer, row);
  if (sniffer->rows[row].at[0] == '#' && count != width) return true;
  if (count > sniffer->other.count || width < 2 || (width == 2 && count == 2) ||
      px_is_number(sniffer->other.items[0]))
    return false;
  for (size_t i = 1; i < count; i++)
    if (sniffer->other.items[i].size) return false;
  return true;
}

void px_sniffer_cut_table(px_sniffer *sniffer, const char *separator) {
  px_sniffer_cut(sniffer, separator);
  const uint32_t width = find_width(sniffer);
  px_span *top = sniffer->rows; /* NumPy writes a header as a comment */
  const bool is_commented = sniffer->syntax.blanks && sniffer->n_rows &&
                            strncmp(top->at, "# ", 2) == 0 && split(sniffer, 0) == width + 1;
  if (is_commented) top->at += 2, top->size -= 2;
  uint32_t count = 0;
  while (count + 1 < sniffer->n_rows && count < PX_MAX_TITLES && is_title(sniffer, count, width))
    count++;
  memcpy(sniffer->titles, sniffer->rows, count * sizeof sniffer->rows[0]);
  sniffer->n_titles = count;
  sniffer->n_rows -= count;
  memmove(sniffer->rows, sniffer->rows + count, sniffer->n_rows * sizeof sniffer->rows[0]);
  sniffer->width = count || is_commented ? find_width(sniffer) : width;
  sniffer->table_separator = separator;
}

bool px_sniffer_has_header(px_sniffer *sniffer) {
  px_error ignored;
  if (!sniffer->n_rows ||
      px_fields_split(&sniffer->first, sniffer->rows[0], sniffer->syntax, &ignored) != PX_OK)
    return false;
  const size_t n_columns = PX_MIN(sniffer->first.count, JUDGED_COLUMNS);
  struct {
    size_t n_numbers, n_words;
  } below[JUDGED_COLUMNS] = {{0}};
  bool recurs = false;
  for (size_t i = 0; sniffer->n_rows == 1 && i < n_columns; i++)
    if (px_is_number(sniffer->first.items[i])) return false;
  for (size_t row = 1; row < sniffer->n_rows; row++) {
    split(sniffer, row);
    for (size_t i = 0; i < PX_MIN(n_columns, sniffer->other.count); i++) {
      const px_span field = sniffer->other.items[i], top = sniffer->first.items[i];
      if (px_number_is_missing(sniffer->typed, field)) continue;
      ++*(px_is_number(field) ? &below[i].n_numbers : &below[i].n_words);
      recurs |= field.size == top.size && memcmp(field.at, top.at, top.size) == 0;
    }
  }
  /* Words above numbers are names. Without numbers, names are what never comes again. */
  size_t n_named = 0, n_unnamed = 0;
  for (size_t i = 0; i < n_columns; i++)
    if (below[i].n_numbers > 9 * below[i].n_words &&
        !px_number_is_missing(sniffer->typed, sniffer->first.items[i]))
      ++*(px_is_number(sniffer->first.items[i]) ? &n_unnamed : &n_named);
  return n_named + n_unnamed ? n_named > n_unnamed : !recurs;
}
