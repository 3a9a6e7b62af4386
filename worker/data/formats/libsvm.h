/* LIBSVM rows: a label, perhaps a qid:, then INDEX:VALUE pairs, perhaps a # comment. An index is
 * any 64-bit number and is the key itself. libffm has FIELD:INDEX:VALUE instead. */
#pragma once

#include "worker/data/reader/reader.h"

extern const px_reader px_libsvm_reader;

/* One of the two, or else PX_FORMAT_CSV. */
px_format px_libsvm_recognise(const px_span *rows, size_t n_rows);
