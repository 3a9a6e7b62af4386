/* The distinct items of a retrieval job, numbered as they first occur.
 *
 * An item is a combination of values in the columns of --item. The catalogue keeps the first row of
 * each in memory, and how often it occurs. */
#pragma once

#include "worker/data/reader/row_buffer.h"

/* Items travel through a graph by their numbers, as floats. */
enum { PX_MAX_CATALOGUE = 1 << 24 };

/* Start it zeroed. */
typedef struct px_catalogue {
  size_t n_items;
  px_row_buffer parts[2]; /* the items' rows, from each data set in turn */
  uint32_t n_parts;
  float *log_shares; /* of the first data set's rows; an item that it lacks counts as half a row */

  struct px_catalogue_entry {
    uint64_t hash, count;
  } * entries;
  uint32_t *slots; /* an item's number plus 1, or 0 */
  size_t entry_capacity, n_slots;
} px_catalogue;

/* Reads all rows of a data set, which must outlive the catalogue. It calls px_group_at_work. */
PX_MUST_CHECK px_status px_catalogue_add(px_catalogue *self, const px_dataset *data,
                                         const px_schema *schema, px_group *group, px_error *err);

/* Whether any column of --item has a value. The catalogue passes over other rows. */
bool px_row_has_item(const px_column_block *block, size_t row);

/* The number of the item in a row of the block, or NaN if there is none such. */
float px_catalogue_find(const px_catalogue *self, const px_column_block *block, size_t row);

void px_catalogue_free(px_catalogue *self);
