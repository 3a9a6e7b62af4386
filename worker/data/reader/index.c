/* Gathers what the members found. */
#include "worker/data/reader/index.h"

#include "actors/base/memory.h"

px_status px_index_note_row(px_indexer *self, uint64_t position, px_error *err) {
  if (self->noting && self->next_row % PX_BLOCK_ROWS == 0) {
    const size_t block = self->next_row / PX_BLOCK_ROWS;
    PX_RESERVE(self->data->blocks, self->capacity, block + 1, err);
    self->data->blocks[block] = (px_block_start){position, self->fingerprint};
  }
  self->next_row++;
  return PX_OK;
}

px_status px_index_close(px_indexer *self, px_error *err) {
  px_dataset *data = self->data;
  data->n_stored_rows = data->n_rows;
  PX_RESERVE(data->blocks, self->capacity, px_dataset_blocks(data) + 1, err);
  data->blocks[px_dataset_blocks(data)].position = data->size;
  return PX_OK;
}

/* Each member hands out the blocks that start in its share. Their fingerprints count from the start
 * of that share, so those of the earlier shares are added. */
static px_status exchange_blocks(const px_indexer *self, px_group *group,
                                 const px_row_share *shares, px_error *err) {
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

static px_status index_rows(px_indexer *self, px_group *group, px_error *err) {
  PX_ALLOC(self->shares, group->size, err);
  PX_TRY(self->data->reader->index(self, group, err));
  return exchange_blocks(self, group, self->shares, err);
}

px_status px_dataset_index(px_dataset *data, px_group *group, px_error *err) {
  px_indexer self = {.data = data};
  const px_status status = index_rows(&self, group, err);
  free(self.shares);
  free(self.buffer);
  return status;
}
