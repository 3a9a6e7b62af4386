/* An id of a file gets the key that the same text has in its column of the data. */
#include "worker/train/pretrained.h"

#include "actors/base/memory.h"
#include "worker/data/features/column_ids.h"
#include "worker/data/features/id_batch.h"
#include "worker/data/features/keys.h"

#include <math.h>

enum { PAGE_FLOATS = 1 << 20, SAMPLED_BLOCKS = 16 };

typedef struct {
  px_pretrained *self;
  px_worker *worker;
  px_options *options;
  const px_schema *schema;
  const px_dataset *data;
  px_hash_table *known; /* the keys of the file in hand */
  uint64_t n_sampled, n_covered;
} loader;

static bool share_ids(const px_schema *schema, uint32_t a, uint32_t b) {
  return a == b ||
         (schema->columns[a].shares && schema->columns[a].shares == schema->columns[b].shares);
}

/* The one that gives this column's ids their vectors, or NULL. */
static px_pretrained_column *source_of(const loader *with, uint32_t column) {
  for (size_t i = 0; i < with->self->n_columns; i++)
    if (share_ids(with->schema, with->self->columns[i].column, column))
      return &with->self->columns[i];
  return NULL;
}

/* The settings' check has seen that it is COL=FILE. */
static px_status name_column(const loader *with, const char *given, px_error *err) {
  const px_assignment parts = px_assignment_of(given);
  const px_span name = px_span_trim(parts.name);
  uint32_t column = 0;
  PX_TRY(px_id_column_find(with->schema, name, &column, err));
  const px_pretrained_column *earlier = source_of(with, column);
  if (earlier)
    return PX_FAIL(err, PX_INVALID,
                   "the ids of \"%.*s\" have their vectors from %s already\n  Give one file for "
                   "a column and all that --share its ids.",
                   PX_SPAN_ARGS(name), earlier->path);
  with->self->columns[with->self->n_columns++] =
      (px_pretrained_column){column, .path = parts.value};
  return PX_OK;
}

static px_status name_frozen(const loader *with, const char *list, px_error *err) {
  for (px_span name; px_list_next(&list, &name);) {
    uint32_t column = 0;
    PX_TRY(px_id_column_find(with->schema, name, &column, err));
    px_pretrained_column *source = source_of(with, column);
    if (!source)
      return PX_FAIL(err, PX_INVALID,
                     "\"%.*s\" has no vectors to keep\n  Give them with --pretrained %.*s=FILE.",
                     PX_SPAN_ARGS(name), PX_SPAN_ARGS(name));
    source->frozen = true;
    if (!with->self->frozen) PX_TRY(px_hash_table_new(0, NULL, &with->self->frozen, err));
  }
  return PX_OK;
}

static px_status check_vectors(const loader *with, const px_pretrained_column *it, px_error *err) {
  px_settings *settings = with->options->values;
  const size_t dim = it->file.dim;
  if (dim > PX_MAX_DIM)
    return PX_FAIL(err, PX_INVALID, "%s has vectors of %zu numbers, and an embedding at most %d",
                   it->path, dim, PX_MAX_DIM);
  if (px_options_settle(with->options, &settings->dim)) settings->dim = dim;
  if (settings->dim != dim)
    return PX_FAIL(err, PX_INVALID,
                   "%s has vectors of %zu numbers, but the model's --dim is %zu\n  All columns "
                   "have that one size. Without --dim, a new model takes that of its first file.",
                   it->path, dim, (size_t)settings->dim);
  for (size_t i = 0; settings->row_type == PX_ROW_F16 && i < it->file.n_rows * dim; i++)
    if (fabsf(it->file.vectors[i]) > 65504)
      return PX_FAIL(err, PX_INVALID, "%s: row %zu: %g is too large for --row-type f16", it->path,
                     i / dim + 1, it->file.vectors[i]);
  return PX_OK;
}

