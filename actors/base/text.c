/* Spans, lists, numbers and suggestions. */
#include "actors/base/text.h"

#include "actors/base/memory.h"

#include <locale.h>
#include <math.h>
#include <string.h>

px_span px_span_of(const char *text) { return (px_span){text, strlen(text)}; }

bool px_span_is(px_span span, const char *text) {
  return strlen(text) == span.size && memcmp(span.at, text, span.size) == 0;
}

bool px_spans_match_caseless(px_span a, px_span b) {
  if (a.size != b.size) return false;
  for (size_t i = 0; i < a.size; i++)
    if (px_lower(a.at[i]) != px_lower(b.at[i])) return false;
  return true;
}

bool px_span_is_caseless(px_span span, const char *text) {
  return strlen(text) == span.size && px_spans_match_caseless(span, (px_span){text, span.size});
}

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

px_span px_span_trim(px_span span) {
  while (span.size && is_blank(span.at[0])) span.at++, span.size--;
  while (span.size && is_blank(span.at[span.size - 1])) span.size--;
  return span;
}

bool px_list_next(const char **list, px_span *item) {
  if (!*list || !**list) return false;
  const size_t size = strcspn(*list, ",");
  *item = px_span_trim((px_span){*list, size});
  *list += size + ((*list)[size] == ',');
  return true;
}

px_assignment px_assignment_of(const char *text) {
  const size_t size = strcspn(text, "=");
  return (px_assignment){{text, size}, text[size] ? text + size + 1 : NULL};
}

bool px_parse_u64(px_span span, uint64_t *out) {
  uint64_t value = 0;
  for (size_t i = 0; i < span.size; i++) {
    const unsigned digit = (unsigned)(span.at[i] - '0');
    if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, digit, &value))
      return false;
  }
  *out = value;
  return span.size > 0;
}

static bool parse_with_libc(px_span span, double *out) {
  char text[128], *end = NULL;
  /* strtod alone would also take hexadecimal, "inf" and "nan". */
  if (!px_text_copy(text, sizeof text, span) || strspn(text, "0123456789+-.eE") != span.size)
    return false;
  const locale_t neutral = newlocale(LC_ALL_MASK, "C", NULL); /* built in, so it costs nothing */
  if (!neutral) return false;
  *out = strtod_l(text, &end, neutral);
  freelocale(neutral);
  return span.size && end == text + span.size && isfinite(*out);
}

bool px_parse_double(px_span span, double *out) {
  /* Up to 15 digits and a power of ten are both exact in a double, so their quotient is what strtod
   * gives, in a tenth of the time. */
  static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  if (span.size == 0 || span.size > 15) return parse_with_libc(span, out);
  const bool negative = span.at[0] == '-';
  int64_t digits = 0;
  size_t n_digits = 0, point = span.size;
  for (size_t i = negative || span.at[0] == '+'; i < span.size; i++) {
    const unsigned digit = (unsigned)(span.at[i] - '0');
    if (digit <= 9)
      digits = digits * 10 + digit, n_digits++;
    else if (span.at[i] == '.' && point == span.size)
      point = i;
    else
      return (span.at[i] | 0x20) == 'e' && parse_with_libc(span, out);
  }
  double value = (double)digits;
  if (point < span.size) value /= powers[span.size - point - 1];
  *out = negative ? -value : value;
  return n_digits > 0;
}

bool px_parse_measure(px_span span, const char *units, const double *factors, double *out) {
  const char *unit = span.size ? strchr(units, px_lower(span.at[span.size - 1])) : NULL;
  if (!unit || !*unit || !px_parse_double((px_span){span.at, span.size - 1}, out) || *out < 0)
    return false;
  *out *= factors[unit - units];
  return true;
}

size_t px_utf8_size(const char *character) {
  const unsigned char *text = (const unsigned char *)character;
  static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  if (*text < 0x80) return 1;
  if (*text < 0xc0 || *text >= 0xf8) return 0;
  const size_t size = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
  uint32_t code = *text & 0x7fU >> size;
  for (size_t i = 1; i < size; i++) {
    if (text[i] >> 6 != 2) return 0;
    code = code << 6 | (text[i] & 0x3fU);
  }
  return code >= lowest[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

bool px_text_copy(char *to, size_t capacity, px_span from) {
  const size_t size = PX_MIN(from.size, capacity - 1);
  if (size) memcpy(to, from.at, size);
  to[size] = '\0';
  return size == from.size;
}

enum { MAX_COMPARED = 64 };

static size_t edit_distance(px_span a, px_span b) {
  size_t row[MAX_COMPARED + 1];
  for (size_t j = 0; j <= b.size; j++) row[j] = j;
  for (size_t i = 0; i < a.size; i++) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size; j++) {
      const size_t swap = diagonal + (px_lower(a.at[i]) != px_lower(b.at[j]));
      const size_t gap = PX_MIN(row[j], row[j + 1]) + 1;
      diagonal = row[j + 1];
      row[j + 1] = PX_MIN(swap, gap);
    }
  }
  return row[b.size];
}

void px_nearest_offer(px_nearest *nearest, const char *name) {
  const px_span offered = px_span_of(name);
  if (offered.size > MAX_COMPARED) return;
  const size_t distance = edit_distance(nearest->typed, offered);
  if (distance > PX_MAX(nearest->typed.size, offered.size) / 2) return;
  if (nearest->best && distance >= nearest->distance) return;
  nearest->best = name;
  nearest->distance = distance;
}
