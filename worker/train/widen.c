/* Old inputs keep their order among the new ones, so a mask of the new says where each weight goes.
 * The first worker moves the dense weights, with their optimizer's state, and all load the rest. */
#include "worker/train/widen.h"

#include "comm/wire/partition.h"
#include "worker/checkpoint/rows.h"
#include "worker/models/built_in/built_in.h"

bool px_has_new_features(const px_schema *schema) {
  for (const px_column *it = schema->columns; it < PX_END(schema->columns, schema->n_columns); it++)
    if (!it->inherited && (px_column_fields(schema, it) || px_column_numbers(it))) return true;
  return false;
}

px_status px_widen_check(const px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->checkpoint.manifest;
  bool fits = saved->n_weights == job->params.n_weights &&
              px_manifest_model_tables(saved) == job->training.graph.n_tables + 1;
  for (uint32_t i = 0; fits && i < saved->n_weights; i++)
    fits = strcmp(saved->weights[i].name, job->params.weights[i].name) == 0;
  if (fits) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "the %s model of --init-from has no layers for the new columns, which are its first "
      "ids or numbers\n  Name them in --ignore, or train from the start.",
      px_model_names[saved->model.kind]);
}

typedef struct {
  px_training_job *job;
  const px_table_spec *saved;
  bool *new_fields, *new_numbers, *new_rows, *new_columns;
  size_t row_capacity, column_capacity, n_old_blocks, old_stride, new_stride;
  float *old_blocks, *new_blocks; /* whole rows of the dense table */
} mover;

static px_status take_page(void *context, const px_table_spec *table, size_t n_rows,
                           const uint64_t *keys, const float *rows, px_error *err) {
  mover *self = context;
  for (size_t i = 0; rows && table->id == PX_DENSE_TABLE && i < n_rows; i++) {
    const uint64_t block = px_block_of_key(keys[i], self->n_old_blocks);
    if (block >= self->n_old_blocks || px_table_spec_stride(table) != self->old_stride)
      return PX_FAIL(err, PX_INVALID, "%s has other dense weights than its manifest lists",
                     self->job->checkpoint.folder.text);
    memcpy(self->old_blocks + block * self->old_stride, rows + i * self->old_stride,
           self->old_stride * sizeof *rows);
  }
  return PX_OK;
}

static px_status mark_new_inputs(mover *self, px_error *err) {
  const px_schema *schema = &self->job->schema;
  PX_ALLOC(self->new_fields, schema->signature.n_fields, err);
  PX_ALLOC(self->new_numbers, schema->signature.n_numbers, err);
  bool *field = self->new_fields, *number = self->new_numbers;
  for (const px_column *it = schema->columns; it < schema->columns + schema->n_columns; it++) {
    for (uint32_t i = 0; i < px_column_fields(schema, it); i++) *field++ = !it->inherited;
    for (uint32_t i = 0; i < px_column_numbers(it); i++) *number++ = !it->inherited;
  }
  return PX_OK;
}

/* An axis that has not grown has no new places. */
static px_status mark_axis(const mover *self, const char *weight, uint64_t before, uint64_t now,
                           bool *mask, px_error *err) {
  memset(mask, 0, now * sizeof *mask);
  if (before != now)
    px_built_in_mark_new(&self->job->model, &self->job->schema.signature, self->new_fields,
                         self->new_numbers, weight, mask, now);
  for (uint64_t i = 0; i < now; i++) before += mask[i];
  return before == now
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "the saved weight %s does not fit its columns", weight);
}

/* The state of another optimizer is left behind. */
static px_status move_weight(mover *self, const px_dense_weight *from, const px_dense_weight *to,
                             px_error *err) {
  PX_RESERVE(self->new_rows, self->row_capacity, to->rows, err);
  PX_RESERVE(self->new_columns, self->column_capacity, to->columns, err);
  PX_TRY(mark_axis(self, to->name, from->rows, to->rows, self->new_rows, err));
  PX_TRY(mark_axis(self, to->name, from->columns, to->columns, self->new_columns, err));
  if (from->offset + from->rows * from->columns > self->n_old_blocks * PX_DENSE_BLOCK)
    return PX_FAIL(err, PX_INVALID, "the saved weight %s lies outside the dense weights", to->name);
  const px_table_spec *spec = &self->job->params.tables[PX_DENSE_TABLE].spec;
  const size_t n_moved =
      spec->optimizer == self->saved->optimizer ? self->old_stride : PX_DENSE_BLOCK;
  for (uint64_t i = 0, old = from->offset; i < to->rows * to->columns; i++) {
    if (self->new_rows[i / to->columns] || self->new_columns[i % to->columns]) continue;
    const uint64_t new = to->offset + i;
    for (size_t part = 0; part < n_moved; part += PX_DENSE_BLOCK)
      self->new_blocks[new / PX_DENSE_BLOCK * self->new_stride + part + new % PX_DENSE_BLOCK] =
          self->old_blocks[old / PX_DENSE_BLOCK * self->old_stride + part + old % PX_DENSE_BLOCK];
    old++;
  }
  return PX_OK;
}

static px_status move_dense(mover *self, px_error *err) {
  px_training_job *job = self->job;
  const px_restore *from = &job->checkpoint;
  const px_params *params = &job->params;
  const px_dense_weight *last = &from->manifest.weights[from->manifest.n_weights - 1];
  const size_t n_blocks = (size_t)px_rows(&params->dense);
  self->saved = &from->manifest.tables[PX_DENSE_TABLE].spec;
  self->n_old_blocks = PX_CEIL_DIV(last->offset + last->rows * last->columns, PX_DENSE_BLOCK);
  self->old_stride = px_table_spec_stride(self->saved);
  self->new_stride = px_table_spec_stride(&params->tables[PX_DENSE_TABLE].spec);
  PX_ALLOC(self->old_blocks, self->n_old_blocks * self->old_stride, err);
  PX_ALLOC(self->new_blocks, n_blocks * self->new_stride, err);
  for (size_t i = from->chain.count; i--;)
    PX_TRY(px_rows_read(&from->chain.items[i], (px_share){.count = 1}, job->group, take_page, self,
                        err));
  PX_TRY(mark_new_inputs(self, err));
  for (uint32_t i = 0; i < params->n_weights; i++)
    PX_TRY(move_weight(self, &from->manifest.weights[i], &params->weights[i], err));
  const px_transfer set = {{.op = PX_OP_SET, .table = PX_DENSE_TABLE, .state = true},
                           (uint32_t)self->new_stride,
                           n_blocks,
                           params->block_keys,
                           .values = self->new_blocks};
  return px_request_run(job->worker->process.client, &(px_request_spec){&set, .n_transfers = 1},
                        err);
}

px_status px_widen_load(px_training_job *job, px_error *err) {
  mover self = {.job = job};
  const px_status status = px_worker_leads(job->worker) ? move_dense(&self, err) : PX_OK;
  void *const arrays[] = {self.new_fields,  self.new_numbers, self.new_rows,
                          self.new_columns, self.old_blocks,  self.new_blocks};
  for (size_t i = 0; i < PX_COUNT(arrays); i++) free(arrays[i]);
  PX_TRY(status);
  PX_TRY(px_group_done(job->group, err));
  px_opening tables[PX_MAX_TABLES];
  memcpy(tables, job->params.tables, sizeof tables);
  tables[PX_DENSE_TABLE].spec.width = 0;
  return px_restore_load(&job->checkpoint, job->worker->process.client, tables,
                         job->params.n_tables, err);
}
