/* Finds the rows to leave out, and where each block of the others starts. */
#include "worker/data/feed/selection.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"
#include "worker/data/columns/roles.h"
#include "worker/data/features/parser.h"
#include "worker/data/reader/cell_time.h"

#include <inttypes.h>

static px_status number_rows(px_dataset *data, px_error *err) {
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

static px_status split_off(px_dataset *data, px_dataset *held, px_error *err) {
  *held = *data;
  held->selection.takes_held = true;
  held->selection.block_starts = NULL;
  PX_TRY(number_rows(data, err));
  PX_TRY(number_rows(held, err));
  if (data->n_rows && held->n_rows) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "leaves %" PRIu64 " rows to train on and %" PRIu64 " to evaluate on", data->n_rows,
                 held->n_rows);
}

px_status px_dataset_hold_out(px_dataset *data, double share, px_dataset *held, px_error *err) {
  data->selection.held_below = (uint64_t)(share * 0x1p64);
  if (split_off(data, held, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "--eval-split %g ", share);
}

px_status px_dataset_skip_in_place(px_dataset *data, px_dataset *held, px_error *err) {
  data->selection.bad_in_place = true;
  PX_TRY(number_rows(data, err));
  if (!held->selection.takes_held) return PX_OK;
  held->selection.bad_in_place = true;
  return number_rows(held, err);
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
    const px_status status =
        px_parser_check(self->parser, buffer, buffer->rows + i, buffer->n_rows - i, &n_good, err);
    if (status == PX_OK) break;
    if (status != PX_INVALID) return status;
    const px_row *row = &buffer->rows[i += n_good];
    if (!self->data->reader->row_name && memchr(buffer->bytes + row->at, '\n', row->size - 1)) {
      px_error_append(err, "\n  It spans several lines, so skipping it could lose good rows.");
      return px_row_locate(buffer, row, err);
    }
    PX_RESERVE(self->mine, self->capacity, self->n_mine + 1, err);
    self->mine[self->n_mine++] = row->number;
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
  PX_TRY(number_rows(self->data, err));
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
      schema ? px_parser_new(schema, !px_schema_has_label(schema), &self.parser, err) : PX_OK;
  if (status == PX_OK) status = read_through(&self, fingerprint, err);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  return status;
}

px_status px_dataset_skip_bad(px_dataset *data, const px_schema *schema, uint64_t limit,
                              px_group *group, px_log *log, px_error *err) {
  screen self = {.data = data, .group = group, .limit = limit};
  px_status status = px_parser_new(schema, !px_schema_has_label(schema), &self.parser, err);
  if (status == PX_OK) status = skip_bad(&self, log, err);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  free(self.mine);
  return status;
}

/* Sets a bit for each of some rows. */
typedef struct marker {
  px_status (*mark)(struct marker *self, px_error *err); /* those in the buffer */
  px_row_buffer buffer;
  uint64_t *bits;
  /* For a bound. */
  px_column_block block;
  uint32_t column;
  px_span bound;
  /* For negatives. */
  px_parser *parser;
  uint64_t kept_below;
} marker;

static void set_bit(marker *self, const px_row *row) {
  self->bits[row->number / 64] |= UINT64_C(1) << row->number % 64;
}

/* The members mark different rows, so the sum of their words is the union. */
static px_status mark_rows(marker *self, const px_dataset *data, px_group *group, px_error *err) {
  enum { SUMMED_WORDS = 1 << 16 };
  const size_t n_words = PX_CEIL_DIV(data->n_stored_rows, 64);
  PX_ALLOC(self->bits, n_words, err);
  for (uint64_t block = group->rank; block < px_dataset_blocks(data); block += group->size) {
    PX_TRY(px_row_buffer_read(&self->buffer, data, block, err));
    PX_TRY(self->mark(self, err));
    PX_TRY(px_group_at_work(group, err));
  }
  PX_TRY(px_group_done(group, err));
  for (size_t at = 0; at < n_words; at += SUMMED_WORDS)
    PX_TRY(px_group_sum_counts(group, self->bits + at, PX_MIN(n_words - at, SUMMED_WORDS), err));
  return PX_OK;
}

static bool read_place(px_span text, double *place) {
  return px_parse_time(text, place) || px_parse_double(text, place);
}

/* A bound that is a time or a number is compared as one, and any other by its bytes. */
static px_status reaches_bound(const marker *self, const double *bound, px_cell cell, bool *reaches,
                               px_error *err) {
  char spare[PX_NUMBER_TEXT_BYTES];
  if (bound && px_raw_is_number(cell)) return *reaches = cell.real >= *bound, PX_OK;
  const px_span text = px_raw_text(cell, spare);
  uint64_t whole = 0, whole_bound = 0; /* these may have more digits than a double */
  double place = 0;
  if (!bound) {
    const int order = memcmp(text.at, self->bound.at, PX_MIN(text.size, self->bound.size));
    *reaches = px_id_text(true, text).size && (order ? order > 0 : text.size >= self->bound.size);
  } else if (px_parse_u64(text, &whole) && px_parse_u64(self->bound, &whole_bound)) {
    *reaches = whole >= whole_bound;
  } else if (read_place(text, &place)) {
    *reaches = place >= *bound;
  } else if (!px_number_is_missing(true, text)) {
    return PX_FAIL(err, PX_INVALID,
                   "--eval-after: \"%.*s\" is no time or number to compare with %.*s",
                   PX_SPAN_ARGS(text), PX_SPAN_ARGS(self->bound));
  }
  return PX_OK;
}

static px_status mark_later(marker *self, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  double bound = 0;
  const bool is_place = read_place(self->bound, &bound);
  for (const px_row *row = buffer->rows; row < PX_END(buffer->rows, buffer->n_rows); row++) {
    bool reaches = false;
    if (px_column_block_decode(&self->block, buffer, row, 1, err) != PX_OK ||
        reaches_bound(self, is_place ? &bound : NULL, *px_cells(&self->block, self->column),
                      &reaches, err) != PX_OK)
      return px_row_locate(buffer, row, err);
    if (reaches) set_bit(self, row);
  }
  return PX_OK;
}

px_status px_dataset_hold_out_from(px_dataset *data, const px_schema *schema, const char *bound,
                                   px_group *group, px_dataset *held, px_error *err) {
  marker self = {.mark = mark_later};
  PX_TRY(px_column_find_bound(schema, bound, &self.column, &self.bound, err));
  const uint32_t role = schema->columns[self.column].role;
  if (role == PX_LIST || role == PX_VECTOR)
    return PX_FAIL(err, PX_INVALID, "--eval-after: a %s has no order", px_role_names[role]);
  px_status status = px_column_block_new(&self.block, data->reader, schema, true, err);
  if (status == PX_OK) status = mark_rows(&self, data, group, err);
  data->selection.held = self.bits;
  px_column_block_free(&self.block);
  px_row_buffer_free(&self.buffer);
  PX_TRY(status);
  if (split_off(data, held, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "--eval-after %.100s ", bound);
}

/* A row's number leaves out the bad rows before it, as for --eval-split. */
static px_status mark_negatives(marker *self, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  const px_selection *selection = &buffer->data->selection;
  size_t n_good = 0;
  if (px_parser_check(self->parser, buffer, buffer->rows, buffer->n_rows, &n_good, err) != PX_OK)
    return px_row_locate(buffer, &buffer->rows[n_good], err);
  for (size_t i = 0; i < buffer->n_rows; i++) {
    const uint64_t stored = buffer->rows[i].number,
                   number = stored - px_count_below(selection->bad, selection->n_bad, stored);
    if (px_parser_labels(self->parser)[i] == 0 &&
        px_random(px_random(1, 1), number) >= self->kept_below)
      set_bit(self, &buffer->rows[i]);
  }
  return PX_OK;
}

px_status px_dataset_thin_negatives(px_dataset *data, const px_schema *schema, double share,
                                    px_group *group, px_error *err) {
  const uint32_t task = schema->signature.head.task;
  if (task != PX_BINARY)
    return PX_FAIL(err, PX_INVALID, "--negative-share is for binary tasks, but the task is %s",
                   px_task_names[task]);
  marker self = {mark_negatives, .kept_below = (uint64_t)(share * 0x1p64)};
  px_status status = px_parser_new(schema, false, &self.parser, err);
  if (status == PX_OK) status = mark_rows(&self, data, group, err);
  data->selection.dropped = self.bits;
  data->selection.negative_weight = (float)(1 / share);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  PX_TRY(status);
  PX_TRY(number_rows(data, err));
  return data->n_rows ? PX_OK
                      : PX_FAIL(err, PX_INVALID, "--negative-share %g leaves no rows", share);
}