/* A vocabulary may have words such as "null", which no cell of the data can stand for. */
static px_status give_keys(loader *with, px_pretrained_column *it, px_error *err) {
  px_vector_table *file = &it->file;
  const px_key_space space = px_column_key_space(with->schema, it->column);
  PX_ALLOC(it->keys, file->n_rows, err);
  size_t n_kept = 0;
  for (size_t row = 0; row < file->n_rows; row++) {
    const px_span id = px_id_text(with->schema->typed, px_text_column_at(file->columns, row));
    if (!id.size) continue;
    const uint64_t key = it->keys[n_kept] = px_key_of(space, id.at, id.size);
    bool is_new = false;
    PX_TRY(px_hash_table_add(with->known, key, &(float *){NULL}, &is_new, err));
    if (!is_new)
      return PX_FAIL(err, PX_INVALID, "%s: row %zu: the id \"%.*s\" has a vector in an earlier row",
                     it->path, row + 1, PX_SPAN_ARGS(id));
    if (it->frozen)
      PX_TRY(px_hash_table_add(with->self->frozen, key, &(float *){NULL}, &is_new, err));
    const size_t size = file->dim * sizeof(float);
    const void *vector =
        memmove(file->vectors + n_kept++ * file->dim, file->vectors + row * file->dim, size);
    const uint64_t hash = px_hash_bytes(vector, size, key);
    with->self->fingerprint += hash;
    if (it->frozen) with->self->frozen_fingerprint += hash;
  }
  if (n_kept < file->n_rows)
    px_log_warn(px_worker_log(with->worker),
                "%s: %zu of its ids are empty or read as missing values, such as NA, and are left "
                "out",
                it->path, file->n_rows - n_kept);
  file->n_rows = n_kept;
  px_text_column_free(file->columns);
  return PX_OK;
}

static px_status count_covered(void *context, px_span id, uint64_t key, px_error *err) {
  (void)id, (void)err;
  loader *with = context;
  float *found = NULL;
  px_hash_table_find(with->known, &key, 1, &found);
  with->n_sampled++;
  with->n_covered += found != NULL;
  return PX_OK;
}

static px_status describe(loader *with, const px_pretrained_column *it, px_error *err) {
  px_log *log = px_worker_log(with->worker);
  if (!with->data->n_files) return PX_OK; /* a stream that is resumed has no sample */
  with->n_sampled = with->n_covered = 0;
  for (uint32_t i = 0; i < with->schema->n_columns; i++)
    if (share_ids(with->schema, it->column, i))
      PX_TRY(px_column_ids_visit((px_column_ids){with->data, with->schema, i, SAMPLED_BLOCKS},
                                 px_worker_group(with->worker), count_covered, with, err));
  const double percent = floor(100 * (double)with->n_covered / (double)PX_MAX(with->n_sampled, 1));
  px_error name = {PX_OK, ""};
  px_schema_name_column(with->schema, it->column, &name);
  px_log_line(log, "%s: %zu %s vectors from %s, for %.0f%% of its values in a sample", name.text,
              it->file.n_rows, it->frozen ? "frozen" : "pretrained", it->path, percent);
  if (percent < 50)
    px_log_warn(log,
                "%s: most of its values have no vector in %s, and start at random\n  Check that "
                "both write the ids the same way.",
                name.text, it->path);
  return PX_OK;
}

static px_status read_column(loader *with, px_pretrained_column *it, px_error *err) {
  px_hash_table_free(&with->known);
  PX_TRY(px_hash_table_new(0, NULL, &with->known, err));
  /* A history's vectors are in a file of items. */
  const uint32_t named = px_candidate_column(with->schema, it->column);
  PX_TRY(px_vector_file_read(it->path, with->schema->columns[named].name,
                             px_worker_group(with->worker), &it->file, err));
  PX_TRY(check_vectors(with, it, err));
  PX_TRY(give_keys(with, it, err));
  return px_worker_leads(with->worker) ? describe(with, it, err) : PX_OK;
}

static px_status check_job(const px_settings *settings, const px_schema *schema, px_error *err) {
  if (px_is_imported(&schema->signature))
    return PX_FAIL(err, PX_INVALID,
                   "--pretrained is for the built-in models\n  An imported one starts from the "
                   "weights in its file.");
  if (settings->model && px_settings_model(settings) == PX_MODEL_LR)
    return PX_FAIL(err, PX_INVALID, "--pretrained: an lr model has no embeddings");
  if (settings->max_rows || settings->ttl)
    return PX_FAIL(err, PX_INVALID,
                   "--pretrained cannot go with %s, which would evict its vectors for good",
                   settings->ttl ? "--ttl" : "--max-rows");
  return PX_OK;
}

