/* It decodes the rows, and hashes that one column as parser.c does. */
#include "worker/data/features/column_ids.h"

#include "worker/data/columns/roles.h"
#include "worker/data/features/keys.h"
#include "worker/data/features/sample.h"

px_status px_id_column_find(const px_schema *schema, px_span name, uint32_t *column,
                            px_error *err) {
  if (!px_format_has_columns(schema->format))
    return PX_FAIL(err, PX_INVALID, "%s data has no columns to name",
                   px_format_names[schema->format]);
  PX_TRY(px_column_find(schema, name, column, err));
  const uint32_t role = schema->columns[*column].role;
  if (role == PX_CATEGORICAL || role == PX_LIST) return PX_OK;
  px_error_set(err, PX_INVALID, "%s", "");
  px_schema_name_column(schema, *column, err);
  px_error_append(err, " has the type %s, and so no ids", px_role_names[role]);
  if (role == PX_NUMERIC_COLUMN)
    px_error_append(err, "\n  To train on its numbers as ids, name it in --categorical.");
  return PX_INVALID;
}

typedef struct {
  px_column_ids of;
  px_id_visitor *visit;
  void *context;
  px_row_buffer buffer;
  px_column_block block;
} walker;

static px_status visit_cell(const walker *self, px_cell cell, px_error *err) {
  const px_key_space space = px_column_key_space(self->of.schema, self->of.column);
  const bool is_list = self->block.types[self->of.column] == PX_CELL_LIST;
  for (size_t i = 0; i < (is_list ? cell.run.count : 1); i++) {
    const px_span id = is_list ? self->block.items[cell.run.first + i]
                               : px_id_text(self->of.schema->typed, cell.text);
    if (id.size) PX_TRY(self->visit(self->context, id, px_key_of(space, id.at, id.size), err));
  }
  return PX_OK;
}

static px_status visit_buffer(walker *self, px_error *err) {
  const px_row_buffer *buffer = &self->buffer;
  px_column_block *block = &self->block;
  for (size_t first = 0; first < buffer->n_rows; first += block->n_rows) {
    const px_row *rows = buffer->rows + first;
    const px_status status =
        px_column_block_decode(block, buffer, rows, buffer->n_rows - first, err);
    if (status == PX_INVALID && self->of.sampled_blocks) return PX_OK;
    if (status != PX_OK) return px_row_locate(buffer, rows + block->n_rows, err);
    for (size_t row = 0; row < block->n_rows; row++)
      PX_TRY(visit_cell(self, px_cells(block, self->of.column)[row], err));
  }
  return PX_OK;
}

static px_status walk(walker *self, px_group *group, px_error *err) {
  const px_dataset *data = self->of.data;
  const uint64_t most = self->of.sampled_blocks,
                 n_blocks = px_sample_blocks(data, most ? most : UINT64_MAX);
  PX_TRY(px_column_block_new(&self->block, data->reader, self->of.schema, false, err));
  for (uint64_t i = 0; i < n_blocks; i++) {
    PX_TRY(px_sample_read(&self->buffer, data, i, n_blocks, err));
    PX_TRY(visit_buffer(self, err));
    PX_TRY(px_group_at_work(group, err));
  }
  return PX_OK;
}

px_status px_column_ids_visit(px_column_ids ids, px_group *group, px_id_visitor *visit,
                              void *context, px_error *err) {
  walker self = {ids, visit, .context = context};
  const px_status status = walk(&self, group, err);
  px_column_block_free(&self.block);
  px_row_buffer_free(&self.buffer);
  return status;
}
