/* Each worker hashes a share of the rows, and all then number the groups alike. */
#include "worker/data/feed/groups.h"

#include "actors/base/memory.h"
#include "worker/data/features/cell_hash.h"

typedef struct {
  px_row_buffer buffer;
  px_column_block block;
  uint64_t *hashes, *distinct; /* the first by stored row */
} finder;

static px_status hash_rows(finder *self, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  for (const px_row *row = buffer->rows; row < PX_END(buffer->rows, buffer->n_rows); row++) {
    if (px_column_block_decode(&self->block, buffer, row, 1, err) != PX_OK)
      return px_row_locate(buffer, row, err);
    if ((self->hashes[row->number] = px_group_hash(&self->block, 0))) continue;
    px_error_set(err, PX_INVALID, "the row has no %s\n  Fix the row.",
                 px_format_has_pairs(buffer->data->format) ? "qid: behind its label"
                                                           : "value for --group");
    return px_row_locate(buffer, row, err);
  }
  return PX_OK;
}

static px_status number_groups(finder *self, px_dataset *data, px_error *err) {
  const size_t n_rows = data->n_stored_rows;
  PX_ALLOC(self->distinct, n_rows, err);
  size_t count = 0, n_groups = 0;
  for (size_t row = 0; row < n_rows; row++)
    if (self->hashes[row] && (!row || self->hashes[row] != self->hashes[row - 1]))
      self->distinct[count++] = self->hashes[row];
  qsort(self->distinct, count, sizeof *self->distinct, px_compare_u64);
  for (size_t i = 0; i < count; i++)
    if (!n_groups || self->distinct[i] != self->distinct[n_groups - 1])
      self->distinct[n_groups++] = self->distinct[i];
  if (n_groups > UINT32_MAX) return PX_FAIL(err, PX_INVALID, "there are more than 2^32 groups");
  PX_ALLOC(data->selection.groups, n_rows, err);
  data->selection.n_groups = (uint32_t)n_groups;
  for (size_t row = 0; row < n_rows; row++)
    data->selection.groups[row] =
        (uint32_t)px_count_below(self->distinct, n_groups, self->hashes[row]);
  return PX_OK;
}

static px_status find(finder *self, px_dataset *data, const px_schema *schema, px_group *workers,
                      px_error *err) {
  PX_ALLOC(self->hashes, data->n_stored_rows, err);
  PX_TRY(px_column_block_new(&self->block, data->reader, schema, true, err));
  for (uint64_t block = workers->rank; block < px_dataset_blocks(data); block += workers->size) {
    PX_TRY(px_row_buffer_read(&self->buffer, data, block, err));
    PX_TRY(hash_rows(self, err));
    PX_TRY(px_group_at_work(workers, err));
  }
  PX_TRY(px_group_done(workers, err));
  PX_TRY(px_group_sum_counts(workers, self->hashes, data->n_stored_rows, err));
  return number_groups(self, data, err);
}

px_status px_dataset_find_groups(px_dataset *data, const px_schema *schema, px_group *workers,
                                 px_error *err) {
  finder self = {0};
  const px_status status = find(&self, data, schema, workers, err);
  px_row_buffer_free(&self.buffer);
  px_column_block_free(&self.block);
  free(self.hashes);
  free(self.distinct);
  return status;
}

static px_status count_rows(const px_dataset *data, uint32_t **sizes, px_error *err) {
  const px_selection *selection = &data->selection;
  PX_ALLOC(*sizes, selection->n_groups, err);
  size_t n_bad_before = 0;
  for (uint64_t row = 0; row < data->n_stored_rows; row++)
    if (px_selection_takes(selection, row, &n_bad_before) &&
        ++(*sizes)[selection->groups[row]] > PX_MAX_GROUP_ROWS)
      return PX_FAIL(err, PX_INVALID,
                     "--group: a group has more than %d rows\n  Name a column with "
                     "more values, such as the query or the session.",
                     PX_MAX_GROUP_ROWS);
  return PX_OK;
}

px_status px_dataset_largest_group(const px_dataset *data, uint32_t *n_rows, px_error *err) {
  uint32_t *sizes = NULL;
  *n_rows = 0;
  const px_status status = data->selection.groups ? count_rows(data, &sizes, err) : PX_OK;
  for (uint32_t i = 0; sizes && i < data->selection.n_groups; i++)
    *n_rows = PX_MAX(*n_rows, sizes[i]);
  free(sizes);
  return status;
}

px_status px_group_seats_plan(px_group_seats *self, const px_order *order, const px_dataset *data,
                              uint64_t epoch, px_error *err) {
  const uint32_t n_groups = data->selection.n_groups;
  if (!self->sizes) {
    PX_TRY(count_rows(data, &self->sizes, err));
    PX_ALLOC(self->line, n_groups, err);
    PX_ALLOC(self->next, n_groups, err);
  }
  uint32_t count = 0;
  if (order->shuffle) {
    for (const uint64_t seed = px_random(order->seed, epoch); count < n_groups; count++) {
      const uint32_t other = px_random_below(px_random(seed, count), count + UINT64_C(1));
      self->line[count] = self->line[other];
      self->line[other] = count;
    }
  } else { /* as they first occur */
    memset(self->next, 0, n_groups * sizeof *self->next);
    for (uint64_t row = 0; row < data->n_stored_rows; row++)
      if (!self->next[data->selection.groups[row]].index++)
        self->line[count++] = data->selection.groups[row];
  }
  uint64_t end = 0, step = 0, n_mine = 0;
  for (const uint32_t *group = self->line; group < self->line + count; group++) {
    if (!self->sizes[*group]) continue;
    px_seat seat = px_order_seat(order, epoch, (end += self->sizes[*group]) - 1);
    seat.index = n_mine = seat.step == step ? n_mine : 0;
    step = seat.step;
    if (seat.is_mine) n_mine += self->sizes[*group];
    self->next[*group] = seat;
  }
  return PX_OK;
}

void px_group_seats_free(px_group_seats *self) {
  free(self->sizes);
  free(self->line);
  free(self->next);
}
