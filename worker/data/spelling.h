/* Gives the fields of a table one spelling, however the file was saved: UTF-8, and numbers with a
 * decimal point and no groups. */
#pragma once

#include "actors/base/status.h"
#include "actors/base/text.h"

#include <iconv.h>

typedef enum {
  PX_DECIMAL_PLAIN, /* 1234.5, and nothing is rewritten */
  PX_DECIMAL_POINT, /* 1,234.5 and 1 234.5 too */
  PX_DECIMAL_COMMA  /* 1234,5, 1.234,5 and 1 234,5 */
} px_decimal;

extern const char *const px_decimal_names[];

typedef struct {
  uint32_t decimal; /* a px_decimal */
  bool keep_bytes;  /* for models of format 1, whose keys are of the bytes as they were */
  /* Unless NULL, says of the first `n_lists` fields whether they are lists, and so never numbers.
   */
  bool *lists;
  size_t n_lists;
} px_spelling;

/* Start it zeroed. */
typedef struct {
  bool is_open;
  iconv_t from_utf8, from_windows;
  char *bytes;
  size_t capacity;
} px_speller;

/* Rewrites the fields of one row that need it. One that is not UTF-8 is taken for Windows-1252,
 * which includes Latin-1. They stay valid until the next call. */
PX_MUST_CHECK px_status px_respell(px_speller *speller, px_spelling spelling, px_span row,
                                   px_span *fields, size_t count, px_error *err);
void px_speller_free(px_speller *speller);

/* Whether this is a number in that style. */
bool px_is_number_in(px_decimal style, px_span text);
