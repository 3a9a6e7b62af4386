/* Settles each column's type, and hands the columns to the writer of .npz or to the Arrow module.
 */
#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "actors/base/module.h"
#include "worker/data/arrow/interface.h"
#include "worker/data/formats/npz.h"
#include "worker/data/formats/vector_file.h"

#include <iconv.h>
#include <string.h>

typedef struct {
  const px_vector_table *table;
  px_arrow_column *columns; /* the table's, and then the vectors; it owns their integers */
  iconv_t widen;            /* from UTF-8 to NumPy's code points */
  uint32_t *points;
  size_t point_capacity;
  px_array_out *arrays;
  char (*types)[PX_NUMPY_TYPE_BYTES];
} writer;

static px_status load_arrow(const px_arrow_functions **module, px_error *err) {
  if (px_module_load("arrow", (const void **)module, err) == PX_OK) return PX_OK;
  return px_error_prefix(err,
                         "writing Parquet needs paramux's Arrow module: write an .npz, or run "
                         "scripts/install-arrow.sh in its source folder, and build and install "
                         "again\n  ");
}

px_status px_vector_file_check_path(const char *path, px_error *err) {
  const px_arrow_functions *module = NULL;
  if (px_has_extension(path, ".parquet")) return load_arrow(&module, err);
  if (px_has_extension(path, ".npz")) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s ends with neither .npz nor .parquet", path);
}

/* Only a text that the number prints as again, so that 007 and +7 stay what they are. */
static bool parse_integer(px_span text, int64_t *integer) {
  const bool negative = text.size > 1 && *text.at == '-';
  const px_span digits = {text.at + negative, text.size - negative};
  uint64_t size = 0;
  if (!px_parse_u64(digits, &size) || size > INT64_MAX || (*digits.at == '0' && text.size > 1))
    return false;
  *integer = negative ? -(int64_t)size : (int64_t)size;
  return true;
}

/* Fills `points`, which has room for it. Returns their number, or SIZE_MAX if it is not UTF-8. */
static size_t widen(writer *self, px_span text) {
  char *in = (char *)text.at, *out = (char *)self->points;
  size_t room = text.size * sizeof *self->points;
  if (iconv(self->widen, &in, &text.size, &out, &room) == (size_t)-1) return SIZE_MAX;
  return (size_t)(out - (char *)self->points) / sizeof *self->points;
}

/* The `width` of texts is that of the longest, in characters or in bytes. */
static px_status settle_type(writer *self, const px_text_column *texts, px_arrow_column *column,
                             px_error *err) {
  int64_t *integers = NULL;
  PX_ALLOC(integers, texts->count, err);
  *column = (px_arrow_column){texts->name, PX_INTEGER_VALUES, .values = integers};
  size_t row = 0, most_bytes = 1, most_points = 1;
  while (row < texts->count && parse_integer(px_text_column_at(texts, row), &integers[row])) row++;
  if (row == texts->count) return PX_OK;
  free(integers);
  *column = (px_arrow_column){texts->name, PX_TEXT_VALUES, texts->bytes, .offsets = texts->offsets};
  for (row = 0; row < texts->count; row++) {
    const px_span text = px_text_column_at(texts, row);
    most_bytes = PX_MAX(most_bytes, text.size);
    PX_RESERVE(self->points, self->point_capacity, most_bytes, err);
    const size_t n_points = widen(self, text);
    most_points = PX_MAX(most_points, n_points);
  }
  if (most_points == SIZE_MAX) column->kind = PX_BYTE_VALUES;
  column->width = (int32_t)(most_points == SIZE_MAX ? most_bytes : most_points);
  return PX_OK;
}

