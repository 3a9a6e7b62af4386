/* Rows of one size are found without being read. */
#include "worker/data/formats/records.h"

#include "actors/base/memory.h"

static px_status fingerprint_block(px_indexer *self, px_row_buffer *buffer, uint64_t block,
                                   px_error *err) {
  self->data->blocks[block].fingerprint = self->fingerprint;
  PX_TRY(px_row_buffer_read(buffer, self->data, block, err));
  self->fingerprint += px_row_buffer_fingerprint(buffer, buffer->rows, buffer->n_rows);
  return PX_OK;
}

/* Each member reads a share of the blocks, for their fingerprints. */
px_status px_records_index(px_indexer *self, px_group *group, px_error *err) {
  px_dataset *data = self->data;
  px_row_share *shares = self->shares;
  self->noting = true;
  for (px_data_file *file = data->files; file < PX_END(data->files, data->n_files); file++) {
    file->first_row = self->next_row;
    for (uint64_t at = file->position; at < px_file_end(file); at += file->row_bytes)
      PX_TRY(px_index_note_row(self, at, err));
  }
  data->n_rows = self->next_row;
  PX_TRY(px_index_close(self, err));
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

px_status px_records_cut(px_row_buffer *buffer, const px_data_file *file, px_row row,
                         px_error *err) {
  for (row.size = file->row_bytes; row.at < buffer->size;
       row.at += row.size, row.position += row.size) {
    PX_RESERVE(buffer->rows, buffer->row_capacity, buffer->n_rows + 1, err);
    buffer->rows[buffer->n_rows++] = row;
  }
  return PX_OK;
}
