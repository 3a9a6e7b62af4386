/* The index pass: counts rows and notes where each block of them starts.
 *
 * Each member scans a share of the bytes, from the first newline in it. That newline may be inside
 * a quoted field, so a member's start is only trusted once the one before it ended there; one that
 * guessed wrong scans again. */
#include "worker/data/dataset.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/window.h"

enum { READ_BYTES = 1 << 18 };

typedef struct {
  px_dataset *data;
  char *buffer;
  size_t buffer_bytes, capacity;
  uint64_t next_row, fingerprint;
  bool noting; /* the row numbers are the true ones, so block starts are recorded */
} scanner;

typedef struct {
  uint64_t start, end, n_rows;
  uint64_t failed;
} share;

static px_status note_row(scanner *self, uint64_t position, px_error *err) {
  if (self->noting && self->next_row % PX_BLOCK_ROWS == 0) {
    const size_t block = self->next_row / PX_BLOCK_ROWS;
    PX_RESERVE(self->data->block_positions, self->capacity, block + 1, err);
    self->data->block_positions[block] = position;
  }
  self->next_row++;
  return PX_OK;
}

/* A sum, so that the members can take it in parts. `meaning` is what else decides how the bytes are
 * read. */
static void fingerprint_row(scanner *self, px_span row, uint64_t number, uint64_t meaning) {
  self->fingerprint += px_random(px_hash_bytes(row.at, row.size, 0) + meaning, number);
}

/* Scans the rows that start in [*position, until) and in one buffer, and moves *position behind
 * them. */
static px_status scan_buffer(scanner *self, uint64_t *position, uint64_t until, bool quoted,
                             px_error *err) {
  const px_data_file *file = px_dataset_file_at(self->data, *position);
  const uint64_t offset = file->begin + *position - file->position,
                 left = file->source.size - offset;
  const char separator = (char)(quoted ? file->separator : 0);
  const uint64_t layout =
      px_hash_bytes(file->field_of, self->data->n_columns * sizeof(uint32_t), 0);
  for (size_t wanted = READ_BYTES; wanted <= PX_MAX_ROW_BYTES; wanted *= 2) {
    const size_t size = PX_MIN(wanted, left);
    PX_RESERVE(self->buffer, self->buffer_bytes, size, err);
    PX_TRY(px_source_read(&file->source, offset, self->buffer, size, err));
    size_t at = 0;
    while (at < size && *position + at < until) {
      const char *stop = px_row_end(self->buffer + at, self->buffer + size, separator);
      if (!stop && size < left) break;
      const px_span row = {self->buffer + at,
                           stop ? (size_t)(stop - self->buffer) - at : size - at};
      if (!px_row_is_blank(row, file->separator)) {
        if (self->noting) fingerprint_row(self, row, self->next_row, layout);
        PX_TRY(note_row(self, *position + at, err));
      }
      at += row.size + (stop != NULL);
    }
    *position += at;
    if (at) return PX_OK;
  }
  px_error_set(err, PX_INVALID, "a row is longer than %d MB\n  Look for a quote that never closes.",
               PX_MAX_ROW_BYTES >> 20);
  px_source_locate(&file->source, offset, err);
  return PX_INVALID;
}

static px_status scan(scanner *self, share *mine, uint64_t until, px_error *err) {
  const uint64_t first_row = self->next_row;
  for (mine->end = mine->start; mine->end < until;)
    PX_TRY(scan_buffer(self, &mine->end, until, true, err));
  mine->n_rows = self->next_row - first_row;
  return PX_OK;
}

static uint64_t boundary(const px_dataset *data, const px_group *group, uint32_t rank) {
  return rank == group->size ? data->size : data->size / group->size * rank;
}

