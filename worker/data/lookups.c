/* Each table's ids are made unique as a batch of their own. */
#include "worker/data/lookups.h"

#include "actors/base/memory.h"

#include <inttypes.h>
#include <string.h>

px_lookups px_lookups_for(const px_schema *schema) {
  const size_t n_items = px_schema_items(schema, true);
  return (px_lookups){schema, n_items, .width = n_items + schema->n_lookups};
}

void px_lookups_free(px_lookups *self) {
  px_batch_free(&self->table);
  free(self->integers);
  free(self->keys);
  free(self->spans);
}

static int64_t most_in_all(const px_schema *schema, int64_t n_rows) {
  int64_t count = schema->n_tables + 1;
  for (uint32_t i = 0; i < schema->n_tables; i++) count += px_most_keys(&schema->tables[i], n_rows);
  return count;
}

void px_lookups_max_shapes(const px_schema *schema, px_shape max_shapes[PX_BATCH_TENSORS]) {
  max_shapes[PX_BATCH_INTEGERS].dims[1] = (int64_t)px_lookups_for(schema).width;
  max_shapes[PX_BATCH_KEYS].dims[0] = max_shapes[PX_BATCH_KEY_SPANS].dims[0] =
      most_in_all(schema, max_shapes[PX_BATCH_INTEGERS].dims[0]);
}

px_status px_lookups_begin(px_lookups *self, size_t n_rows, px_error *err) {
  PX_RESERVE(self->integers, self->integer_capacity, n_rows * self->width, err);
  self->n_rows = n_rows;
  return PX_OK;
}

/* An index below 0 counts from the table's end. */
static uint64_t key_of(const px_keyed_table *table, const px_lookup *lookup,
                       const int64_t *integers) {
  const uint64_t key = (uint64_t)integers[lookup->item] + lookup->offset;
  return !table->grows && (int64_t)key < 0 ? key + table->rows : key;
}

static px_status refuse(const px_schema *schema, const px_keyed_table *table,
                        const px_lookup *lookup, int64_t given, px_error *err) {
  const px_model_input *input = schema->inputs;
  while (!input->integers || lookup->item >= input->first + px_input_items(input)) input++;
  return PX_FAIL(
      err, PX_INVALID, "item %u of \"%s\" is %" PRId64 ", but its table has %" PRIu64 " rows\n  %s",
      lookup->item - input->first + 1, input->name, given, table->rows - lookup->offset,
      schema->n_columns ? "Fix the row, or name the column in --categorical for a table that grows."
                        : "Fix the row, or export a larger table.");
}

px_status px_lookups_check(const px_lookups *self, size_t row, px_error *err) {
  const int64_t *integers = px_lookups_row(self, row);
  const px_lookup *lookup = self->schema->lookups;
  if (!self->schema->n_lookups) return PX_OK;
  for (const px_keyed_table *table = self->schema->tables;
       table < PX_END(self->schema->tables, self->schema->n_tables); lookup += table++->n_lookups)
    for (uint32_t i = 0; !table->grows && i < table->n_lookups; i++)
      if (key_of(table, &lookup[i], integers) >= table->rows)
        return refuse(self->schema, table, &lookup[i], integers[lookup[i].item], err);
  return PX_OK;
}

static px_status add_section(px_lookups *self, const px_keyed_table *table, size_t first_lookup,
                             uint64_t *end, px_error *err) {
  px_batch *batch = &self->table;
  const px_lookup *lookups = PX_END(self->schema->lookups, first_lookup);
  px_tensor found[PX_BATCH_TENSORS];
  PX_TRY(px_batch_begin(batch, 1, 0, err));
  PX_TRY(px_batch_reserve_ids(batch, (size_t)px_most_keys(table, (int64_t)self->n_rows), err));
  if (table->averaged) px_batch_add_id(batch, 0, 0, 1);
  for (size_t row = 0; row < self->n_rows; row++)
    for (uint32_t i = 0; i < table->n_lookups; i++)
      px_batch_add_id(batch, key_of(table, &lookups[i], px_lookups_row(self, row)), 0, 1);
  *batch->row_spans = (px_id_span){0, (uint32_t)batch->n_ids};
  PX_TRY(px_batch_finish(batch, found, err));
  const px_id *id = batch->ids;
  for (size_t row = 0; row < self->n_rows; row++)
    for (uint32_t i = 0; i < table->n_lookups; i++)
      px_lookups_row(self, row)[self->n_items + first_lookup + i] = id++->index;
  const size_t count = (size_t)px_rows(&found[PX_BATCH_KEYS]);
  memcpy(self->keys + *end, batch->keys, count * sizeof *self->keys);
  memcpy(self->spans + *end, batch->key_spans, count * sizeof *self->spans);
  *end += count;
  return PX_OK;
}

px_status px_lookups_finish(px_lookups *self, px_tensor tensors[PX_BATCH_TENSORS], px_error *err) {
  const px_schema *schema = self->schema;
  const size_t most = (size_t)most_in_all(schema, (int64_t)self->n_rows);
  PX_RESERVE(self->keys, self->key_capacity, most, err);
  PX_RESERVE(self->spans, self->span_capacity, most, err);
  uint64_t end = self->keys[0] = schema->n_tables + 1;
  memset(self->spans, 0, end * sizeof *self->spans);
  for (uint32_t i = 0, first = 0; i < schema->n_tables; first += schema->tables[i++].n_lookups) {
    PX_TRY(add_section(self, &schema->tables[i], first, &end, err));
    self->keys[i + 1] = end;
  }
  tensors[PX_BATCH_INTEGERS] =
      (px_tensor){px_matrix(PX_I64, (int64_t)self->n_rows, (int64_t)self->width), self->integers};
  tensors[PX_BATCH_KEYS] = (px_tensor){px_matrix(PX_U64, (int64_t)end, 1), self->keys};
  tensors[PX_BATCH_KEY_SPANS] = (px_tensor){px_matrix(PX_U32, (int64_t)end, 2), self->spans};
  return PX_OK;
}
