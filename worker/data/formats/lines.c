/* Each member scans a share of the bytes, from the first newline in it. That newline may be inside
 * a quoted field, so a member's start is only trusted once the one before it ended there; one that
 * guessed wrong scans again. */
#include "worker/data/formats/lines.h"

#include "actors/base/memory.h"
#include "worker/data/formats/table_file.h"

enum { READ_BYTES = 1 << 18 };

static const px_table_file *table_of(const px_data_file *file) {
  static const px_table_file plain = {0};
  return file->layout ? file->layout : &plain;
}

/* As when files were joined: the second may bring its byte order mark. */
static bool repeats_header(const px_table_file *table, px_span line) {
  if (line.size >= 3 && memcmp(line.at, "\xef\xbb\xbf", 3) == 0) line.at += 3, line.size -= 3;
  line.size -= line.size && line.at[line.size - 1] == '\r';
  return line.size == table->header_line.size &&
         px_hash_bytes(line.at, line.size, 0) == table->header_line.hash;
}

/* In a table of one column, an empty record is an empty line. */
static bool is_row(const px_table_file *table, px_span line) {
  const px_syntax syntax = table->syntax;
  if (!px_row_is_blank(line, syntax.separator)) return !repeats_header(table, line);
  return table->keeps_empty &&
         (table->n_fields == 1 || (!syntax.blanks && memchr(line.at, syntax.separator, line.size)));
}

/* Scans the rows that start in [*position, until) and in one buffer, and moves *position behind
 * them. */
static px_status scan_buffer(px_indexer *self, uint64_t *position, uint64_t until, bool quoted,
                             px_error *err) {
  const px_data_file *file = px_dataset_file_at(self->data, *position);
  const uint64_t offset = file->begin + *position - file->position,
                 left = file->source.size - offset;
  const px_syntax syntax = quoted ? table_of(file)->syntax : (px_syntax){0};
  for (size_t wanted = READ_BYTES; wanted <= PX_MAX_ROW_BYTES; wanted *= 2) {
    const size_t size = PX_MIN(wanted, left);
    PX_RESERVE(self->buffer, self->buffer_bytes, size, err);
    PX_TRY(px_source_read(&file->source, offset, self->buffer, size, err));
    size_t at = 0;
    while (at < size && *position + at < until) {
      const char *stop = px_row_end(self->buffer + at, self->buffer + size, syntax);
      if (!stop && size < left) break;
      const px_span row = {self->buffer + at,
                           stop ? (size_t)(stop - self->buffer) - at : size - at};
      if (is_row(table_of(file), row)) {
        PX_TRY(px_index_note_row(self, *position + at, err));
        if (self->noting) self->fingerprint += px_row_fingerprint(file, row, 0, self->next_row - 1);
      }
      at += row.size + (stop != NULL);
    }
    *position += at;
    if (at) return PX_OK;
  }
  px_error_set(
      err, PX_INVALID,
      "a row is longer than %d MB\n  Look for a quote that never closes, or give --quote none.",
      PX_MAX_ROW_BYTES >> 20);
  px_source_locate(&file->source, offset, err);
  return PX_INVALID;
}

static px_status scan(px_indexer *self, px_row_share *mine, uint64_t until, px_error *err) {
  const uint64_t first_row = self->next_row;
  for (mine->end = mine->start; mine->end < until;)
    PX_TRY(scan_buffer(self, &mine->end, until, true, err));
  mine->n_rows = self->next_row - first_row;
  return PX_OK;
}

static uint64_t boundary(const px_dataset *data, const px_group *group, uint32_t rank) {
  return rank == group->size ? data->size : data->size / group->size * rank;
}

static px_status count_shares(px_indexer *self, px_group *group, px_row_share *shares,
                              px_error *err) {
  const uint64_t from = boundary(self->data, group, group->rank),
                 until = boundary(self->data, group, group->rank + 1);
  px_row_share mine = {.start = from ? from - 1 : 0};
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

px_status px_lines_index(px_indexer *self, px_group *group, px_error *err) {
  px_dataset *data = self->data;
  px_row_share *shares = self->shares;
  if (group->size > 1)
    PX_TRY(count_shares(self, group, shares, err));
  else
    shares->end = data->size;
  self->next_row = 0;
  for (uint32_t rank = 0; rank < group->rank; rank++) self->next_row += shares[rank].n_rows;
  self->noting = true;
  PX_TRY(scan(self, &shares[group->rank], shares[group->rank].end, err));
  for (uint32_t rank = 0; rank < group->size; rank++) data->n_rows += shares[rank].n_rows;
  return px_index_close(self, err);
}

bool px_lines_have_header(const px_data_file *file) { return table_of(file)->has_header; }

size_t px_lines_whole(const px_data_file *file, px_span text) {
  const char *at = text.at;
  for (const char *stop; (stop = px_row_end(at, text.at + text.size, table_of(file)->syntax));)
    at = stop + 1;
  return (size_t)(at - text.at);
}

px_status px_lines_cut(px_row_buffer *buffer, const px_data_file *file, px_row row, px_error *err) {
  const px_table_file *table = table_of(file);
  for (; row.at < buffer->size; row.at += row.size + 1, row.position += row.size + 1) {
    const char *at = buffer->bytes + row.at,
               *stop = px_row_end(at, buffer->bytes + buffer->size, table->syntax);
    row.size = (uint32_t)(stop ? (size_t)(stop - at) : buffer->size - row.at);
    if (!is_row(table, (px_span){at, row.size})) continue;
    PX_RESERVE(buffer->rows, buffer->row_capacity, buffer->n_rows + 1, err);
    buffer->rows[buffer->n_rows++] = row;
  }
  return PX_OK;
}