static px_status read_all(loader *with, bool resumed, px_error *err) {
  px_pretrained *self = with->self;
  const px_settings *settings = with->options->values;
  PX_TRY(check_job(settings, with->schema, err));
  PX_ALLOC(self->columns, settings->pretrained.count, err);
  for (size_t i = 0; i < settings->pretrained.count; i++)
    if (name_column(with, settings->pretrained.paths[i], err) != PX_OK)
      return px_error_prefix(err, "--pretrained: ");
  if (name_frozen(with, settings->freeze, err) != PX_OK) return px_error_prefix(err, "--freeze: ");
  for (size_t i = 0; i < self->n_columns; i++)
    if ((!resumed || self->columns[i].frozen) && read_column(with, &self->columns[i], err) != PX_OK)
      return px_error_prefix(err, "--pretrained: ");
  return PX_OK;
}

px_status px_pretrained_read(px_pretrained *self, px_worker *worker, px_options *options,
                             const px_schema *schema, const px_dataset *data, bool resumed,
                             px_error *err) {
  const px_settings *settings = options->values;
  if (!settings->pretrained.count && (!settings->freeze || px_is_imported(&schema->signature)))
    return PX_OK;
  loader with = {self, worker, options, schema, .data = data};
  const px_status status = read_all(&with, resumed, err);
  px_hash_table_free(&with.known);
  PX_TRY(px_worker_locate(worker, status, err));
  PX_TRY(px_group_done(px_worker_group(worker), err));
  return px_worker_check_same(worker, self->fingerprint, "pretrained vectors", err);
}

typedef struct {
  px_worker *worker;
  const px_table_spec *spec;
  px_id_batch page;
  float *row, *packed;
} filler;

/* The linear weights behind a row's embedding start at 0, as in any new row. */
static px_status set_page(filler *with, const px_pretrained_column *it, size_t first, size_t count,
                          px_error *err) {
  const px_table_spec *spec = with->spec;
  const size_t n_words = px_weight_words(spec->row_type, spec->width), dim = it->file.dim;
  PX_TRY(px_id_batch_of(&with->page, it->keys + first, count, err));
  for (size_t i = 0; i < count; i++) {
    memcpy(with->row, it->file.vectors + (first + i) * dim, dim * sizeof(float));
    px_weights_pack(spec->row_type, with->row, spec->width, 0,
                    with->packed + with->page.ids[i].index * n_words);
  }
  const px_transfer set = {{.op = PX_OP_SET, .table = PX_ID_TABLE},
                           (uint32_t)n_words,
                           count,
                           with->page.keys,
                           .values = with->packed};
  return px_request_run(with->worker->process.client, &(px_request_spec){&set, .n_transfers = 1},
                        err);
}

static px_status fill(const px_pretrained *self, filler *with, px_error *err) {
  px_group *group = px_worker_group(with->worker);
  const size_t page_rows = PAGE_FLOATS / with->spec->width;
  PX_ALLOC(with->row, with->spec->width, err);
  PX_ALLOC(with->packed, PAGE_FLOATS, err);
  for (const px_pretrained_column *it = self->columns; it < self->columns + self->n_columns; it++) {
    const size_t n_rows = it->file.n_rows, end = n_rows * (group->rank + 1) / group->size;
    for (size_t first = n_rows * group->rank / group->size; first < end; first += page_rows) {
      PX_TRY(set_page(with, it, first, PX_MIN(page_rows, end - first), err));
      PX_TRY(px_group_at_work(group, err));
    }
  }
  return px_group_done(group, err);
}

px_status px_pretrained_fill(const px_pretrained *self, px_worker *worker, const px_params *params,
                             px_error *err) {
  if (!self->n_columns) return PX_OK;
  filler with = {worker, .spec = &params->tables[PX_ID_TABLE].spec};
  const px_status status = fill(self, &with, err);
  px_id_batch_free(&with.page);
  free(with.row);
  free(with.packed);
  return status;
}

void px_pretrained_drop_vectors(px_pretrained *self) {
  for (size_t i = 0; i < self->n_columns; i++) {
    px_vector_table_free(&self->columns[i].file);
    free(self->columns[i].keys);
  }
  self->n_columns = 0;
}

void px_pretrained_free(px_pretrained *self) {
  px_pretrained_drop_vectors(self);
  free(self->columns);
  px_hash_table_free(&self->frozen);
  *self = (px_pretrained){0};
}
