/* Prints users' text as CSV fields on standard output. */
#pragma once

#include "worker/data/formats/carrier.h"

typedef struct {
  bool verbatim; /* otherwise text that a spreadsheet would run as a formula gets an apostrophe */
  uint64_t n_changed;
} px_csv_out;

void px_print_field(px_csv_out *out, px_span text, bool quoted);

/* The fields that were last read, each quoted and with a comma behind it. */
void px_print_carried(px_csv_out *out, const px_carrier *carrier);

/* Says how many fields got an apostrophe, if any did: a program would take those for other ids. */
void px_csv_out_warn(const px_csv_out *out, px_log *log);
