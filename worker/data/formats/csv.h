/* The syntax of text tables: where rows end, their fields, and what a field says.
 *
 * A quote is special only at the start of a field. It then protects separators and newlines, and
 * two quotes stand for one. A `separator` of 0 means lines with no fields and no quoting (LIBSVM).
 */
#pragma once

#include "worker/data/formats/normalise.h"
#include "worker/data/reader/reader.h"

/* The newline that ends the row at `at`, or NULL if there is none before `end`. */
const char *px_row_end(const char *at, const char *end, char separator);

/* A row that holds no data: only blanks and separators, or a LIBSVM comment. */
bool px_row_is_blank(px_span row, char separator);

/* Start it zeroed. */
typedef struct {
  px_dialect dialect; /* of the rows that it is given */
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

/* Fields that a short row lacks are empty. */
static inline px_span px_field_text(const px_fields *fields, uint32_t field) {
  return field < fields->count ? fields->items[field] : (px_span){"", 0};
}
