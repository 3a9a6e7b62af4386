/* What the text of a cell says, whichever reader it came from. */
#pragma once

#include "actors/base/text.h"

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
