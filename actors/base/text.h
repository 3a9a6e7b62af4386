/* Small text helpers shared by options, data readers and reports. What they read does not depend on
 * the locale, which in the library is that of the host program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Text that someone else owns; not terminated. */
typedef struct {
  const char *at;
  size_t size;
} px_span;

/* For "%.*s" in a message: at most 60 bytes of the span. */
#define PX_SPAN_ARGS(span) (int)((span).size < 60 ? (span).size : 60), (span).at

px_span px_span_of(const char *text);
bool px_span_is(px_span span, const char *text);

/* Letter case is that of ASCII. */
static inline char px_lower(char c) { return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c); }
bool px_spans_match_caseless(px_span a, px_span b);
bool px_span_is_caseless(px_span span, const char *text);

/* Without the spaces, tabs and carriage returns at either end. */
px_span px_span_trim(px_span span);

/* Takes the next trimmed item off a comma-separated list and moves *list past it. Returns false at
 * the end; a NULL or empty list has no items. */
bool px_list_next(const char **list, px_span *item);

/* NAME=VALUE, split at its first sign. Without one, all of it is the name and `value` is NULL. */
typedef struct {
  px_span name;
  const char *value;
} px_assignment;

px_assignment px_assignment_of(const char *text);

/* Digits alone, within 64 bits. */
bool px_parse_u64(px_span span, uint64_t *out);

/* A finite decimal number, with an optional sign, fraction and exponent. */
bool px_parse_double(px_span span, double *out);

/* A number that is not negative, and then one of the letters in `units`, in either case. It is
 * multiplied by that letter's factor. */
bool px_parse_measure(px_span span, const char *units, const double *factors, double *out);

/* The bytes of the first character of a terminated text, or 0 if it is not valid UTF-8. */
size_t px_utf8_size(const char *character);

/* Copies as much as fits and terminates it. Returns whether all of it fitted. */
bool px_text_copy(char *to, size_t capacity, px_span from);

/* For "did you mean": finds which of the names that are offered is nearest to `typed`. */
typedef struct {
  px_span typed;
  const char *best; /* NULL while none is near enough to suggest */
  size_t distance;
} px_nearest;

void px_nearest_offer(px_nearest *nearest, const char *name);
