/* LIBSVM rows: a label, perhaps a qid:, then INDEX:VALUE pairs, perhaps a # comment. An index is
 * any 64-bit number and is the key itself. libffm has FIELD:INDEX:VALUE instead. */
#pragma once

#include "worker/spec/schema.h"

/* One of the two, or else PX_FORMAT_CSV. */
px_format px_libsvm_recognise(const px_span *rows, size_t n_rows);

/* Takes the label off the front of a row. It is empty if the row starts with a pair. */
px_span px_libsvm_label(px_span *row);

/* Then takes the qid's value off. It is empty if there is none. */
px_span px_libsvm_qid(px_span *row);

typedef struct {
  uint64_t field, index;
  double value;
} px_pair;

/* Takes the next pair off the row. PX_PENDING when none is left. */
PX_MUST_CHECK px_status px_libsvm_next(px_span *row, px_format format, px_pair *pair,
                                       px_error *err);
