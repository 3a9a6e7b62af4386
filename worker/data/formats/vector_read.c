/* Finds the ids and the vectors among a file's arrays or columns. Parquet goes through the reader
 * of data, so that its ids are spelt exactly as those of a training file are. */
#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/formats.h"
#include "worker/data/formats/npz.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/vector_file.h"
#include "worker/data/reader/index.h"
#include "worker/data/reader/spool.h"
#include "worker/data/reader/walk.h"

#include <math.h>
#include <string.h>

typedef struct {
  const char *path, *id_name;
  px_group *group;
  px_vector_table *table;
  px_schema schema; /* for an .npz too: a column for each array */
  uint32_t ids, vectors;

  px_source source;
  px_npz npz;
  px_array id_array, vector_array;
  float *vector;

  px_dataset data;
} reader;

/* Of the columns that are vectors, or of the others: the one with the first of these names that any
 * has, or else the only one. */
static px_status choose(const reader *self, bool vectors, const char *const *names, size_t n_names,
                        uint32_t *chosen, px_error *err) {
  const px_schema *schema = &self->schema;
  for (size_t name = 0; name < n_names; name++)
    for (*chosen = 0; *chosen < schema->n_columns; ++*chosen)
      if ((schema->columns[*chosen].role == PX_VECTOR) == vectors && *names[name] &&
          px_span_is_caseless(px_span_of(schema->columns[*chosen].name), names[name]))
        return PX_OK;
  uint32_t count = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if ((schema->columns[i].role == PX_VECTOR) == vectors) *chosen = i, count++;
  if (count == 1) return PX_OK;
  px_error_set(err, PX_INVALID, count ? "%s: it is not clear which are the %s" : "%s has no %s",
               self->path, vectors ? "vectors" : "ids");
  for (uint32_t i = 0; i < PX_MIN(schema->n_columns, 10); i++)
    px_error_append(err, "%s\"%.40s\"", i ? ", " : "; it has ", schema->columns[i].name);
  px_error_append(err,
                  vectors
                      ? "\n  Save them under the name \"%s\", as a matrix or as lists of floats."
                      : "\n  Save one for each vector, in a flat array or a column named \"%s\".",
                  **names ? *names : names[1]);
  return PX_INVALID;
}

static px_status choose_both(reader *self, px_error *err) {
  const char *const vector_names[] = {PX_VECTOR_NAME, "vectors", "embedding", "embeddings"},
                    *const id_names[] = {self->id_name, "id", "ids"};
  PX_TRY(choose(self, true, vector_names, PX_COUNT(vector_names), &self->vectors, err));
  PX_TRY(choose(self, false, id_names, PX_COUNT(id_names), &self->ids, err));
  return px_vector_table_add_column(self->table, px_span_of("id"), err);
}

static px_status add_row(reader *self, px_span id, const float *vector, size_t dim, px_error *err) {
  px_vector_table *table = self->table;
  if (!table->n_rows) table->dim = dim;
  if (!dim)
    px_error_set(err, PX_INVALID, "has no vector");
  else if (dim != table->dim)
    px_error_set(err, PX_INVALID, "has a vector of %zu numbers, but the first has %zu", dim,
                 table->dim);
  else if (!px_floats_finite(vector, dim))
    px_error_set(err, PX_INVALID, "has a NaN, an infinity or a null in its vector");
  else {
    PX_TRY(px_text_column_add(table->columns, id, err));
    return px_vector_table_add_vector(table, vector, err);
  }
  return px_error_prefix(err, "%s: row %zu: the id \"%.*s\" ", self->path, table->n_rows + 1,
                         PX_SPAN_ARGS(id));
}

/* An array that cannot be read may be one that is not wanted. If it is, opening it again says why.
 */
static px_status list_arrays(reader *self, px_error *err) {
  const size_t count = PX_MIN(px_npz_count(&self->npz), PX_MAX_COLUMNS);
  PX_ALLOC(self->schema.columns, count, err);
  for (size_t i = 0; i < count; i++) {
    px_column *column = &self->schema.columns[self->schema.n_columns];
    px_text_copy(column->name, sizeof column->name, px_npz_name(&self->npz, i));
    px_array array = {0};
    const bool is_matrix =
        px_array_open(&array, &self->npz, column->name, err) == PX_OK && array.shape.rank == 2;
    px_array_close(&array);
    column->role = is_matrix ? PX_VECTOR : PX_CATEGORICAL;
    self->schema.n_columns += column->name[0] != '\0';
  }
  /* So that vectors which are damaged or are objects are reported as that, and not as absent. */
  static const char *const names[] = {PX_VECTOR_NAME, "vectors"};
  for (size_t i = 0; !px_schema_count(&self->schema, PX_VECTOR) && i < PX_COUNT(names); i++) {
    if (px_npz_has(&self->npz, names[i]))
      PX_TRY(px_array_open(&self->vector_array, &self->npz, names[i], err));
    px_array_close(&self->vector_array);
  }
  return PX_OK;
}

