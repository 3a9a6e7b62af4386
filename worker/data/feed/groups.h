/* Keeps the rows of a group together in a batch, wherever they lie in the files.
 *
 * An epoch lines up the groups in a random order. A group goes to the step and the worker that
 * would get the last of its rows in that line. So a batch is up to one group larger or smaller than
 * usual, and an epoch has as many steps as any other. */
#pragma once

#include "worker/data/feed/order.h"

enum { PX_MAX_GROUP_ROWS = 100000 };

/* A collective that reads every row and fills in the selection's `groups`, before rows are held
 * out. Groups are numbered by their hashes. It keeps 4 bytes for each row, and needs 20 meanwhile.
 */
PX_MUST_CHECK px_status px_dataset_find_groups(px_dataset *data, const px_schema *schema,
                                               px_group *workers, px_error *err);

/* The rows of a data set's largest group; 0 if it has none. */
PX_MUST_CHECK px_status px_dataset_largest_group(const px_dataset *data, uint32_t *n_rows,
                                                 px_error *err);

/* Start it zeroed. */
typedef struct {
  uint32_t *sizes, *line;
  px_seat *next; /* for each group: where its next row goes */
} px_group_seats;

/* Before each pass over the rows, which then take their seats in the order of the files. */
PX_MUST_CHECK px_status px_group_seats_plan(px_group_seats *self, const px_order *order,
                                            const px_dataset *data, uint64_t epoch, px_error *err);

static inline px_seat px_group_seats_take(px_group_seats *self, const px_dataset *data,
                                          const px_row *row) {
  px_seat *next = &self->next[data->selection.groups[row->number]];
  return (px_seat){next->step, next->index++, next->is_mine};
}

void px_group_seats_free(px_group_seats *self);
