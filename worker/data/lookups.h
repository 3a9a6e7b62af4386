/* A batch's integers for an imported model, and the rows that they name in its tables.
 *
 * A row of PX_BATCH_INTEGERS has the integer inputs, and then for each of the schema's lookups the
 * place of its key among its table's. PX_BATCH_KEYS and PX_BATCH_KEY_SPANS have a section for each
 * table (px_section). */
#pragma once

#include "worker/spec/batch.h"
#include "worker/spec/schema.h"

typedef struct {
  const px_schema *schema;
  size_t n_items, width, n_rows;
  int64_t *integers;
  uint64_t *keys;
  px_id_span *spans;
  size_t integer_capacity, key_capacity, span_capacity;
  px_batch table; /* the ids of one at a time */
} px_lookups;

px_lookups px_lookups_for(const px_schema *schema);
void px_lookups_free(px_lookups *self);

/* Changes the max shapes of a batch with no ids. */
void px_lookups_max_shapes(const px_schema *schema, px_shape max_shapes[PX_BATCH_TENSORS]);

static inline int64_t px_most_keys(const px_keyed_table *table, int64_t n_rows) {
  return table->averaged ? 1 : n_rows * table->n_lookups;
}

PX_MUST_CHECK px_status px_lookups_begin(px_lookups *self, size_t n_rows, px_error *err);

static inline int64_t *px_lookups_row(const px_lookups *self, size_t row) {
  return self->integers + row * self->width;
}

/* Fails if the row names one that a table lacks. */
PX_MUST_CHECK px_status px_lookups_check(const px_lookups *self, size_t row, px_error *err);

/* Points the three tensors at the result. */
PX_MUST_CHECK px_status px_lookups_finish(px_lookups *self, px_tensor tensors[PX_BATCH_TENSORS],
                                          px_error *err);
