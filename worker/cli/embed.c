/* The embed command: gathers the vectors of items, of queries or of one column's ids, and writes
 * them beside the texts that the files have. Under mpirun all workers load the model, and the first
 * one does the rest. */
#include "actors/base/memory.h"
#include "server/store/hash_table.h"
#include "worker/cli/commands.h"
#include "worker/data/features/column_ids.h"
#include "worker/data/features/id_batch.h"
#include "worker/data/formats/carrier.h"
#include "worker/data/formats/vector_file.h"
#include "worker/infer/scorer.h"
#include "worker/report/unseen.h"

enum { PAGE_FLOATS = 1 << 20 };

typedef struct {
  px_scorer scorer;
  px_schema *schema;
  px_vector_table out;
  px_carrier carrier;

  /* For --column. */
  uint32_t column;
  px_hash_table *met;
  px_text_column ids; /* the distinct ones whose rows are still to be pulled */
  uint64_t *keys;     /* theirs */
  px_id_batch page;
  float *rows;
  size_t page_rows;
} embedder;

static px_status add_schema_column(embedder *self, uint32_t column, px_error *err) {
  char number[PX_NUMBER_TEXT_BYTES];
  snprintf(number, sizeof number, "%u", column + 1);
  const char *name = self->schema->columns[column].name;
  return px_vector_table_add_column(&self->out, px_span_of(*name ? name : number), err);
}

static px_status add_row(embedder *self, const px_row_buffer *buffer, const px_row *row,
                         const float *vector, px_error *err) {
  PX_TRY(px_carrier_read(&self->carrier, self->schema, buffer, row, err));
  for (size_t i = 0; i < self->out.n_columns; i++)
    PX_TRY(px_text_column_add(&self->out.columns[i], self->carrier.texts[i], err));
  return px_vector_table_add_vector(&self->out, vector, err);
}

static px_status open_items(embedder *self, const px_settings *settings, px_error *err) {
  PX_TRY(px_scorer_read_items(&self->scorer, &settings->items, err));
  for (uint32_t i = 0; i < self->schema->n_columns; i++)
    if (self->schema->columns[i].of_item) PX_TRY(add_schema_column(self, i, err));
  return PX_OK;
}

static px_status gather_items(embedder *self, px_error *err) {
  px_scorer *scorer = &self->scorer;
  const px_row_buffer *items = scorer->catalogue.parts;
  for (size_t i = 0; i < items->n_rows; i++)
    PX_TRY(add_row(self, items, &items->rows[i], scorer->items.vectors + i * self->out.dim, err));
  return px_check_unseen(scorer->worker->process.client, &scorer->model.manifest,
                         &scorer->item_data, "the items", &scorer->worker->log, err);
}

static px_status open_queries(embedder *self, const px_settings *settings, px_error *err) {
  if (px_scorer_expect(&self->scorer, PX_QUERY_SIDE, err) != PX_OK)
    return px_error_append(err, "\n  For the embeddings of a column's ids, give --column."),
           PX_INVALID;
  const char *list = settings->reading.carry;
  for (px_span name; px_list_next(&list, &name);)
    PX_TRY(px_vector_table_add_column(&self->out, name, err));
  return px_scorer_read(&self->scorer, &settings->data, err);
}

static px_status add_queries(void *context, const px_row *rows, const px_tensor *results,
                             px_error *err) {
  embedder *self = context;
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  for (int64_t row = 0; row < px_rows(scores); row++)
    PX_TRY(add_row(self, &self->scorer.buffer, &rows[row],
                   (const float *)scores->data + row * px_width(scores) + PX_FIRST_VECTOR, err));
  return px_group_at_work(px_worker_group(self->scorer.worker), err);
}

static px_status gather_queries(embedder *self, px_error *err) {
  px_scorer *scorer = &self->scorer;
  PX_TRY(px_scorer_run(scorer, add_queries, self, err));
  return px_check_unseen(scorer->worker->process.client, &scorer->model.manifest, &scorer->data,
                         "the queries", &scorer->worker->log, err);
}

static px_status open_column(embedder *self, const px_settings *settings, px_error *err) {
  const uint32_t kind = self->scorer.model.manifest.model.kind;
  if (kind == PX_MODEL_ONNX)
    return PX_FAIL(err, PX_INVALID,
                   "--column is for the built-in models\n  For an imported model's tables, use "
                   "paramux-worker export --to FILE.safetensors.");
  if (kind == PX_MODEL_LR)
    return PX_FAIL(err, PX_INVALID, "--column: an lr model has no embeddings");
  if (px_id_column_find(self->schema, px_span_of(settings->column), &self->column, err) != PX_OK)
    return px_error_prefix(err, "--column: ");
  for (uint32_t i = 0; i < self->schema->n_columns; i++)
    self->schema->columns[i].is_optional = i != self->column;
  PX_TRY(add_schema_column(self, self->column, err));
  return px_scorer_read(&self->scorer, &settings->data, err);
}

/* An id that has no row reads as zeros, and is left out. Behind its embedding a row may have linear
 * weights. */
