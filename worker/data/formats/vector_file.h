/* Vectors beside the ids that they stand for, in memory and as .npz or Parquet files.
 * docs/embeddings.md describes the files. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/text.h"
#include "comm/group/group.h"

/* The name of the vectors' array or column in a file that is written. */
#define PX_VECTOR_NAME "vector"

/* A column of texts, laid out as Arrow's are. */
typedef struct {
  char name[256];
  char *bytes;
  int64_t *offsets; /* one for each text, and one for the end */
  size_t count, byte_capacity, offset_capacity;
} px_text_column;

/* Start it zeroed. Once it is filled, every column has a text for each row. */
typedef struct {
  px_text_column *columns;
  size_t n_columns, column_capacity;
  float *vectors; /* (rows, dim) */
  size_t n_rows, dim, vector_capacity;
} px_vector_table;

/* Fails if the name is taken. */
PX_MUST_CHECK px_status px_vector_table_add_column(px_vector_table *table, px_span name,
                                                   px_error *err);

/* Adds a row's `dim` numbers. */
PX_MUST_CHECK px_status px_vector_table_add_vector(px_vector_table *table, const float *vector,
                                                   px_error *err);
void px_vector_table_free(px_vector_table *table);

PX_MUST_CHECK px_status px_text_column_add(px_text_column *column, px_span text, px_error *err);
void px_text_column_free(px_text_column *column);

static inline px_span px_text_column_at(const px_text_column *column, size_t row) {
  return (px_span){column->bytes + column->offsets[row],
                   (size_t)(column->offsets[row + 1] - column->offsets[row])};
}

/* Fails unless this build can write the format that the path's extension names. */
PX_MUST_CHECK px_status px_vector_file_check_path(const char *path, px_error *err);

/* Replaces the file in one rename, and says so. A column whose texts are all plain whole numbers is
 * written as int64, one in UTF-8 as text, and any other as bytes. */
PX_MUST_CHECK px_status px_vector_file_write(const char *path, const px_vector_table *table,
                                             px_log *log, px_error *err);

/* Fills a zeroed table with one column of ids, spelt as in a CSV file, and their vectors, which are
 * finite. Of several columns, the one named `id_name` has the ids. It calls px_group_at_work. */
PX_MUST_CHECK px_status px_vector_file_read(const char *path, const char *id_name, px_group *group,
                                            px_vector_table *table, px_error *err);
