/* The index pass: counts rows and notes where each block of them starts.
 *
 * Each member scans a share of the bytes, from the first newline in it. That newline may be inside
 * a quoted field, so a member's start is only trusted once the one before it ended there; one that
 * guessed wrong scans again. */
#include "worker/data/reader/dataset.h"

#include "actors/base/memory.h"
#include "worker/data/reader/row_buffer.h"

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
    PX_RESERVE(self->data->blocks, self->capacity, block + 1, err);
    self->data->blocks[block] = (px_block_start){position, self->fingerprint};
  }
  self->next_row++;
  return PX_OK;
}

/* Scans the rows that start in [*position, until) and in one buffer, and moves *position behind
 * them. */
static px_status scan_buffer(scanner *self, uint64_t *position, uint64_t until, bool quoted,
                             px_error *err) {
  const px_data_file *file = px_dataset_file_at(self->data, *position);
  const uint64_t offset = file->begin + *position - file->position,
                 left = file->source.size - offset;
  const char separator = (char)(quoted ? file->separator : 0);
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
      if (px_file_takes(file, row)) {
        PX_TRY(note_row(self, *position + at, err));
        if (self->noting) self->fingerprint += px_row_fingerprint(file, row, 0, self->next_row - 1);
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

static px_status index_text(scanner *self, px_group *group, share *shares, px_error *err) {
  px_dataset *data = self->data;
  for (px_data_file *file = data->files; file < PX_END(data->files, data->n_files); file++)
    if (file->source.size)
      file->layout = px_hash_bytes(file->field_of, data->n_columns * sizeof(uint32_t), 0);
  if (group->size > 1)
    PX_TRY(count_shares(self, group, shares, err));
  else
    shares->end = data->size;
  self->next_row = 0;
  for (uint32_t rank = 0; rank < group->rank; rank++) self->next_row += shares[rank].n_rows;
  self->noting = true;
  PX_TRY(scan(self, &shares[group->rank], shares[group->rank].end, err));
  for (uint32_t rank = 0; rank < group->size; rank++) data->n_rows += shares[rank].n_rows;
  return PX_OK;
}

/* Notes where the blocks end, so that they can be read. */
static px_status close_index(scanner *self, px_error *err) {
  px_dataset *data = self->data;
  data->n_stored_rows = data->n_rows;
  PX_RESERVE(data->blocks, self->capacity, px_dataset_blocks(data) + 1, err);
  data->blocks[px_dataset_blocks(data)].position = data->size;
  return PX_OK;
}

static px_status fingerprint_block(scanner *self, px_row_buffer *buffer, uint64_t block,
                                   px_error *err) {
  self->data->blocks[block].fingerprint = self->fingerprint;
  buffer->size = buffer->n_rows = 0;
  PX_TRY(px_row_buffer_add(buffer, self->data, block, 0, PX_BLOCK_ROWS, err));
  self->fingerprint += px_row_buffer_fingerprint(buffer, self->data, buffer->rows, buffer->n_rows);
  return PX_OK;
}

/* Rows of one size are found without being read. Each member then reads a share of the blocks. */
static px_status index_records(scanner *self, const px_group *group, share *shares, px_error *err) {
  px_dataset *data = self->data;
  self->noting = true;
  for (uint64_t at = 0; at < data->size; at += px_dataset_file_at(data, at)->row_bytes)
    PX_TRY(note_row(self, at, err));
  data->n_rows = self->next_row;
  PX_TRY(close_index(self, err));
  const uint64_t n_each = PX_CEIL_DIV(px_dataset_blocks(data), group->size);
  for (uint64_t rank = 0, left = data->n_rows; rank < group->size; left -= shares[rank++].n_rows)
    shares[rank].n_rows = PX_MIN(left, n_each * PX_BLOCK_ROWS);
  px_row_buffer buffer = {0};
  px_status status = PX_OK;
  for (uint64_t block = n_each * group->rank;
       status == PX_OK && block < PX_MIN(n_each * (group->rank + 1), px_dataset_blocks(data));
       block++)
    status = fingerprint_block(self, &buffer, block, err);
  px_row_buffer_free(&buffer);
  return status;
}

/* Each member hands out the blocks that start in its share. Their fingerprints count from the start
 * of that share, so those of the earlier shares are added. */
static px_status exchange_blocks(const scanner *self, px_group *group, const share *shares,
                                 px_error *err) {
  px_dataset *data = self->data;
  uint64_t row = 0, before = 0;
  for (uint32_t rank = 0; rank < group->size; row += shares[rank++].n_rows) {
    const uint64_t first = PX_CEIL_DIV(row, PX_BLOCK_ROWS),
                   end = PX_CEIL_DIV(row + shares[rank].n_rows, PX_BLOCK_ROWS);
    uint64_t of_share = self->fingerprint;
    PX_TRY(px_group_broadcast(group, data->blocks + first, (end - first) * sizeof *data->blocks,
                              rank, err));
    PX_TRY(px_group_broadcast(group, &of_share, sizeof of_share, rank, err));
    for (uint64_t block = first; block < end; block++) data->blocks[block].fingerprint += before;
    before += of_share;
  }
  data->fingerprint = data->blocks[px_dataset_blocks(data)].fingerprint = before;
  return PX_OK;
}

static px_status index_rows(scanner *self, px_group *group, share *shares, px_error *err) {
  if (px_format_is_binary(self->data->format)) {
    PX_TRY(index_records(self, group, shares, err));
  } else {
    PX_TRY(index_text(self, group, shares, err));
    PX_TRY(close_index(self, err));
  }
  return exchange_blocks(self, group, shares, err);
}

px_status px_dataset_index(px_dataset *data, px_group *group, px_error *err) {
  scanner self = {.data = data};
  share *shares = NULL;
  PX_ALLOC(shares, group->size, err);
  const px_status status = index_rows(&self, group, shares, err);
  free(shares);
  free(self.buffer);
  return status;
}
