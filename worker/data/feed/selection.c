/* Finds the rows to leave out, and where each block of the others starts. */
#include "worker/data/feed/selection.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"

#include <inttypes.h>

px_status px_dataset_number_rows(px_dataset *data, px_error *err) {
  px_selection *selection = &data->selection;
  free(selection->block_starts);
  PX_ALLOC(selection->block_starts, data->n_stored_rows / PX_BLOCK_ROWS + 1, err);
  data->n_rows = 0;
  size_t n_bad_before = 0;
  for (uint64_t row = 0; row < data->n_stored_rows; row++)
    if (px_selection_takes(selection, row, &n_bad_before) && data->n_rows++ % PX_BLOCK_ROWS == 0)
      selection->block_starts[data->n_rows / PX_BLOCK_ROWS] = row;
  return PX_OK;
}

px_status px_dataset_split_off(px_dataset *data, px_dataset *held, px_error *err) {
  *held = *data;
  held->selection.takes_held = true;
  held->selection.block_starts = NULL;
  PX_TRY(px_dataset_number_rows(data, err));
  PX_TRY(px_dataset_number_rows(held, err));
  if (data->n_rows && held->n_rows) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "leaves %" PRIu64 " rows to train on and %" PRIu64 " to evaluate on", data->n_rows,
                 held->n_rows);
}

px_status px_dataset_hold_out(px_dataset *data, double share, px_dataset *held, px_error *err) {
  data->selection.held_below = (uint64_t)(share * 0x1p64);
  if (px_dataset_split_off(data, held, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "--eval-split %g ", share);
}

px_status px_dataset_take_validation(px_dataset *data, uint64_t below, px_dataset *validation,
                                     px_error *err) {
  data->selection.validation_below = below;
  *validation = *data;
  validation->selection.takes_validation = true;
  validation->selection.block_starts = NULL;
  PX_TRY(px_dataset_number_rows(data, err));
  return px_dataset_number_rows(validation, err);
}

px_status px_dataset_skip_in_place(px_dataset *data, px_dataset *held, px_error *err) {
  data->selection.bad_in_place = true;
  PX_TRY(px_dataset_number_rows(data, err));
  if (!held->selection.takes_held) return PX_OK;
  held->selection.bad_in_place = true;
  return px_dataset_number_rows(held, err);
}

px_status px_rows_find_bad(px_parser *parser, const px_row_buffer *buffer, const px_row *rows,
                           size_t n_rows, size_t *n_good, px_error *err) {
  const px_status status = px_parser_check(parser, buffer, rows, n_rows, n_good, err);
  if (status != PX_INVALID) return status;
  const px_row *row = &rows[*n_good];
  if (px_parser_block(parser)->has_moved_columns) return px_row_locate(buffer, row, err);
  if (buffer->data->reader->row_name || !memchr(buffer->bytes + row->at, '\n', row->size - 1))
    return PX_OK;
  px_error_append(err, "\n  It spans several lines, so skipping it could lose good rows.");
  return px_row_locate(buffer, row, err);
}

typedef struct {
  px_dataset *data;
  px_group *group;
  uint64_t limit;
  px_parser *parser;
  px_row_buffer buffer;
  uint64_t *mine;
  size_t n_mine, capacity;
} screen;

static px_status screen_block(screen *self, uint64_t block, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  PX_TRY(px_row_buffer_read(&self->buffer, self->data, block, err));
  for (size_t i = 0, n_good = 0; i < buffer->n_rows; i++) {
    PX_TRY(
        px_rows_find_bad(self->parser, buffer, buffer->rows + i, buffer->n_rows - i, &n_good, err));
    if ((i += n_good) == buffer->n_rows) break;
    PX_RESERVE(self->mine, self->capacity, self->n_mine + 1, err);
    self->mine[self->n_mine++] = buffer->rows[i].number;
  }
  return px_group_at_work(self->group, err);
}

static px_status pool_findings(screen *self, px_error *err) {
  px_selection *selection = &self->data->selection;
  uint64_t total = self->n_mine;
  PX_TRY(px_group_sum_counts(self->group, &total, 1, err));
  PX_ALLOC(selection->bad, total, err);
  for (uint32_t rank = 0; total && rank < self->group->size; rank++) {
    uint64_t count = self->n_mine, *part = selection->bad + selection->n_bad;
    if (rank == self->group->rank && count) memcpy(part, self->mine, count * sizeof *part);
    PX_TRY(px_group_broadcast(self->group, &count, sizeof count, rank, err));
    PX_TRY(px_group_broadcast(self->group, part, count * sizeof *part, rank, err));
    selection->n_bad += count;
  }
  qsort(selection->bad, selection->n_bad, sizeof *selection->bad, px_compare_u64);
  return PX_OK;
}

static px_status skip_bad(screen *self, px_log *log, px_error *err) {
  const px_selection *selection = &self->data->selection;
  for (uint64_t block = self->group->rank;
       block < px_dataset_blocks(self->data) && self->n_mine <= self->limit;
       block += self->group->size)
    PX_TRY(screen_block(self, block, err));
  PX_TRY(px_group_done(self->group, err));
  PX_TRY(pool_findings(self, err));
  if (!selection->n_bad) return PX_OK;
  PX_TRY(px_row_buffer_read(&self->buffer, self->data, selection->bad[0] / PX_BLOCK_ROWS, err));
  const px_row *first = &self->buffer.rows[selection->bad[0] % PX_BLOCK_ROWS];
  if (px_parser_check(self->parser, &self->buffer, first, 1, &(size_t){0}, err) != PX_OK)
    px_row_locate(&self->buffer, first, err);
  if (selection->n_bad > self->limit) {
    if (self->limit)
      px_error_append(
          err, "\n  It is the first of more bad rows than --skip-bad-rows %" PRIu64 " allows.",
          self->limit);
    return PX_INVALID;
  }
  px_log_line(log, "skipping %zu bad row%s; the first is %.*s", selection->n_bad,
              selection->n_bad > 1 ? "s" : "", (int)strcspn(err->text, "\n"), err->text);
  PX_TRY(px_dataset_number_rows(self->data, err));
  return self->data->n_rows
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "every row of %s is bad", self->data->files->source.path);
}

