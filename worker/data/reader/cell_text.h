/* What the text of a cell says, whichever reader it came from.
 *
 * `typed` is the schema's. Models from before format 5 lack it, and go on reading text as they did:
 * with fewer words for missing values, and no brackets round a list. */
#pragma once

#include "actors/base/options.h"
#include "actors/base/text.h"

/* Empty, ?, NA, N/A, NaN or null, in any letter case. */
bool px_field_is_missing(px_span field);

/* Missing in a column of numbers: also words such as None, - and inf, which could be categories. */
bool px_number_is_missing(bool typed, px_span field);

/* Whether the field is one of the words in a comma list. */
bool px_field_is_among(px_span field, const char *words);

/* Nothing for a missing value, and 260 for 260.0. */
px_span px_field_canonical(px_span field);

/* The spelling that is hashed: that one, and with `typed` nothing for \N and true for True. */
px_span px_id_text_slow(bool typed, px_span field);

static inline px_span px_id_text(bool typed, px_span field) {
  /* It has no point with only zeros behind. Ids end in any digit, so this takes one branch. */
  if (field.size > 5) {
    const char last = field.at[field.size - 1], before = field.at[field.size - 2];
    if ((last != '0') | ((before != '0') & (before != '.'))) return field;
  }
  return px_id_text_slow(typed, field);
}

/* A label's one spelling: 1 for +1 and 1.0, true for TRUE. */
px_span px_label_canonical(px_span label);

/* Whether two labels differ at most in letter case and in the punctuation behind them. */
bool px_labels_alike(px_span a, px_span b);

/* The fewest digits that read back as this number. */
px_span px_number_text(double value, char text[PX_NUMBER_TEXT_BYTES]);

/* The number that a float's fewest digits stand for: 0.1 for 0.1F. So a column of floats gives the
 * same model as its text. */
double px_float_as_written(float value);

/* The items of a list. */
typedef struct {
  px_span rest;
  char separator;
  bool bracketed; /* commas part its items too, as do blanks behind a number or a quoted item */
} px_list_items;

/* Brackets are [...], {...} or (...), or a call such as R's c(...). */
px_list_items px_list_items_of(bool typed, px_span field, char separator);

/* Takes the next item, without its quotes. It may be empty. */
bool px_list_items_next(px_list_items *items, px_span *item);
