/* Missing values, lists, and the one spelling of an id or a label. */
#include "worker/data/reader/cell_text.h"

#include "actors/base/memory.h"

#include <math.h>
#include <string.h>

bool px_field_is_missing(px_span field) {
  if (field.size <= 1) return !field.size || field.at[0] == '?';
  return field.size <= 4 && (field.at[0] | 0x20) == 'n' &&
         (px_span_is_caseless(field, "na") || px_span_is_caseless(field, "n/a") ||
          px_span_is_caseless(field, "nan") || px_span_is_caseless(field, "null"));
}

/* As MySQL, Excel and pandas write it. No category is spelt so. */
static bool is_null_mark(px_span field) {
  return field.size &&
         (*field.at == '\\' || *field.at == '#' || *field.at == '<' || *field.at == 'N') &&
         (px_span_is(field, "\\N") || px_span_is(field, "#N/A") || px_span_is(field, "<NA>") ||
          px_span_is(field, "NaT"));
}

bool px_number_is_missing(bool typed, px_span field) {
  static const char words[][12] = {
      ".",        "-",    "--",       "\xe2\x80\x93", "\xe2\x80\x94", "\xe2\x88\x9e", "inf",
      "infinity", "nan",  "1.#inf",   "1.#ind",       "1.#qnan",      "nan(ind)",     "np.nan",
      "none",     "nil",  "missing",  "undefined",    "(null)",       "[null]",       "<null>",
      "<nil>",    "n.a.", "na_real_", "na_integer_",  "#na",          "#nv",          "#name?"};
  if (px_field_is_missing(field)) return true;
  if (!typed) return false;
  if (is_null_mark(field) || (*field.at == '#' && field.at[field.size - 1] == '!')) return true;
  if (*field.at == '-' || *field.at == '+') field.at++, field.size--;
  if (field.size && *field.at >= '0' && *field.at <= '9' && (field.size < 3 || field.at[2] != '#'))
    return false; /* as for most fields */
  for (size_t i = 0; i < PX_COUNT(words); i++)
    if (!field.size || (px_lower(*field.at) == *words[i] && px_span_is_caseless(field, words[i])))
      return true;
  return false;
}

bool px_field_is_among(px_span field, const char *words) {
  const px_span plain = px_field_canonical(field);
  for (px_span word; px_list_next(&words, &word);)
    if (px_spans_match_caseless(plain, px_field_canonical(word))) return true;
  return false;
}

px_span px_field_canonical(px_span field) {
  if (px_field_is_missing(field)) return (px_span){field.at, 0};
  size_t size = field.size;
  while (size && field.at[size - 1] == '0') size--;
  if (size < 2 || size == field.size || field.at[--size] != '.') return field;
  for (size_t i = field.at[0] == '-' && size > 1; i < size; i++)
    if (field.at[i] < '0' || field.at[i] > '9') return field;
  return (px_span){field.at, size};
}

