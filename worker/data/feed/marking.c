/* Each member marks a share of the blocks. */
#include "worker/data/feed/marking.h"

#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"
#include "worker/data/features/parser.h"
#include "worker/data/feed/selection.h"
#include "worker/data/reader/cell_time.h"

#include <math.h>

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
  const size_t n_words = PX_CEIL_DIV(data->n_stored_rows, 64);
  PX_ALLOC(self->bits, n_words, err);
  for (uint64_t block = group->rank; block < px_dataset_blocks(data); block += group->size) {
    PX_TRY(px_row_buffer_read(&self->buffer, data, block, err));
    PX_TRY(self->mark(self, err));
    PX_TRY(px_group_at_work(group, err));
  }
  PX_TRY(px_group_done(group, err));
  return px_group_sum_counts(group, self->bits, n_words, err);
}

/* A value, as it is compared. */
typedef struct {
  enum { TEXT, NUMBER, TIME } kind;
  px_span text;
  double place;
} ordered;

static ordered ordered_of(px_cell cell) {
  if (px_raw_is_number(cell)) return (ordered){NUMBER, {"", 0}, cell.real};
  ordered value = {TEXT, .text = cell.text};
  value.kind = px_parse_time(cell.text, &value.place)     ? TIME
               : px_parse_double(cell.text, &value.place) ? NUMBER
                                                          : TEXT;
  return value;
}

/* Beside a time, a number is epoch seconds, unless it is small enough to be 20240325. */
static bool are_comparable(ordered a, ordered b) {
  return a.kind == b.kind ||
         (a.kind != TEXT && b.kind != TEXT && fabs(a.kind == NUMBER ? a.place : b.place) >= 1e8);
}

static px_status reaches_bound(ordered value, ordered bound, bool *reaches, px_error *err) {
  static const char *const kinds[] = {"text", "a number", "a time"};
  uint64_t whole = 0, whole_bound = 0; /* these may have more digits than a double */
  if (value.kind == TEXT && px_number_is_missing(true, value.text)) return PX_OK;
  if (!are_comparable(value, bound))
    return PX_FAIL(err, PX_INVALID,
                   "--eval-after: the row has %s, but \"%.*s\" is %s\n  Write both as 2024-03-25 "
                   "09:00, or both as 1234.5.",
                   kinds[value.kind], PX_SPAN_ARGS(bound.text), kinds[bound.kind]);
  if (bound.kind == TEXT) {
    const int order =
        memcmp(value.text.at, bound.text.at, PX_MIN(value.text.size, bound.text.size));
    *reaches = order ? order > 0 : value.text.size >= bound.text.size;
  } else if (px_parse_u64(value.text, &whole) && px_parse_u64(bound.text, &whole_bound)) {
    *reaches = whole >= whole_bound;
  } else {
    *reaches = value.place >= bound.place;
  }
  return PX_OK;
}

static px_status mark_later(marker *self, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  const ordered bound = ordered_of((px_cell){.text = self->bound});
  for (const px_row *row = buffer->rows; row < PX_END(buffer->rows, buffer->n_rows); row++) {
    bool reaches = false;
    if (px_column_block_decode(&self->block, buffer, row, 1, err) != PX_OK ||
        reaches_bound(ordered_of(*px_cells(&self->block, self->column)), bound, &reaches, err) !=
            PX_OK)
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
  if (px_dataset_split_off(data, held, err) == PX_OK) return PX_OK;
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
  PX_TRY(px_dataset_number_rows(data, err));
  return data->n_rows ? PX_OK
                      : PX_FAIL(err, PX_INVALID, "--negative-share %g leaves no rows", share);
}
