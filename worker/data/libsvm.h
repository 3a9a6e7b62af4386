/* LIBSVM rows: a label, then INDEX:VALUE pairs. An index is any 64-bit number and is the key
 * itself. A qid: pair and a # comment are skipped. */
#pragma once

#include "actors/base/status.h"
#include "actors/base/text.h"

bool px_libsvm_recognise(const px_span *rows, size_t n_rows);

/* Takes the label off the front of a row. It is empty if the row starts with a pair. */
px_span px_libsvm_label(px_span *row);

/* Takes the next pair off the row. PX_PENDING when none is left. */
PX_MUST_CHECK px_status px_libsvm_next(px_span *row, uint64_t *index, double *value, px_error *err);