px_span px_id_text_slow(bool typed, px_span field) {
  if (!typed || field.size < 2 || (*field.at >= '0' && *field.at <= '9'))
    return px_field_canonical(field);
  if (is_null_mark(field)) return (px_span){field.at, 0};
  if (px_span_is(field, "True") || px_span_is(field, "TRUE")) return px_span_of("true");
  if (px_span_is(field, "False") || px_span_is(field, "FALSE")) return px_span_of("false");
  return px_field_canonical(field);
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

/* The decimal mark is the host program's, and may be several bytes. */
static px_span print_digits(double value, int n_digits, char text[PX_NUMBER_TEXT_BYTES]) {
  if (n_digits == 17 && fabs(value) >= 1e16) /* as Python does */
    snprintf(text, PX_NUMBER_TEXT_BYTES, "%.16e", value);
  else
    snprintf(text, PX_NUMBER_TEXT_BYTES, "%.*g", n_digits, value);
  char *mark = text + strspn(text, "-0123456789");
  const char *fraction = mark + strcspn(mark, "0123456789");
  if (*fraction && *mark != 'e') {
    *mark = '.';
    memmove(mark + 1, fraction, strlen(fraction) + 1);
  }
  return px_span_of(text);
}

px_span px_number_text(double value, char text[PX_NUMBER_TEXT_BYTES]) {
  for (int n_digits = 15;; n_digits++) {
    const px_span printed = print_digits(value, n_digits, text);
    double back = 0;
    if (n_digits == 17 || (px_parse_double(printed, &back) && back == value)) return printed;
  }
}

/* Powers of ten up to 1e22 are exact, so one division gives what parsing the digits would. */
double px_float_as_written(float value) {
  static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                  1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
  const double size = fabsf(value);
  if (size >= 1e-13 && size < 1e6) {
    size_t first = 0;
    while (size * powers[first] < 1e5) first++;
    for (size_t i = first; i < first + 4; i++) {
      const double rounded = rint(value * powers[i]) / powers[i];
      if ((float)rounded == value) return rounded;
    }
  }
  double back = 0;
  char text[PX_NUMBER_TEXT_BYTES];
  for (int n_digits = 6; n_digits <= 9; n_digits++)
    if (px_parse_double(print_digits(value, n_digits, text), &back) && (float)back == value)
      return back;
  return value;
}

static bool has_brackets(px_span field) {
  if (field.size < 2) return false;
  const char first = field.at[0], last = field.at[field.size - 1];
  return (first == '[' && last == ']') || (first == '{' && last == '}') ||
         (first == '(' && last == ')');
}

px_list_items px_list_items_of(bool typed, px_span field, char separator) {
  static const char *const calls[] = {"c(",     "list(",         "set(",
                                      "array(", "WrappedArray(", "ArraySeq("};
  const px_list_items plain = {field, separator, false};
  if (!typed || !field.size) return plain;
  if (px_span_is(field, "None")) return (px_list_items){{field.at, 0}, separator, false};
  if (field.at[field.size - 1] == ')' &&
      px_field_is_among(field, "character(0),integer(0),numeric(0)"))
    return (px_list_items){{field.at, 0}, separator, true};
  for (size_t i = 0; field.at[field.size - 1] == ')' && i < PX_COUNT(calls); i++) {
    const size_t size = strlen(calls[i]);
    if (field.size <= size || memcmp(field.at, calls[i], size) != 0) continue;
    field = (px_span){field.at + size, field.size - size - 1};
    const char *close = memrchr(field.at, ']', field.size); /* NumPy may add a dtype */
    if (*field.at != '[' || !close) return (px_list_items){field, separator, true};
    field.size = (size_t)(close + 1 - field.at);
  }
  return has_brackets(field) ? (px_list_items){{field.at + 1, field.size - 2}, separator, true}
                             : plain;
}

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

static const char *skip_blanks(const char *at, const char *end) {
  while (at < end && is_blank(*at)) at++;
  return at;
}

/* NumPy parts items by blanks alone, and Spark leaves the blanks of [New York, Bonn] unquoted. So a
 * blank ends a number, and not a word. Returns where the next item may start. */
static const char *take_bracketed(const char *at, const char *end, char separator, px_span *item) {
  const char *stop = at;
  if (*at == '"' || *at == '\'') {
    for (stop++; stop < end && *stop != *at; stop++) stop += *stop == '\\' && stop + 1 < end;
    if (stop < end) return *item = (px_span){at + 1, (size_t)(stop - at - 1)}, stop + 1;
  }
  double number = 0;
  for (stop = at; stop < end && *stop != ',' && *stop != separator && !is_blank(*stop);) stop++;
  const px_span word = {at, (size_t)(stop - at)};
  const bool is_number = px_parse_double(word, &number);
  if (is_number && stop[-1] == '.') /* NumPy's 7. is 7 */
    return *item = (px_span){at, word.size - 1}, stop;
  if (!is_number && !px_number_is_missing(true, word))
    while (stop < end && *stop != ',' && *stop != separator) stop++;
  *item = px_span_trim((px_span){at, (size_t)(stop - at)});
  return stop;
}

/* In a Python list, NumPy 2 writes its scalars as np.int64(7) and np.str_('a'). */
static const char *take_unwrapped(const char *at, const char *end, char separator, px_span *item) {
  enum { LONGEST_TYPE = 12 };
  const size_t size = (size_t)(end - at);
  const char *open = size > 3 && memcmp(at, "np.", 3) == 0
                         ? memchr(at, '(', PX_MIN(size - 1, LONGEST_TYPE))
                         : NULL,
             *close = open ? take_bracketed(open + 1, end, ')', item) : end;
  return close < end && *close == ')' && !memchr(at, ',', (size_t)(open - at))
             ? close + 1
             : take_bracketed(at, end, separator, item);
}

bool px_list_items_next(px_list_items *items, px_span *item) {
  const char *at = items->rest.at, *end = at + items->rest.size, *next = NULL;
  if (items->bracketed || items->separator == ' ') at = skip_blanks(at, end);
  if (at == end) return false;
  if (items->bracketed) {
    next = skip_blanks(take_unwrapped(at, end, items->separator, item), end);
    next += next < end && (*next == ',' || *next == items->separator);
  } else {
    const char *stop = memchr(at, items->separator, (size_t)(end - at));
    *item = px_span_trim((px_span){at, (size_t)((stop ? stop : end) - at)});
    next = stop ? stop + 1 : end;
  }
  items->rest = (px_span){next, (size_t)(end - next)};
  return true;
}