static px_status read_npz(reader *self, px_error *err) {
  PX_TRY(px_spool_open(&self->source, self->path, err));
  PX_TRY(px_npz_open(&self->npz, &self->source, err));
  PX_TRY(list_arrays(self, err));
  PX_TRY(choose_both(self, err));
  px_array *ids = &self->id_array, *vectors = &self->vector_array;
  PX_TRY(px_array_open_ids(ids, &self->npz, self->schema.columns[self->ids].name, err));
  PX_TRY(px_array_open(vectors, &self->npz, self->schema.columns[self->vectors].name, err));
  const int64_t n_rows = vectors->shape.dims[0], dim = vectors->shape.dims[1];
  if (ids->shape.rank != 1 || ids->shape.dims[0] != n_rows)
    return PX_FAIL(err, PX_INVALID,
                   "%s: \"%s\" has the shape %s and \"%s\" %s, but there must be one id for each "
                   "row of the vectors",
                   self->path, ids->name, strchr(PX_SHAPE_TEXT(&ids->shape), '['), vectors->name,
                   strchr(PX_SHAPE_TEXT(&vectors->shape), '['));
  PX_ALLOC(self->vector, n_rows ? (size_t)dim : 0, err);
  for (int64_t row = 0; row < n_rows; row++) {
    px_span id;
    PX_TRY(px_array_read_id(ids, &id, err));
    PX_TRY(px_array_read(vectors, PX_AS_FLOATS, dim, self->vector, err));
    PX_TRY(add_row(self, px_span_trim(id), self->vector, (size_t)dim, err));
    if ((row + 1) % PX_BLOCK_ROWS == 0) PX_TRY(px_group_at_work(self->group, err));
  }
  return PX_OK;
}

static px_status add_rows(void *context, const px_decoded *decoded, px_error *err) {
  reader *self = context;
  const px_column_block *block = decoded->block;
  for (size_t row = 0; row < block->n_rows; row++) {
    char spare[PX_NUMBER_TEXT_BYTES];
    const px_cell vector = px_cells(block, self->vectors)[row];
    PX_TRY(add_row(self, px_raw_text(px_cells(block, self->ids)[row], spare),
                   vector.run.count ? block->floats + vector.run.first : NULL, vector.run.count,
                   err));
  }
  return PX_OK;
}

static px_status read_columns(reader *self, px_error *err) {
  const px_data_options options = {.label_optional = true};
  const px_status status = px_dataset_open_first(&self->data, &(px_files){&self->path, .count = 1},
                                                 &options, &self->schema, err);
  if (self->data.reader != &px_arrow_reader && self->data.n_files && self->data.files->source.size)
    return PX_FAIL(err, PX_INVALID,
                   "%s is neither an .npz nor a Parquet file\n  Save the ids and the vectors with "
                   "numpy.savez or pyarrow.",
                   self->path);
  /* The options that the reader's advice names are those of the training data. */
  char *advice = status == PX_OK ? NULL : strchr(err->text, '\n');
  if (advice && strstr(advice, " --")) *advice = '\0';
  PX_TRY(status);
  PX_TRY(choose_both(self, err));
  if (self->schema.columns[self->ids].role == PX_LIST)
    return PX_FAIL(err, PX_INVALID, "%s: column \"%s\" has lists, but each row needs one id",
                   self->path, self->schema.columns[self->ids].name);
  px_group alone = px_group_single();
  PX_TRY(px_dataset_index(&self->data, &alone, err));
  const px_row_walk walk = {&self->data, &self->schema, .raw = true};
  return px_walk_rows(walk, self->group, add_rows, self, err);
}

px_status px_vector_file_read(const char *path, const char *id_name, px_group *group,
                              px_vector_table *table, px_error *err) {
  reader self = {path, id_name, group, .table = table};
  const px_status status =
      px_has_extension(path, ".npz") ? read_npz(&self, err) : read_columns(&self, err);
  px_dataset_close(&self.data);
  free(self.vector);
  px_array_close(&self.vector_array);
  px_array_close(&self.id_array);
  px_npz_close(&self.npz);
  px_source_close(&self.source);
  px_schema_free(&self.schema);
  PX_TRY(status);
  return table->n_rows ? PX_OK : PX_FAIL(err, PX_INVALID, "%s has no rows", path);
}
