/* Reads blocks and cuts them into rows. */
#include "worker/data/reader/row_buffer.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"
#include "worker/data/formats/idx.h"

#include <inttypes.h>

static px_status cut_rows(px_row_buffer *buffer, const px_data_file *file, px_row row, size_t end,
                          px_error *err) {
  while (row.at < end) {
    const char *at = buffer->bytes + row.at;
    const char *stop = file->row_bytes ? at + file->row_bytes
                                       : px_row_end(at, buffer->bytes + end, file->separator);
    row.size = (uint32_t)(stop ? (size_t)(stop - at) : end - row.at);
    if (file->row_bytes || px_file_takes(file, (px_span){at, row.size})) {
      PX_RESERVE(buffer->rows, buffer->row_capacity, buffer->n_rows + 1, err);
      buffer->rows[buffer->n_rows++] = row;
    }
    const size_t advance = row.size + (size_t)!file->row_bytes;
    row.at += advance;
    row.position += advance;
  }
  return PX_OK;
}

/* Appends the rows of [position, end), which lie in one file. */
static px_status add_piece(px_row_buffer *buffer, const px_dataset *data, const px_data_file *file,
                           uint64_t position, uint64_t end, px_error *err) {
  const size_t at = buffer->size, size = end - position, first_row = buffer->n_rows;
  PX_RESERVE(buffer->bytes, buffer->capacity, at + size + PX_TEXT_PADDING, err);
  PX_TRY(px_source_read(&file->source, file->begin + position - file->position, buffer->bytes + at,
                        size, err));
  buffer->size += size;
  memset(buffer->bytes + buffer->size, 0, PX_TEXT_PADDING);
  const px_row first = {
      .at = at, .position = position, .file = (uint32_t)(file - data->files) & 0xffffffU};
  PX_TRY(cut_rows(buffer, file, first, buffer->size, err));
  if (!file->labels.is_open) return PX_OK;
  uint8_t labels[PX_BLOCK_ROWS];
  const size_t count = buffer->n_rows - first_row;
  PX_TRY(px_source_read(&file->labels,
                        PX_IDX_LABELS_BEGIN + (position - file->position) / file->row_bytes, labels,
                        count, err));
  for (size_t i = 0; i < count; i++) buffer->rows[first_row + i].label = labels[i];
  return PX_OK;
}

uint64_t px_row_buffer_fingerprint(const px_row_buffer *buffer, const px_dataset *data,
                                   const px_row *rows, size_t n_rows) {
  uint64_t sum = 0;
  for (const px_row *row = rows; row < PX_END(rows, n_rows); row++)
    sum += px_row_fingerprint(&data->files[row->file], px_row_buffer_text(buffer, row), row->label,
                              row->number);
  return sum;
}

/* Hashing every row again would slow each epoch, so that is done only in files that were touched.
 * They are asked after the read, so that a write during it shows too. */
static px_status add_stored_block(px_row_buffer *buffer, const px_dataset *data, uint64_t block,
                                  px_error *err) {
  const size_t before = buffer->n_rows;
  const px_block_start start = data->blocks[block], stop = data->blocks[block + 1];
  const px_source *touched = NULL;
  for (uint64_t position = start.position; position < stop.position;) {
    const px_data_file *file = px_dataset_file_at(data, position);
    const uint64_t piece_end = PX_MIN(stop.position, px_file_end(file));
    PX_TRY(add_piece(buffer, data, file, position, piece_end, err));
    if (px_source_was_touched(&file->labels)) touched = &file->labels;
    if (px_source_was_touched(&file->source)) touched = &file->source;
    position = piece_end;
  }
  for (size_t i = before; i < buffer->n_rows; i++)
    buffer->rows[i].number = block * PX_BLOCK_ROWS + i - before;
  const bool indexing = !data->fingerprint;
  if (buffer->n_rows - before ==
          PX_MIN(data->n_stored_rows - block * PX_BLOCK_ROWS, PX_BLOCK_ROWS) &&
      (!touched || indexing ||
       px_row_buffer_fingerprint(buffer, data, buffer->rows + before, buffer->n_rows - before) ==
           stop.fingerprint - start.fingerprint))
    return PX_OK;
  return PX_FAIL(err, PX_IO,
                 "%s changed while it was being read\n  Write new data to another file, and rename "
                 "that into place.",
                 touched ? touched->path : px_dataset_file_at(data, start.position)->source.path);
}

/* Appends `count` selected rows from the stored row `from` on, and keeps only their bytes. */
static px_status add_selected(px_row_buffer *buffer, const px_dataset *data, uint64_t from,
                              size_t count, px_error *err) {
  size_t n_bad_before = px_count_below(data->selection.bad, data->selection.n_bad, from);
  for (uint64_t block = from / PX_BLOCK_ROWS; count; block++) {
    const size_t before = buffer->n_rows;
    size_t size = buffer->size;
    PX_TRY(add_stored_block(buffer, data, block, err));
    const size_t n_read = buffer->n_rows - before;
    buffer->n_rows = before;
    for (size_t i = 0; i < n_read && count; i++) {
      px_row row = buffer->rows[before + i];
      if (row.number < from || !px_selection_takes(&data->selection, row.number, &n_bad_before))
        continue;
      memmove(buffer->bytes + size, buffer->bytes + row.at, row.size);
      row.at = size;
      size += row.size;
      buffer->rows[buffer->n_rows++] = row;
      count--;
    }
    buffer->size = size;
  }
  return PX_OK;
}

px_status px_row_buffer_add(px_row_buffer *buffer, const px_dataset *data, uint64_t block,
                            size_t first, size_t end, px_error *err) {
  const size_t before = buffer->n_rows,
               count = PX_MIN(PX_MIN(data->n_rows - block * PX_BLOCK_ROWS, PX_BLOCK_ROWS), end);
  const uint64_t *starts = data->selection.block_starts;
  PX_TRY(starts ? add_selected(buffer, data, starts[block], count, err)
                : add_stored_block(buffer, data, block, err));
  buffer->n_rows = before + count - first;
  memmove(buffer->rows + before, buffer->rows + before + first, (count - first) * sizeof(px_row));
  return PX_OK;
}

void px_row_buffer_free(px_row_buffer *buffer) {
  free(buffer->bytes);
  free(buffer->rows);
  free(buffer->dealt);
  *buffer = (px_row_buffer){0};
}

px_status px_row_locate(const px_dataset *data, const px_row *row, px_error *err) {
  const px_data_file *file = &data->files[row->file];
  const uint64_t offset = row->position - file->position;
  if (file->row_bytes)
    px_error_prefix(err, "%s: %s %" PRIu64 ": ", file->source.path,
                    data->format == PX_FORMAT_IDX ? "image" : "row", offset / file->row_bytes + 1);
  else
    px_source_locate(&file->source, file->begin + offset, err);
  return err->status;
}
