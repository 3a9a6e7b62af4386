/* Each column is an array of one large string or one double, which points into the row. */
#include "worker/data/arrow/row_stream.h"

#include "actors/base/memory.h"

#include <string.h>

typedef struct {
  px_arrow_schema schema;
  px_arrow_array array;
  const void *buffers[3]; /* no validity, the offsets or the double, and the text */
  int64_t offsets[2];
} column;

typedef struct {
  int64_t n_columns;
  column *columns;
  px_arrow_schema **schemas;
  px_arrow_array **arrays;
  const void *no_validity;
  bool is_read;
} row_stream;

static void release_schema(px_arrow_schema *schema) { schema->release = NULL; }

static void release_array(px_arrow_array *array) { array->release = NULL; }

static int get_schema(px_arrow_stream *stream, px_arrow_schema *out) {
  const row_stream *self = stream->owner;
  *out = (px_arrow_schema){"+s", .n_children = self->n_columns, self->schemas,
                           .release = release_schema};
  return 0;
}

static int get_next(px_arrow_stream *stream, px_arrow_array *out) {
  row_stream *self = stream->owner;
  *out = (px_arrow_array){0};
  if (!self->is_read)
    *out = (px_arrow_array){1,
                            .n_buffers = 1,
                            self->n_columns,
                            &self->no_validity,
                            self->arrays,
                            .release = release_array};
  self->is_read = true;
  return 0;
}

static const char *get_last_error(px_arrow_stream *stream) {
  (void)stream;
  return NULL;
}

static void release_stream(px_arrow_stream *stream) {
  row_stream *self = stream->owner;
  free(self->columns);
  free(self->schemas);
  free(self->arrays);
  free(self);
  stream->release = NULL;
}

static px_status add_columns(row_stream *self, px_named_row row, px_error *err) {
  PX_ALLOC(self->columns, row.n_columns, err);
  PX_ALLOC(self->schemas, row.n_columns, err);
  PX_ALLOC(self->arrays, row.n_columns, err);
  self->n_columns = (int64_t)row.n_columns;
  for (size_t i = 0; i < row.n_columns; i++) {
    column *it = &self->columns[i];
    const bool is_number = row.numbers && !*row.texts;
    it->offsets[1] = (int64_t)strlen(row.texts);
    it->buffers[1] = is_number ? (const void *)&row.numbers[i] : it->offsets;
    it->buffers[2] = row.texts;
    it->schema = (px_arrow_schema){is_number ? "g" : "U", row.names, .release = release_schema};
    it->array = (px_arrow_array){1, .n_buffers = is_number ? 2 : 3, .buffers = it->buffers,
                                 .release = release_array};
    self->schemas[i] = &it->schema;
    self->arrays[i] = &it->array;
    row.names += strlen(row.names) + 1;
    row.texts += it->offsets[1] + 1;
  }
  return PX_OK;
}

px_status px_row_stream_open(px_named_row row, px_arrow_stream *out, px_error *err) {
  row_stream *self = NULL;
  PX_ALLOC(self, 1, err);
  *out = (px_arrow_stream){get_schema, get_next, get_last_error, release_stream, self};
  const px_status status = add_columns(self, row, err);
  if (status != PX_OK) release_stream(out);
  return status;
}
