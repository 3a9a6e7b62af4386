/* Gives the fields of a table one spelling, however the file was saved: UTF-8, and numbers with a
 * decimal point and no groups. */
#pragma once

#include "worker/spec/schema.h"

#include <iconv.h>

/* What a field's column makes of text that looks like a number. */
typedef enum {
  PX_UNUSED_FIELD,
  PX_NUMBER_FIELD,   /* only these show a row's style */
  PX_CATEGORY_FIELD, /* respelled too, so that 4,5 and 4.5 are one category */
  PX_LIST_FIELD      /* never a number */
} px_field_use;

typedef struct {
  uint32_t decimal; /* a px_decimal */
  /* Unless it equals `decimal`, a style in which a row might be meant instead. A row is refused if
   * that would change it, and its own numbers do not rule that out. With `rival_trained` it is the
   * style of the training data; without, the row must hold a number that fits it alone. */
  uint32_t rival;
  bool rival_trained;
  bool keep_bytes;     /* for models of format 1, whose keys are of the bytes as they were */
  const char *missing; /* unless NULL, the words of --missing */
  uint8_t *uses;       /* a px_field_use for each of the first `n_uses` fields */
  size_t n_uses;
} px_dialect;

static inline bool px_dialect_is_plain(const px_dialect *dialect) {
  return dialect->decimal == PX_DECIMAL_PLAIN && dialect->rival == PX_DECIMAL_PLAIN;
}

/* What a column's values show of their style. Start it zeroed. */
typedef struct {
  uint16_t n_numbers, n_words, marks;
} px_decimal_signs;

/* For up to 65,535 values that are not missing. */
void px_decimal_signs_add(px_decimal_signs *signs, px_span value);

/* The style of numbers that have these marks between them: `trained`, unless they do not fit it. */
px_decimal px_decimal_of(unsigned marks, px_decimal trained);

/* Start it zeroed. */
typedef struct {
  bool is_open;
  iconv_t from_utf8, from_windows;
  char *bytes;
  size_t capacity;
} px_normaliser;

/* Rewrites the fields of one row that need it. One that is not UTF-8 is taken for Windows-1252,
 * which includes Latin-1. They stay valid until the next call. If a field is refused, *count
 * becomes the number of those before it. */
PX_MUST_CHECK px_status px_normalise_fields(px_normaliser *normaliser, px_dialect dialect,
                                            px_span row, px_span *fields, size_t *count,
                                            px_error *err);
void px_normaliser_free(px_normaliser *normaliser);

/* Whether this is a number in that style. */
bool px_is_number_in(px_decimal style, px_span text);

/* Whether it is one in any style. */
static inline bool px_is_number(px_span text) {
  return px_is_number_in(PX_DECIMAL_POINT, text) || px_is_number_in(PX_DECIMAL_COMMA, text);
}

/* Writes a number of that style with a point and no groups. `spare` has its size, and may be where
 * it is. */
px_span px_plain_number(px_decimal style, px_span number, char *spare);
