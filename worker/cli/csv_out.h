/* Prints users' text as CSV fields on standard output. */
#pragma once

#include "worker/data/formats/carrier.h"

/* Text that a spreadsheet would run as a formula gets an apostrophe. */
void px_print_field(px_span text, bool quoted);

/* The fields that were last read, each quoted and with a comma behind it. */
void px_print_carried(const px_carrier *carrier);
