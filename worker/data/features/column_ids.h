/* The ids that one categorical or list column has in some data, with a built-in model's keys. */
#pragma once

#include "worker/data/reader/row_buffer.h"

/* Finds a column by its name or number, and fails unless its ids are texts with embeddings. */
PX_MUST_CHECK px_status px_id_column_find(const px_schema *schema, px_span name, uint32_t *column,
                                          px_error *err);

/* `id` is in the spelling that is hashed, and lasts only for the call. */
typedef px_status px_id_visitor(void *context, px_span id, uint64_t key, px_error *err);

typedef struct {
  const px_dataset *data;
  const px_schema *schema;
  uint32_t column;
  /* Unless 0, only so many evenly spaced blocks are read, each up to its first bad row. */
  uint64_t sampled_blocks;
} px_column_ids;

/* Visits every occurrence in the order of the rows. A missing value is no id. It calls
 * px_group_at_work. */
PX_MUST_CHECK px_status px_column_ids_visit(px_column_ids ids, px_group *group,
                                            px_id_visitor *visit, void *context, px_error *err);
