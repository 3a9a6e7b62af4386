/* Only tables have fields to carry. */
#include "worker/data/formats/carrier.h"

#include "actors/base/memory.h"
#include "worker/data/formats/table_file.h"

px_status px_carrier_read(px_carrier *self, const px_schema *schema, const px_row_buffer *buffer,
                          const px_row *row, px_error *err) {
  const px_reader *reader = buffer->data->reader;
  const px_data_file *file = &buffer->data->files[row->file];
  self->count = reader->carry ? ((const px_table_file *)file->layout)->n_carried : 0;
  if (!self->count) return PX_OK;
  if (!self->texts) {
    PX_ALLOC(self->texts, self->count, err);
    PX_TRY(px_column_block_new(&self->block, reader, schema, true, err));
  }
  return reader->carry(&self->block, file, px_row_buffer_text(buffer, row), self->texts, err);
}

void px_carrier_free(px_carrier *self) {
  px_column_block_free(&self->block);
  free(self->texts);
}
