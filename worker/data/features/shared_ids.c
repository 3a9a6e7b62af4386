/* The categorical column's sampled keys go into a set, and the list's are looked up in it. */
#include "worker/data/features/shared_ids.h"

#include "server/store/hash_table.h"
#include "worker/data/features/column_ids.h"

enum { SAMPLED_BLOCKS = 8, FEWEST_IDS = 200 };

typedef struct {
  px_hash_table *keys;
  bool of_list;
  uint64_t n_ids[2], n_common; /* the first of each pair is the categorical column's */
  char examples[2][48];
} comparison;

static px_status visit(void *context, px_span id, uint64_t key, px_error *err) {
  comparison *self = context;
  float *found = NULL;
  if (!self->n_ids[self->of_list]++)
    px_text_copy(self->examples[self->of_list], sizeof *self->examples, id);
  if (!self->of_list) return px_hash_table_add(self->keys, key, &found, &(bool){false}, err);
  px_hash_table_find(self->keys, &key, 1, &found);
  self->n_common += found != NULL;
  return PX_OK;
}

static px_status compare(comparison *self, px_column_ids ids, uint32_t list, px_log *log,
                         px_error *err) {
  const uint32_t single = ids.column;
  px_group alone = px_group_single();
  PX_TRY(px_hash_table_new(0, NULL, &self->keys, err));
  PX_TRY(px_column_ids_visit(ids, &alone, visit, self, err));
  self->of_list = true;
  ids.column = list;
  PX_TRY(px_column_ids_visit(ids, &alone, visit, self, err));
  if (self->n_common || self->n_ids[0] < FEWEST_IDS || self->n_ids[1] < FEWEST_IDS) return PX_OK;
  px_error text = {PX_OK, ""};
  px_schema_name_column(ids.schema, single, &text);
  px_error_append(&text, " and ");
  px_schema_name_column(ids.schema, list, &text);
  px_log_warn(log,
              "%s share their ids, but have none in common in a sample\n  One has \"%s\", and the "
              "other \"%s\". Write them the same way.",
              text.text, self->examples[0], self->examples[1]);
  return PX_OK;
}

px_status px_check_shared_ids(const px_dataset *data, const px_schema *schema, px_log *log,
                              px_error *err) {
  for (uint32_t list = 0; list < schema->n_columns; list++) {
    const uint32_t single = px_candidate_column(schema, list);
    if (single == list || px_is_imported(&schema->signature)) continue;
    comparison self = {0};
    const px_status status =
        compare(&self, (px_column_ids){data, schema, single, SAMPLED_BLOCKS}, list, log, err);
    px_hash_table_free(&self.keys);
    PX_TRY(status);
  }
  return PX_OK;
}
