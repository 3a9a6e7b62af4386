/* Rows without quotes, which are most, are split 64 bytes at a time. */
#include "worker/data/formats/csv.h"

#include "actors/base/memory.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

void px_syntax_separate(px_syntax *syntax, const char *name) {
  syntax->blanks = strcmp(name, "space") == 0;
  syntax->doubled = strcmp(name, "::") == 0;
  syntax->separator = (char)(syntax->blanks ? ' ' : *name);
}

/* The quote that closes a field opened just before `at`, or NULL. */
static const char *closing_quote(const char *at, const char *end, px_syntax syntax) {
  for (; at < end; at++) {
    const bool is_pair =
        at + 1 < end && (*at == '"' ? at[1] == '"' : *at == '\\' && syntax.backslash);
    if (*at == '"' && !is_pair) return at;
    at += is_pair;
  }
  return NULL;
}

static const char *skip_spaces(const char *at, const char *end, px_syntax syntax) {
  if (syntax.blanks)
    while (at < end && (*at == ' ' || *at == '\t')) at++;
  while (at < end && *at == ' ' && syntax.separator != ' ') at++;
  return at;
}

static bool opens_quote(const char *at, const char *end, px_syntax syntax) {
  return at < end && *at == '"' && !syntax.unquoted;
}

/* The next separator, or the next `other`, or `end`. */
static const char *find_stop(const char *at, const char *end, px_syntax syntax, int other) {
  for (; at < end && (unsigned char)*at != other; at++) {
    if (*at == syntax.separator ? !syntax.doubled || (at + 1 < end && at[1] == *at)
                                : *at == '\t' && syntax.blanks)
      break;
    at += *at == '\\' && syntax.backslash && at + 1 < end;
  }
  return at;
}

static bool has_protection(px_span text, px_syntax syntax) {
  return (!syntax.unquoted && memchr(text.at, '"', text.size)) ||
         (syntax.backslash && memchr(text.at, '\\', text.size));
}

const char *px_row_end(const char *at, const char *end, px_syntax syntax) {
  const char *newline = memchr(at, '\n', (size_t)(end - at));
  if (!newline || !syntax.separator ||
      !has_protection((px_span){at, (size_t)(newline - at)}, syntax))
    return newline;
  for (;; at += 1 + syntax.doubled) { /* a field a turn */
    at = skip_spaces(at, end, syntax);
    if (opens_quote(at, end, syntax) && !(at = closing_quote(at + 1, end, syntax))) return NULL;
    at = find_stop(at, end, syntax, '\n');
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

/* \N stays, as the mark of a missing value. */
static px_span unquote(px_span text, bool quoted, px_syntax syntax, char **spare) {
  char *start = *spare;
  if (px_span_is(text, "\\N")) return text;
  for (size_t i = 0; i < text.size; i++) {
    char c = text.at[i];
    if (c == '\\' && syntax.backslash && i + 1 < text.size) {
      c = text.at[++i];
      c = (char)(c == 'n' ? '\n' : c == 't' ? '\t' : c == 'r' ? '\r' : c);
    } else {
      i += quoted && c == '"';
    }
    *(*spare)++ = c;
  }
  return (px_span){start, (size_t)(*spare - start)};
}

static px_status refuse_quote(px_span row, px_syntax syntax, const char *fault, px_error *err) {
  return PX_FAIL(err, PX_INVALID, "%s\n  %s", fault,
                 !syntax.backslash && memmem(row.at, row.size, "\\\"", 2)
                     ? "If \\\" stands for a quote, give --escape backslash."
                     : "If quotes are plain text here, give --quote none.");
}

static px_status split_slowly(px_fields *fields, px_span row, px_syntax syntax, px_error *err) {
  PX_RESERVE(fields->unquoted, fields->unquoted_capacity, row.size, err);
  fields->count = 0;
  char *spare = fields->unquoted;
  while (syntax.blanks && row.size && (row.at[row.size - 1] == ' ' || row.at[row.size - 1] == '\t'))
    row.size--;
  const char *end = row.at + row.size;
  for (const char *at = row.at;;) {
    if (fields->count > PX_MAX_COLUMNS) return too_many_fields(err);
    at = skip_spaces(at, end, syntax);
    const bool quoted = opens_quote(at, end, syntax);
    const char *close = quoted ? closing_quote(at + 1, end, syntax) : at;
    if (quoted && !close) return refuse_quote(row, syntax, "a quote opens and never closes", err);
    const char *stop = find_stop(close, end, syntax, -1);
    px_span field = {at, (size_t)(stop - at)};
    fields->had_quotes |= quoted;
    if (quoted && !px_span_trim((px_span){close + 1, (size_t)(stop - close - 1)}).size)
      field = unquote((px_span){at + 1, (size_t)(close - at - 1)}, true, syntax, &spare);
    else if (quoted && syntax.strict && !syntax.backslash && close[-1] == '\\')
      return refuse_quote(row, syntax, "a quoted field goes on behind its last quote", err);
    else if (quoted && memchr(at, '\n', (size_t)(close - at))) /* "Big" sale is plain text */
      return refuse_quote(row, syntax, "a quote opens here and runs into a later row", err);
    else if (syntax.backslash)
      field = unquote(field, false, syntax, &spare);
    PX_RESERVE(fields->items, fields->capacity, fields->count + 1, err);
    fields->items[fields->count++] = px_span_trim(field);
    if (stop == end) return PX_OK;
    at = stop + 1 + syntax.doubled;
  }
}

px_status px_fields_split(px_fields *fields, px_span row, px_syntax syntax, px_error *err) {
  fields->count = 0;
  fields->had_quotes = false;
  if (row.size && row.at[row.size - 1] == '\r') row.size--;
  const bool is_simple = !syntax.doubled && !syntax.blanks && !syntax.backslash;
  bool has_odd = true;
  if (is_simple) PX_TRY(split_plain(fields, row, syntax.separator, &has_odd, err));
  if (!has_odd && px_dialect_is_plain(&fields->dialect) && !fields->dialect.missing) return PX_OK;
  if (!is_simple || has_protection(row, syntax))
    PX_TRY(split_slowly(fields, row, syntax, err));
  else
    for (size_t i = 0; i < fields->count; i++) fields->items[i] = px_span_trim(fields->items[i]);
  if (fields->count > PX_MAX_COLUMNS) return too_many_fields(err);
  for (size_t i = 0; fields->dialect.missing && i < fields->count; i++)
    if (px_field_is_among(fields->items[i], fields->dialect.missing)) fields->items[i].size = 0;
  return px_normalise_fields(&fields->normaliser, fields->dialect, row, fields->items,
                             &fields->count, err);
}

void px_fields_free(px_fields *fields) {
  free(fields->items);
  free(fields->unquoted);
  px_normaliser_free(&fields->normaliser);
  *fields = (px_fields){0};
}
