/* The table in memory. Its arrays grow a row at a time. */
#include "worker/data/formats/vector_file.h"

#include "actors/base/memory.h"

#include <string.h>

px_status px_vector_table_add_column(px_vector_table *table, px_span name, px_error *err) {
  px_text_column column = {0};
  px_text_copy(column.name, sizeof column.name, name);
  bool is_taken = strcmp(column.name, PX_VECTOR_NAME) == 0;
  for (size_t i = 0; i < table->n_columns; i++)
    is_taken |= strcmp(column.name, table->columns[i].name) == 0;
  if (is_taken)
    return PX_FAIL(err, PX_INVALID, "the file would have two columns named \"%s\"", column.name);
  PX_RESERVE(table->columns, table->column_capacity, table->n_columns + 1, err);
  table->columns[table->n_columns++] = column;
  return PX_OK;
}

px_status px_vector_table_add_vector(px_vector_table *table, const float *vector, px_error *err) {
  PX_RESERVE(table->vectors, table->vector_capacity, (table->n_rows + 1) * table->dim, err);
  memcpy(table->vectors + table->n_rows++ * table->dim, vector, table->dim * sizeof *vector);
  return PX_OK;
}

void px_vector_table_free(px_vector_table *table) {
  for (size_t i = 0; i < table->n_columns; i++) px_text_column_free(&table->columns[i]);
  free(table->columns);
  free(table->vectors);
  *table = (px_vector_table){0};
}

px_status px_text_column_add(px_text_column *column, px_span text, px_error *err) {
  PX_RESERVE(column->offsets, column->offset_capacity, column->count + 2, err);
  *column->offsets = 0;
  const size_t start = (size_t)column->offsets[column->count];
  PX_RESERVE(column->bytes, column->byte_capacity, start + text.size + 1, err);
  if (text.size) memcpy(column->bytes + start, text.at, text.size);
  column->offsets[++column->count] = (int64_t)(start + text.size);
  return PX_OK;
}

void px_text_column_free(px_text_column *column) {
  free(column->bytes);
  free(column->offsets);
  *column = (px_text_column){0};
}
