/* What the readers of tables share: a column's role gives its cells their type, and a field's text
 * becomes such a cell. */
#pragma once

#include "actors/base/memory.h"
#include "worker/data/formats/table_file.h"

#include <math.h>

/* A px_reader's `type_of` and `name_column`. */
px_cell_type px_table_type_of(const px_column_block *block, int64_t column);
void px_table_name_column(const px_column_block *block, const px_data_file *file, int64_t which,
                          px_error *err);

/* Reads up to three digits, as most numbers in click logs are, and none as NaN. It does not branch
 * on their number, which cannot be predicted. */
static inline bool px_read_small_count(px_span text, double *real) {
  static const uint32_t first_units[] = {0, 0, 10, 100}, middle_units[] = {0, 0, 0, 10};
  static const double if_empty[] = {NAN, 0, 0, 0};
  if (text.size > 3) return false;
  const size_t end = text.size - (text.size > 0);
  const uint32_t first = (uint32_t)(text.at[0] - '0'), middle = (uint32_t)(text.at[end / 2] - '0'),
                 last = (uint32_t)(text.at[end] - '0');
  *real = first * first_units[text.size] + middle * middle_units[text.size] + last +
          if_empty[text.size];
  return (PX_MAX(PX_MAX(first, middle), last) & -(uint32_t)(text.size > 0)) <= 9;
}

/* For any type but text. `row_start` is where the row's items begin in the block. */
PX_MUST_CHECK px_status px_cell_parse(px_column_block *block, uint32_t column, px_span text,
                                      size_t row_start, px_cell *cell, px_error *err);

/* For any type, which is the column's. Most cells pass through here. */
PX_MUST_CHECK static inline px_status px_cell_fill(px_column_block *block, uint32_t column,
                                                   px_cell_type type, px_span text,
                                                   size_t row_start, px_cell *cell, px_error *err) {
  cell->text = text;
  if (type == PX_CELL_TEXT || (type == PX_CELL_REAL && px_read_small_count(text, &cell->real)))
    return PX_OK;
  return px_cell_parse(block, column, text, row_start, cell, err);
}

/* Add an item to the list or the vector that ends the block's. A missing id is passed over. */
PX_MUST_CHECK px_status px_cell_add_id(px_column_block *block, px_span text, size_t row_start,
                                       px_cell *cell, px_error *err);
PX_MUST_CHECK px_status px_cell_add_float(px_column_block *block, double value, px_cell *cell,
                                          px_error *err);

/* Fails unless the vector is missing, or as long as its column's are. */
PX_MUST_CHECK px_status px_cell_check_vector(const px_column_block *block, uint32_t column,
                                             px_cell cell, px_error *err);

PX_MUST_CHECK px_status px_parse_integer(const px_schema *schema, px_span text, int64_t if_missing,
                                         int64_t *integer, px_error *err);

/* NaN if it is missing. */
PX_MUST_CHECK px_status px_parse_real(const px_schema *schema, px_span text, double *real,
                                      px_error *err);