static px_status pull_page(embedder *self, px_error *err) {
  const px_table_spec *spec = &self->scorer.params.tables[PX_ID_TABLE].spec;
  if (!self->ids.count) return PX_OK;
  PX_TRY(px_id_batch_of(&self->page, self->keys, self->ids.count, err));
  const px_transfer pull = {{.op = PX_OP_PULL, .table = PX_ID_TABLE, .zeros = true},
                            spec->width,
                            self->page.n_keys,
                            self->page.keys,
                            .pulled = self->rows,
                            .row_type = spec->row_type};
  PX_TRY(px_request_run(self->scorer.worker->process.client,
                        &(px_request_spec){&pull, .n_transfers = 1}, err));
  for (size_t i = 0; i < self->ids.count; i++) {
    const float *row = self->rows + (size_t)self->page.ids[i].index * spec->width;
    uint32_t n_zeros = 0;
    while (n_zeros < spec->width && row[n_zeros] == 0) n_zeros++;
    if (n_zeros == spec->width) continue;
    PX_TRY(px_text_column_add(self->out.columns, px_text_column_at(&self->ids, i), err));
    PX_TRY(px_vector_table_add_vector(&self->out, row, err));
  }
  self->ids.count = 0;
  return PX_OK;
}

static px_status add_id(void *context, px_span id, uint64_t key, px_error *err) {
  embedder *self = context;
  bool is_new = false;
  PX_TRY(px_hash_table_add(self->met, key, &(float *){NULL}, &is_new, err));
  if (!is_new) return PX_OK;
  self->keys[self->ids.count] = key;
  PX_TRY(px_text_column_add(&self->ids, id, err));
  return self->ids.count == self->page_rows ? pull_page(self, err) : PX_OK;
}

static px_status gather_column(embedder *self, px_error *err) {
  px_worker *worker = self->scorer.worker;
  self->page_rows = PAGE_FLOATS / self->scorer.params.tables[PX_ID_TABLE].spec.width;
  PX_ALLOC(self->keys, self->page_rows, err);
  PX_ALLOC(self->rows, PAGE_FLOATS, err);
  PX_TRY(px_hash_table_new(0, NULL, &self->met, err));
  const px_column_ids ids = {&self->scorer.data, self->schema, .column = self->column};
  PX_TRY(px_column_ids_visit(ids, px_worker_group(worker), add_id, self, err));
  PX_TRY(pull_page(self, err));
  const size_t n_ids = px_hash_table_rows(self->met), n_unseen = n_ids - self->out.n_rows;
  px_error name = {PX_OK, ""};
  px_schema_name_column(self->schema, self->column, &name);
  if (!n_ids) return PX_FAIL(err, PX_INVALID, "%s has no ids in the data", name.text);
  if (n_unseen == n_ids)
    return PX_FAIL(err, PX_INVALID,
                   "%s: the model has an embedding for none of its %zu ids\n  Check that the "
                   "training data writes them the same way.",
                   name.text, n_ids);
  if (n_unseen)
    px_log_warn(&worker->log,
                "%s: %zu of its %zu ids are left out: training never saw them, or kept no "
                "embedding for them",
                name.text, n_unseen, n_ids);
  return PX_OK;
}

static px_status open_inputs(embedder *self, const px_settings *settings, px_error *err) {
  if (settings->items.count) return open_items(self, settings, err);
  PX_TRY((settings->column ? open_column : open_queries)(self, settings, err));
  return self->scorer.data.n_rows
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "%s has no rows", *settings->data.paths);
}

static px_status check_request(const px_settings *settings, px_error *err) {
  if (settings->items.count && (settings->data.count || settings->column))
    return PX_FAIL(err, PX_INVALID,
                   "--items and %s both say what to write\n  Run embed once for each.",
                   settings->column ? "--column" : "--data");
  if (settings->reading.carry && (settings->items.count || settings->column))
    return PX_FAIL(err, PX_INVALID, "--carry is for the vectors of queries, and not for %s",
                   settings->column ? "--column" : "--items");
  return px_vector_file_check_path(settings->to, err) == PX_OK ? PX_OK
                                                               : px_error_prefix(err, "--to: ");
}

static px_status embed(embedder *self, px_worker *worker, const px_settings *settings,
                       px_error *err) {
  px_scorer *scorer = &self->scorer;
  PX_TRY(check_request(settings, err));
  PX_TRY(px_scorer_open(scorer, worker, settings->from, &settings->reading, err));
  self->schema = &scorer->model.manifest.schema;
  self->out.dim = scorer->model.manifest.model.dim;
  if (px_worker_leads(worker)) PX_TRY(open_inputs(self, settings, err));
  PX_TRY(px_group_done(px_worker_group(worker), err));
  PX_TRY(px_scorer_load(scorer, err));
  if (px_worker_leads(worker))
    PX_TRY((settings->items.count ? gather_items
            : settings->column    ? gather_column
                                  : gather_queries)(self, err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_embed(px_worker *worker, px_options *options, px_error *err) {
  const px_settings *settings = options->values;
  embedder self = {0};
  px_status status = px_worker_finish(worker, embed(&self, worker, settings, err), err);
  px_scorer_free(&self.scorer);
  px_carrier_free(&self.carrier);
  px_hash_table_free(&self.met);
  px_text_column_free(&self.ids);
  px_id_batch_free(&self.page);
  free(self.keys);
  free(self.rows);
  /* Only now, as the other workers would take a long write for a lost peer. */
  if (status == PX_OK && px_worker_leads(worker) &&
      (status = px_vector_file_write(settings->to, &self.out, &worker->log, err)) != PX_OK)
    px_log_error(&worker->log, err);
  px_vector_table_free(&self.out);
  return status;
}