static px_status read_through(screen *self, uint64_t *fingerprint, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  for (uint64_t block = self->group->rank; block < px_dataset_blocks(self->data);
       block += self->group->size) {
    PX_TRY(px_row_buffer_read(&self->buffer, self->data, block, err));
    *fingerprint += px_row_buffer_fingerprint(buffer, buffer->rows, buffer->n_rows);
    size_t n_good = 0;
    if (self->parser &&
        px_parser_check(self->parser, buffer, buffer->rows, buffer->n_rows, &n_good, err) != PX_OK)
      return px_row_locate(buffer, &buffer->rows[n_good], err);
    PX_TRY(px_group_at_work(self->group, err));
  }
  PX_TRY(px_group_done(self->group, err));
  return px_group_sum_counts(self->group, fingerprint, 1, err);
}

px_status px_dataset_read_through(px_dataset *data, const px_schema *schema, px_group *group,
                                  uint64_t *fingerprint, px_error *err) {
  screen self = {.data = data, .group = group};
  *fingerprint = 0;
  px_status status =
      schema ? px_parser_new(schema, px_schema_lacks_targets(schema), &self.parser, err) : PX_OK;
  if (status == PX_OK) status = read_through(&self, fingerprint, err);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  return status;
}

px_status px_dataset_skip_bad(px_dataset *data, const px_schema *schema, uint64_t limit,
                              px_group *group, px_log *log, px_error *err) {
  screen self = {.data = data, .group = group, .limit = limit};
  px_status status = px_parser_new(schema, px_schema_lacks_targets(schema), &self.parser, err);
  if (status == PX_OK) status = skip_bad(&self, log, err);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  free(self.mine);
  return status;
}
