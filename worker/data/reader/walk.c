/* One row buffer and one column block serve the whole walk. */
#include "worker/data/reader/walk.h"

#include "worker/data/reader/sample.h"

typedef struct {
  px_row_walk walk;
  px_row_visitor *visit;
  void *context;
  px_row_buffer buffer;
  px_column_block block;
} walker;

static px_status visit_buffer(walker *self, px_error *err) {
  px_row_buffer *buffer = &self->buffer;
  px_column_block *block = &self->block;
  if (self->walk.drops_bad)
    buffer->n_rows = px_rows_drop_bad(buffer->data, buffer->rows, buffer->n_rows);
  for (size_t first = 0; first < buffer->n_rows; first += block->n_rows) {
    const px_row *rows = buffer->rows + first;
    const px_status status =
        px_column_block_decode(block, buffer, rows, buffer->n_rows - first, err);
    if (status == PX_INVALID && self->walk.sampled_blocks) return PX_OK;
    if (status != PX_OK) return px_row_locate(buffer, rows + block->n_rows, err);
    PX_TRY(self->visit(self->context, &(px_decoded){block, buffer, rows}, err));
  }
  return PX_OK;
}

static px_status visit_blocks(walker *self, px_group *group, px_error *err) {
  const px_dataset *data = self->walk.data;
  const uint64_t most = self->walk.sampled_blocks,
                 n_blocks = px_sample_blocks(data, most ? most : UINT64_MAX);
  PX_TRY(px_column_block_new(&self->block, data->reader, self->walk.schema, self->walk.raw, err));
  for (uint64_t i = 0; i < n_blocks; i++) {
    PX_TRY(px_sample_read(&self->buffer, data, i, n_blocks, err));
    PX_TRY(visit_buffer(self, err));
    PX_TRY(px_group_at_work(group, err));
  }
  return PX_OK;
}

px_status px_walk_rows(px_row_walk walk, px_group *group, px_row_visitor *visit, void *context,
                       px_error *err) {
  walker self = {walk, visit, .context = context};
  const px_status status = visit_blocks(&self, group, err);
  px_column_block_free(&self.block);
  px_row_buffer_free(&self.buffer);
  return status;
}
