/* The syntax of text tables: where rows end, their fields, and what a field says.
 *
 * A quote is special only at the start of a field. It then protects separators and newlines, and
 * two quotes stand for one. A `separator` of 0 means lines with no fields and no quoting (LIBSVM).
 */
#pragma once

#include "worker/data/formats/normalise.h"

enum {
  PX_MAX_ROW_IDS = 1000000,
  PX_TEXT_PADDING = 64 /* readable bytes that px_fields_split needs behind a row */
};

/* The newline that ends the row at `at`, or NULL if there is none before `end`. */
const char *px_row_end(const char *at, const char *end, char separator);

/* A row that holds no data: only blanks and separators, or a LIBSVM comment. */
bool px_row_is_blank(px_span row, char separator);

/* Start it zeroed. */
typedef struct {
  px_text_style spelling; /* of the rows that it is given */
  px_normaliser normaliser;
  px_span *items; /* unquoted, trimmed and respelled */
  size_t count, capacity;
  char *unquoted;
  size_t unquoted_capacity;
} px_fields;

/* On failure, `count` is the number of good fields before the bad one. */
PX_MUST_CHECK px_status px_fields_split(px_fields *fields, px_span row, char separator,
                                        px_error *err);
void px_fields_free(px_fields *fields);

/* Empty, ?, NA, N/A, NaN or null, in any letter case. */
bool px_field_is_missing(px_span field);

/* Takes the next item off a list, in its canonical spelling. Missing ones are passed over. With an
 * empty separator the whole is one item. */
bool px_items_next(px_span *list, const char *separator, px_span *item);

/* The spelling that is hashed: nothing for a missing value, and 260 for 260.0. */
px_span px_field_canonical_slow(px_span field);

static inline px_span px_field_canonical(px_span field) {
  if (field.size > 4 && field.at[field.size - 1] != '0') return field;
  return px_field_canonical_slow(field);
}

/* A label's one spelling: 1 for +1 and 1.0, true for TRUE. */
px_span px_label_canonical(px_span label);

/* Whether two labels differ at most in letter case and in the punctuation behind them. */
bool px_labels_alike(px_span a, px_span b);