static px_status spool_array(writer *self, size_t number, px_error *err) {
  const px_arrow_column *column = &self->columns[number];
  const int64_t n_rows = (int64_t)self->table->n_rows;
  px_array_out *array = &self->arrays[number];
  *array = (px_array_out){column->name, "<i8", .shape = px_vector(PX_I64, n_rows)};
  if (column->kind == PX_INTEGER_VALUES) return px_array_write(array, column->values, n_rows, err);
  if (column->kind == PX_VECTOR_VALUES) {
    *array = (px_array_out){column->name, "<f4", .shape = px_matrix(PX_F32, n_rows, column->width)};
    return px_array_write(array, column->values, n_rows * column->width, err);
  }
  const bool is_text = column->kind == PX_TEXT_VALUES;
  snprintf(self->types[number], sizeof *self->types, is_text ? "<U%d" : "|S%d", column->width);
  array->type = self->types[number];
  for (size_t row = 0; row < self->table->n_rows; row++) {
    const px_span text = px_text_column_at(&self->table->columns[number], row);
    memset(self->points, 0, (size_t)column->width * sizeof *self->points);
    if (is_text)
      widen(self, text);
    else
      memcpy(self->points, text.at, text.size);
    PX_TRY(px_array_write(array, self->points, 1, err));
  }
  return PX_OK;
}

static px_status write_npz(writer *self, const char *path, px_log *log, px_error *err) {
  const size_t count = self->table->n_columns + 1;
  PX_ALLOC(self->arrays, count, err);
  PX_ALLOC(self->types, count, err);
  px_status status = PX_OK;
  for (size_t i = 0; status == PX_OK && i < count; i++) status = spool_array(self, i, err);
  return px_npz_write(path, self->arrays, count, status, log, err);
}

static px_status write_parquet(const writer *self, const char *path, px_log *log, px_error *err) {
  const px_vector_table *table = self->table;
  const px_arrow_functions *module = NULL;
  PX_TRY(load_arrow(&module, err));
  px_new_file file = {0};
  px_error why = {PX_OK, ""};
  px_status status = px_new_file_open(&file, path, err);
  if (status == PX_OK &&
      !module->write_parquet(fileno(file.stream), self->columns, table->n_columns + 1,
                             (int64_t)table->n_rows, why.text, sizeof why.text))
    status = PX_FAIL(err, PX_IO, "cannot write %s: %s", path, why.text);
  PX_TRY(px_new_file_close(&file, status, err));
  px_error names = {PX_OK, ""};
  for (size_t i = 0; i < table->n_columns; i++)
    px_error_append(&names, "%s, ", table->columns[i].name);
  px_log_line(log, "wrote %s: %zu rows of %s" PX_VECTOR_NAME "[%zu]", path, table->n_rows,
              names.text, table->dim);
  return PX_OK;
}

static px_status write_file(writer *self, const char *path, px_log *log, px_error *err) {
  const px_vector_table *table = self->table;
  PX_ALLOC(self->columns, table->n_columns + 1, err);
  for (size_t i = 0; i < table->n_columns; i++)
    PX_TRY(settle_type(self, &table->columns[i], &self->columns[i], err));
  self->columns[table->n_columns] = (px_arrow_column){PX_VECTOR_NAME, PX_VECTOR_VALUES,
                                                      table->vectors, .width = (int32_t)table->dim};
  return px_has_extension(path, ".npz") ? write_npz(self, path, log, err)
                                        : write_parquet(self, path, log, err);
}

px_status px_vector_file_write(const char *path, const px_vector_table *table, px_log *log,
                               px_error *err) {
  writer self = {table, .widen = iconv_open("UCS-4LE", "UTF-8")};
  if ((intptr_t)self.widen == -1) return px_file_error("convert the texts of", path, err);
  const px_status status = write_file(&self, path, log, err);
  for (size_t i = 0; self.columns && i < table->n_columns; i++)
    if (self.columns[i].kind == PX_INTEGER_VALUES) free((void *)self.columns[i].values);
  iconv_close(self.widen);
  free(self.columns);
  free(self.points);
  free(self.arrays);
  free(self.types);
  return status;
}
