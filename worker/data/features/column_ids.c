/* It decodes the rows, and hashes that one column as parser.c does. */
#include "worker/data/features/column_ids.h"

#include "worker/data/columns/roles.h"
#include "worker/data/features/keys.h"
#include "worker/data/reader/walk.h"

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
} walker;

static px_status visit_cell(const walker *self, const px_column_block *block, px_cell cell,
                            px_error *err) {
  const px_key_space space = px_column_key_space(self->of.schema, self->of.column);
  const bool is_list = block->types[self->of.column] == PX_CELL_LIST;
  for (size_t i = 0; i < (is_list ? cell.run.count : 1); i++) {
    const px_span id =
        is_list ? block->items[cell.run.first + i] : px_id_text(self->of.schema->typed, cell.text);
    if (id.size) PX_TRY(self->visit(self->context, id, px_key_of(space, id.at, id.size), err));
  }
  return PX_OK;
}

static px_status visit_rows(void *context, const px_decoded *decoded, px_error *err) {
  const walker *self = context;
  const px_column_block *block = decoded->block;
  for (size_t row = 0; row < block->n_rows; row++)
    PX_TRY(visit_cell(self, block, px_cells(block, self->of.column)[row], err));
  return PX_OK;
}

px_status px_column_ids_visit(px_column_ids ids, px_group *group, px_id_visitor *visit,
                              void *context, px_error *err) {
  const px_row_walk walk = {ids.data, ids.schema, .sampled_blocks = ids.sampled_blocks};
  return px_walk_rows(walk, group, visit_rows, &(walker){ids, visit, context}, err);
}
