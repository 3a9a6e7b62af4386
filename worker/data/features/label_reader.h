/* Turns a label's text into what the loss takes: 0 or 1, a class's number, or a standardised value.
 */
#pragma once

#include "worker/spec/schema.h"

typedef struct {
  const px_schema *schema;
  uint64_t *class_hashes; /* the caller frees them */
} px_label_reader;

PX_MUST_CHECK px_status px_label_reader_open(px_label_reader *self, const px_schema *schema,
                                             px_error *err);

PX_MUST_CHECK px_status px_label_read(const px_label_reader *self, px_span text, float *label,
                                      px_error *err);

/* For a LIBSVM row with no pairs. A row of a table has no spaces, and so would pass for one. */
PX_MUST_CHECK px_status px_label_check_lone(const px_label_reader *self, px_span label,
                                            bool optional, px_error *err);
