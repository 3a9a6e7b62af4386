/* Rows without quotes, which are most, are split 64 bytes at a time. */
#include "worker/data/formats/csv.h"

#include "actors/base/memory.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The quote that closes a field opened just before `at`, or NULL. */
static const char *closing_quote(const char *at, const char *end) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && at + 1 < end && at[1] == '"') at += 2;
  return at;
}

static const char *skip_spaces(const char *at, const char *end, char separator) {
  while (at < end && *at == ' ' && separator != ' ') at++;
  return at;
}

const char *px_row_end(const char *at, const char *end, char separator) {
  const char *newline = memchr(at, '\n', (size_t)(end - at));
  if (!newline || !separator || !memchr(at, '"', (size_t)(newline - at))) return newline;
  for (;; at++) { /* a field a turn */
    at = skip_spaces(at, end, separator);
    if (at < end && *at == '"' && !(at = closing_quote(at + 1, end))) return NULL;
    while (at < end && *at != separator && *at != '\n') at++;
    if (at == end) return NULL;
    if (*at == '\n') return at;
  }
}

bool px_row_is_blank(px_span row, char separator) {
  for (size_t i = 0; i < row.size; i++) {
    const char c = row.at[i];
    if (c != ' ' && c != '\t' && c != '\r' && c != separator) return !separator && c == '#';
  }
  return true;
}

enum { BLOCK_BYTES = 64 };

/* A bit for each byte of a block. Odd ones may need more than splitting: blanks, control
 * characters, quotes, and all that is not ASCII. */
typedef struct {
  uint64_t separators, odd;
} marks;

static marks mark_block(const char *at, char separator) {
  marks found = {0};
#ifdef __SSE2__
  for (unsigned i = 0; i < BLOCK_BYTES; i += 16) {
    const __m128i bytes = _mm_loadu_si128((const void *)(at + i));
    found.separators |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(separator)))
                        << i;
    found.odd |= (uint64_t)_mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8('"' + 1))) << i;
  }
#else
  for (unsigned i = 0; i < BLOCK_BYTES; i++) {
    found.separators |= (uint64_t)(at[i] == separator) << i;
    found.odd |= (uint64_t)((signed char)at[i] <= '"') << i;
  }
#endif
  return found;
}

static px_status too_many_fields(px_error *err) {
  return PX_FAIL(err, PX_INVALID, "a row has more than %d fields", PX_MAX_COLUMNS);
}

/* At every separator. It stops early if there are too many. */
static px_status split_plain(px_fields *fields, px_span row, char separator, bool *has_odd,
                             px_error *err) {
  const char *start = row.at;
  size_t count = 0;
  uint64_t odd = 0;
  for (size_t base = 0; base < row.size && count <= PX_MAX_COLUMNS; base += BLOCK_BYTES) {
    PX_RESERVE(fields->items, fields->capacity, count + BLOCK_BYTES, err);
    const char *block = row.at + base;
    const uint64_t inside = UINT64_MAX >> (BLOCK_BYTES - PX_MIN(row.size - base, BLOCK_BYTES));
    const marks found = mark_block(block, separator);
    odd |= found.odd & inside & ~found.separators;
    px_span *items = fields->items;
    for (uint64_t left = found.separators & inside; left; left &= left - 1) {
      const char *stop = block + __builtin_ctzll(left);
      items[count++] = (px_span){start, (size_t)(stop - start)};
      start = stop + 1;
    }
  }
  PX_RESERVE(fields->items, fields->capacity, count + 1, err);
  fields->items[count++] = (px_span){start, (size_t)(row.at + row.size - start)};
  fields->count = count;
  *has_odd = odd || count > PX_MAX_COLUMNS;
  return PX_OK;
}

static px_span unquote(px_span quoted, char **spare) {
  char *start = *spare;
  for (size_t i = 0; i < quoted.size; i += quoted.at[i] == '"' ? 2 : 1) *(*spare)++ = quoted.at[i];
  return (px_span){start, (size_t)(*spare - start)};
}

static px_status split_quoted(px_fields *fields, px_span row, char separator, px_error *err) {
  PX_RESERVE(fields->unquoted, fields->unquoted_capacity, row.size, err);
  fields->count = 0;
  char *spare = fields->unquoted;
  const char *end = row.at + row.size;
  for (const char *at = row.at;;) {
    if (fields->count > PX_MAX_COLUMNS) return too_many_fields(err);
    at = skip_spaces(at, end, separator);
    const bool quoted = at < end && *at == '"';
    const char *close = quoted ? closing_quote(at + 1, end) : at;
    if (!close) return PX_FAIL(err, PX_INVALID, "a quote opens and never closes");
    const char *stop = memchr(close, separator, (size_t)(end - close));
    if (!stop) stop = end;
    px_span field = {at, (size_t)(stop - at)};
    if (quoted && !px_span_trim((px_span){close + 1, (size_t)(stop - close - 1)}).size)
      field = unquote((px_span){at + 1, (size_t)(close - at - 1)}, &spare);
    else if (memchr(field.at, '\n', field.size)) /* on one line, "Big" sale is plain text */
      return PX_FAIL(err, PX_INVALID, "a quote opens here and runs into a later row");
    PX_RESERVE(fields->items, fields->capacity, fields->count + 1, err);
    fields->items[fields->count++] = px_span_trim(field);
    if (stop == end) return PX_OK;
    at = stop + 1;
  }
}

px_status px_fields_split(px_fields *fields, px_span row, char separator, px_error *err) {
  fields->count = 0;
  if (row.size && row.at[row.size - 1] == '\r') row.size--;
  bool has_odd = false;
  PX_TRY(split_plain(fields, row, separator, &has_odd, err));
  if (!has_odd && px_dialect_is_plain(&fields->dialect)) return PX_OK;
  if (memchr(row.at, '"', row.size))
    PX_TRY(split_quoted(fields, row, separator, err));
  else
    for (size_t i = 0; i < fields->count; i++) fields->items[i] = px_span_trim(fields->items[i]);
  if (fields->count > PX_MAX_COLUMNS) return too_many_fields(err);
  return px_normalise_fields(&fields->normaliser, fields->dialect, row, fields->items,
                             &fields->count, err);
}

void px_fields_free(px_fields *fields) {
  free(fields->items);
  free(fields->unquoted);
  px_normaliser_free(&fields->normaliser);
  *fields = (px_fields){0};
}
