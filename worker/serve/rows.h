/* A request as rows for a model, and the reader that decodes them like those of a file.
 *
 * The values stay by column. An input of one row is held once, and stands for all rows. */
#pragma once

#include "worker/data/formats/table_file.h"
#include "worker/serve/inputs.h"
#include "worker/serve/request.h"

/* The values of a request, where an input of one row counts once for each row. */
enum { PX_MAX_REQUEST_VALUES = 1 << 24, PX_MAX_REQUEST_VALUE_BYTES = 1 << 29 };

/* Start it zeroed; it can be filled again. */
typedef struct {
  px_table_file table; /* first, as the reader's layout is both */
  size_t n_rows, n_values;
  struct px_request_column *columns;
  char *bytes;
  uint32_t *starts; /* in `bytes`, of each column's rows and then of its end */
  size_t column_capacity, size, capacity, n_starts, start_capacity;
} px_request_rows;

/* Takes what the model reads, and passes over other inputs. Fails with PX_INVALID, naming the
 * input, or with PX_FULL past a limit. */
PX_MUST_CHECK px_status px_request_rows_fill(px_request_rows *self, const px_infer_request *request,
                                             const px_served_inputs *inputs, size_t max_rows,
                                             px_error *err);
void px_request_rows_free(px_request_rows *self);

/* It only decodes. A file's layout is a px_request_rows, and a row needs only its `number`. */
extern const px_reader px_request_reader;
