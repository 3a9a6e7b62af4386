/* One row of texts and numbers, as a stream of Arrow's C data interface. */
#pragma once

#include "actors/base/status.h"
#include "worker/data/arrow/interface.h"

/* `names` and `texts` each hold `n_columns` strings, one behind the other's zero byte. A column
 * whose text is empty has its number instead, unless `numbers` is NULL. */
typedef struct {
  size_t n_columns;
  const char *names, *texts;
  const double *numbers;
} px_named_row;

/* The stream borrows the row's arrays. Its schema and its batch last until it is released. */
PX_MUST_CHECK px_status px_row_stream_open(px_named_row row, px_arrow_stream *out, px_error *err);
