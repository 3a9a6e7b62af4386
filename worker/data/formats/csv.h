/* The syntax of text tables: where rows end, and their fields.
 *
 * A quote is special only at the start of a field. It then protects separators and newlines, and
 * two quotes stand for one. */
#pragma once

#include "worker/data/formats/normalise.h"
#include "worker/data/reader/reader.h"

/* Zeroed, it means lines with no fields and no quoting (LIBSVM). */
typedef struct {
  char separator;
  bool doubled;   /* it is written twice, as in :: */
  bool blanks;    /* it is any run of spaces and tabs */
  bool unquoted;  /* a quote is never special */
  bool backslash; /* protects the next character */
  bool strict;    /* quotes that look misread are errors; not with --quote, or in older models */
} px_syntax;

/* Sets the separator from its name, which is one character, "::" or "space". */
void px_syntax_separate(px_syntax *syntax, const char *name);

/* The newline that ends the row at `at`, or NULL if there is none before `end`. */
const char *px_row_end(const char *at, const char *end, px_syntax syntax);

/* A row that holds no data: only blanks and separators, or a LIBSVM comment. */
bool px_row_is_blank(px_span row, char separator);

/* Start it zeroed. */
typedef struct {
  px_dialect dialect; /* of the rows that it is given */
  px_normaliser normaliser;
  px_span *items; /* unquoted, trimmed and respelled */
  size_t count, capacity;
  bool had_quotes;
  char *unquoted;
  size_t unquoted_capacity;
} px_fields;

/* On failure, `count` is the number of good fields before the bad one. */
PX_MUST_CHECK px_status px_fields_split(px_fields *fields, px_span row, px_syntax syntax,
                                        px_error *err);
void px_fields_free(px_fields *fields);

/* Fields that a short row lacks are empty. */
static inline px_span px_field_text(const px_fields *fields, uint32_t field) {
  return field < fields->count ? fields->items[field] : (px_span){"", 0};
}
