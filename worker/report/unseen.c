/* An id that has no row reads as zeros. So may one that an L1 penalty has emptied, and a table with
 * that penalty is therefore left out. */
#include "worker/report/unseen.h"

#include "comm/client/operations.h"
#include "worker/data/features/parser.h"
#include "worker/data/reader/sample.h"

enum { SAMPLED_BLOCKS = 4, FEWEST_IDS = 20, MOST_WARNINGS = 8 };

/* A long tail of honest ids leaves up to about half unseen. */
static const double unseen_share = 2. / 3;

typedef struct {
  uint64_t n_ids, n_unseen;
} id_tally;

typedef struct {
  px_client *client;
  const px_manifest *model;
  px_row_buffer buffer;
  px_parser *parser;
  id_tally *fields; /* of all tables, one after another */
  float *rows;
  size_t capacity;
} checker;

static px_status tally_table(checker *self, const px_tensor *batch, uint32_t table,
                             id_tally *fields, px_error *err) {
  const px_table_spec *spec = &self->model->tables[table].spec;
  const px_tensor *keys = &batch[px_id_tensor(table, PX_BATCH_KEYS)],
                  *ids = &batch[px_id_tensor(table, PX_BATCH_IDS)];
  const size_t n_keys = (size_t)px_rows(keys);
  if (spec->l1 > 0 || !n_keys) return PX_OK;
  PX_RESERVE(self->rows, self->capacity, n_keys * spec->width, err);
  const px_transfer pull = {{.op = PX_OP_PULL, .table = table, .zeros = true},
                            spec->width,
                            n_keys,
                            keys->data,
                            .pulled = self->rows,
                            .row_type = spec->row_type};
  PX_TRY(px_request_run(self->client, &(px_request_spec){&pull, .n_transfers = 1}, err));
  for (int64_t i = 0; i < px_rows(ids); i++) {
    const px_id id = ((const px_id *)ids->data)[i];
    const float *row = self->rows + (size_t)id.index * spec->width;
    uint32_t n_zeros = 0;
    while (n_zeros < spec->width && row[n_zeros] == 0) n_zeros++;
    fields[id.field].n_ids++;
    fields[id.field].n_unseen += n_zeros == spec->width;
  }
  return PX_OK;
}

static px_status tally_block(checker *self, px_error *err) {
  const px_signature *signature = &self->model->schema.signature;
  px_tensor batch[PX_MAX_BATCH_TENSORS];
  PX_TRY(px_parser_run(self->parser, &self->buffer, self->buffer.rows, self->buffer.n_rows, batch,
                       err));
  if (!px_is_imported(signature)) return tally_table(self, batch, 1, self->fields, err);
  for (uint32_t i = 0, first = 0; i < signature->n_tables;
       first += signature->tables[i++].n_lookups)
    if (signature->tables[i].grows)
      PX_TRY(tally_table(self, batch, i + 1, self->fields + first, err));
  return PX_OK;
}

/* An imported model's column goes by the first lookup that it feeds, and a list by its last id. */
static const id_tally *tally_of(const checker *self, const px_column *column, uint32_t field) {
  const px_signature *signature = &self->model->schema.signature;
  if ((column->role != PX_CATEGORICAL && column->role != PX_LIST) || column->is_optional)
    return NULL;
  if (!column->input) return &self->fields[field];
  const uint32_t item =
      signature->inputs[column->input - 1].first + column->item + px_column_items(column) - 1;
  for (uint32_t i = 0; !column->padding[0] && i < signature->n_lookups; i++)
    if (signature->lookups[i].item == item) return &self->fields[i];
  return NULL;
}

static void warn(const checker *self, const char *purpose, px_log *log) {
  const px_schema *schema = &self->model->schema;
  const uint32_t count = schema->n_columns ? schema->n_columns : schema->signature.n_fields;
  for (uint32_t i = 0, field = 0, n_given = 0; i < count && n_given < MOST_WARNINGS; i++) {
    const id_tally *tally =
        schema->n_columns ? tally_of(self, &schema->columns[i], field) : &self->fields[i];
    if (schema->n_columns) field += px_column_fields(schema, &schema->columns[i]);
    if (!tally || tally->n_ids < FEWEST_IDS ||
        (double)tally->n_unseen <= unseen_share * (double)tally->n_ids)
      continue;
    px_error name = {PX_OK, ""};
    if (schema->n_columns)
      px_schema_name_column(schema, i, &name);
    else
      px_error_append(&name, "field %u", i);
    px_log_warn(log,
                "%s: training never saw %.0f%% of its values in %s, or kept no embedding for them\n"
                "  Check that both write them the same way.",
                name.text, 100 * (double)tally->n_unseen / (double)tally->n_ids, purpose);
    n_given++;
  }
}

static px_status check(checker *self, const px_dataset *data, px_error *err) {
  PX_ALLOC(self->fields, self->model->schema.signature.n_fields, err);
  PX_TRY(px_parser_new(&self->model->schema, true, &self->parser, err));
  const uint64_t n_taken = px_sample_blocks(data, SAMPLED_BLOCKS);
  for (uint64_t i = 0; i < n_taken; i++) {
    PX_TRY(px_sample_read(&self->buffer, data, i, n_taken, err));
    const px_status status = tally_block(self, err);
    if (status != PX_OK && status != PX_INVALID)
      return status; /* a bad row may have been skipped */
  }
  return PX_OK;
}

px_status px_check_unseen(px_client *client, const px_manifest *model, const px_dataset *data,
                          const char *purpose, px_log *log, px_error *err) {
  if (!model->schema.signature.n_fields || model->schema.format == PX_FORMAT_NPZ) return PX_OK;
  checker self = {client, .model = model};
  const px_status status = check(&self, data, err);
  if (status == PX_OK) warn(&self, purpose, log);
  px_row_buffer_free(&self.buffer);
  px_parser_free(&self.parser);
  free(self.fields);
  free(self.rows);
  return status;
}