static px_status count_shares(scanner *self, px_group *group, share *shares, px_error *err) {
  const uint64_t from = boundary(self->data, group, group->rank),
                 until = boundary(self->data, group, group->rank + 1);
  share mine = {.start = from ? from - 1 : 0};
  if (from) PX_TRY(scan_buffer(self, &mine.start, from, false, err));
  px_error failure = {PX_OK, ""};
  for (bool stale = true;;) {
    if (stale) mine.failed = scan(self, &mine, until, &failure) != PX_OK;
    PX_TRY(px_group_gather(group, &mine, sizeof mine, shares, err));
    uint32_t n_trusted = 0;
    for (; n_trusted < group->size &&
           shares[n_trusted].start == (n_trusted ? shares[n_trusted - 1].end : 0);
         n_trusted++) {
      if (!shares[n_trusted].failed) continue;
      *err = failure;
      return px_group_agree(group, n_trusted == group->rank ? failure.status : PX_OK, err);
    }
    if (n_trusted == group->size) return PX_OK;
    stale =
        group->rank && mine.start != shares[group->rank - 1].end && !shares[group->rank - 1].failed;
    if (stale) mine.start = shares[group->rank - 1].end;
  }
}

static px_status index_together(scanner *self, px_group *group, share *shares, px_error *err) {
  px_dataset *data = self->data;
  PX_TRY(count_shares(self, group, shares, err));
  for (uint32_t rank = 0; rank < group->size; rank++) {
    if (rank == group->rank) self->next_row = data->n_rows;
    data->n_rows += shares[rank].n_rows;
  }
  PX_RESERVE(data->block_positions, self->capacity, px_dataset_blocks(data), err);
  self->noting = true;
  PX_TRY(scan(self, &shares[group->rank], shares[group->rank].end, err));
  uint64_t row = 0;
  for (uint32_t rank = 0; rank < group->size; row += shares[rank++].n_rows) {
    const uint64_t first = PX_CEIL_DIV(row, PX_BLOCK_ROWS),
                   end = PX_CEIL_DIV(row + shares[rank].n_rows, PX_BLOCK_ROWS);
    PX_TRY(px_group_broadcast(group, data->block_positions + first,
                              (end - first) * sizeof(uint64_t), rank, err));
  }
  return PX_OK;
}

static px_status index_rows(scanner *self, px_group *group, share *shares, px_error *err) {
  px_dataset *data = self->data;
  if (!px_format_is_binary(data->format) && group->size > 1)
    return index_together(self, group, shares, err);
  self->noting = true;
  if (!px_format_is_binary(data->format))
    PX_TRY(scan(self, shares, data->size, err));
  else
    for (uint64_t at = 0; at < data->size; at += px_dataset_file_at(data, at)->row_bytes)
      PX_TRY(note_row(self, at, err));
  data->n_rows = self->next_row;
  return PX_OK;
}

/* Rows of one size are indexed without being read, so this reads a share of them. */
static px_status fingerprint_records(scanner *self, const px_group *group, px_error *err) {
  px_window window = {0};
  px_status status = PX_OK;
  for (uint64_t block = group->rank; status == PX_OK && block < px_dataset_blocks(self->data);
       block += group->size) {
    window.size = window.n_rows = 0;
    status = px_window_add(&window, self->data, block, 0, PX_BLOCK_ROWS, err);
    for (size_t i = 0; status == PX_OK && i < window.n_rows; i++)
      fingerprint_row(self, px_window_text(&window, &window.rows[i]), block * PX_BLOCK_ROWS + i,
                      window.rows[i].label);
  }
  px_window_free(&window);
  return status;
}

px_status px_dataset_index(px_dataset *data, px_group *group, px_error *err) {
  scanner self = {.data = data};
  share *shares = NULL;
  PX_ALLOC(shares, group->size, err);
  const px_status status = index_rows(&self, group, shares, err);
  free(shares);
  free(self.buffer);
  PX_TRY(status);
  data->n_stored_rows = data->n_rows;
  PX_RESERVE(data->block_positions, self.capacity, px_dataset_blocks(data) + 1, err);
  data->block_positions[px_dataset_blocks(data)] = data->size;
  if (px_format_is_binary(data->format)) PX_TRY(fingerprint_records(&self, group, err));
  data->fingerprint = self.fingerprint;
  return px_group_sum_counts(group, &data->fingerprint, 1, err);
}
