/* A table is scanned twice: for its keys, which are sorted, and then to put each row in its place.
 * So only the keys have to fit in memory. */
#include "worker/export/tensors.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"
#include "comm/wire/partition.h"
#include "worker/models/onnx/build.h"
#include "worker/models/onnx/tensor.h"

typedef struct {
  px_export_tensors *exported;
  const px_table_spec *spec;
} scanner;

static px_status scan(px_export_tensors *self, uint32_t table, px_scan_page *visit, px_error *err) {
  scanner context = {self, &self->params->tables[table].spec};
  return px_scan_table(self->worker->process.client,
                       (px_scan){context.spec, .end_partition = PX_PARTITIONS}, visit, &context,
                       err);
}

static px_status note_keys(void *context, size_t n_rows, const void *keys, const void *rows,
                           px_error *err) {
  (void)rows;
  const scanner *self = context;
  struct px_sorted_keys *all = &self->exported->keys[self->spec->id];
  PX_RESERVE(all->items, all->capacity, all->count + n_rows + 1, err);
  if (n_rows) memcpy(all->items + all->count, keys, n_rows * sizeof(int64_t));
  all->count += n_rows;
  return px_group_at_work(px_worker_group(self->exported->worker), err);
}

static px_status add_keys(px_export_tensors *self, px_named_tensor *rows, px_error *err) {
  struct px_sorted_keys *keys = &self->keys[rows->table];
  if (!keys->items) {
    PX_TRY(scan(self, rows->table, note_keys, err));
    PX_RESERVE(keys->items, keys->capacity, 1, err);
    if (!keys->count) keys->items[keys->count++] = 0; /* with a row of zeros: a search needs one */
    qsort(keys->items, keys->count, sizeof *keys->items, px_compare_i64);
    char *name = NULL;
    PX_TAKE(&self->heap, name, strlen(rows->name) + sizeof ".keys", err);
    sprintf(name, "%s.keys", rows->name);
    self->items[self->count++] = (px_named_tensor){name, px_vector(PX_I64, (int64_t)keys->count),
                                                   .table = rows->table, .is_keys = true};
  }
  rows->shape.dims[0] = (int64_t)keys->count + 1;
  return PX_OK;
}

static px_status list_built_in(px_export_tensors *self, px_error *err) {
  const px_manifest *manifest = self->manifest;
  for (const px_dense_weight *weight = manifest->weights;
       weight < PX_END(manifest->weights, manifest->n_weights); weight++)
    self->items[self->count++] = (px_named_tensor){
        weight->name, px_matrix(PX_F32, (int64_t)weight->rows, (int64_t)weight->columns),
        .first = weight->offset};
  if (px_manifest_model_tables(manifest) == 1) return PX_OK;
  px_named_tensor *rows = &self->items[self->count++];
  *rows = (px_named_tensor){PX_ID_TABLE_NAME,
                            px_matrix(PX_F32, 0, manifest->tables[PX_ID_TABLE].spec.width),
                            .table = PX_ID_TABLE};
  return add_keys(self, rows, err);
}

px_status px_export_tensors_list(px_export_tensors *self, const px_manifest *manifest,
                                 px_params *params, px_worker *worker, px_error *err) {
  *self = (px_export_tensors){manifest, params, .worker = worker};
  const px_model_config *config = &manifest->model;
  if (config->graph)
    PX_TRY(
        px_imported_decode(&self->heap, config, &manifest->schema.signature, &self->imported, err));
  const size_t n_initializers = self->imported ? self->imported->graph->n_initializer : 0;
  PX_TAKE(&self->heap, self->items,
          (size_t)manifest->n_weights + config->n_trained + n_initializers + PX_MAX_TABLES, err);
  if (!self->imported) return list_built_in(self, err);
  const px_dense_weight *weight = params->weights;
  for (uint32_t i = 0; i < config->n_trained; i++) {
    const px_trained *part = &config->trained[i];
    const bool hashed = part->table && manifest->schema.signature.tables[part->table - 1].grows;
    px_named_tensor *named = &self->items[self->count++];
    px_onnx_tensor *initializer = self->imported->graph->initializer[part->initializer];
    *named = (px_named_tensor){initializer->name, .table = part->table,
                               .first = part->table ? part->column : weight++->offset,
                               .initializer = initializer, .zero_key = hashed ? part->padding : 0};
    PX_TRY(px_onnx_tensor_shape(initializer, &named->shape, err));
    if (hashed) PX_TRY(add_keys(self, named, err));
  }
  return PX_OK;
}

/* A table's row may hold the rows of several tensors side by side. */
static void place_row(const px_named_tensor *named, uint64_t place, const float *row,
                      uint64_t row_width) {
  const uint64_t width = (uint64_t)named->shape.dims[named->shape.rank - 1];
  if (named->first + width <= row_width &&
      (place + 1) * width <= (uint64_t)px_shape_items(&named->shape))
    memcpy((float *)named->data + place * width, row + named->first, width * sizeof *row);
}

static px_status place_rows(void *context, size_t n_rows, const void *keys, const void *rows,
                            px_error *err) {
  const scanner *self = context;
  const px_export_tensors *exported = self->exported;
  const px_table_spec *spec = self->spec;
  const struct px_sorted_keys *sorted = &exported->keys[spec->id];
  const px_named_tensor *first = exported->items, *end = first + exported->count;
  while (first < end && first->table != spec->id) first++;
  float row[PX_MAX_ROW_WIDTH];
  for (size_t i = 0; first < end && i < n_rows; i++) {
    uint64_t key;
    memcpy(&key, (const char *)keys + i * sizeof key, sizeof key);
    uint64_t place = key;
    const int64_t *found =
        sorted->items ? bsearch(&place, sorted->items, sorted->count, sizeof place, px_compare_i64)
                      : NULL;
    if (found) place = (uint64_t)(found - sorted->items);
    if (place > PX_MAX_ITEMS) continue;
    px_weights_unpack(spec->row_type,
                      (const char *)rows + i * px_table_spec_stride(spec) * sizeof(float),
                      spec->width, row);
    for (const px_named_tensor *named = first; named < end && named->table == spec->id; named++)
      if (!named->is_keys && !(named->zero_key && key == named->zero_key - 1))
        place_row(named, place, row, spec->width);
  }
  return px_group_at_work(px_worker_group(exported->worker), err);
}

px_status px_export_tensors_fill(px_export_tensors *self, px_error *err) {
  PX_TRY(px_params_refresh(self->params, self->worker->process.client, err));
  const float *dense = self->params->dense.data;
  for (const px_named_tensor *named = self->items; named < PX_END(self->items, self->count);
       named++)
    if (px_shape_items(&named->shape) && (named->is_keys || !named->table))
      memcpy(named->data,
             named->table ? (void *)self->keys[named->table].items : dense + named->first,
             px_shape_bytes(&named->shape));
  for (uint32_t table = 1; table < self->params->n_tables; table++)
    PX_TRY(scan(self, table, place_rows, err));
  return PX_OK;
}

const px_named_tensor *px_export_tensors_find(const px_export_tensors *self, const char *name) {
  for (const px_named_tensor *named = self->items; named < PX_END(self->items, self->count);
       named++)
    if (strcmp(named->name, name) == 0) return named;
  return NULL;
}

const px_named_tensor *px_export_tensors_keys_of(const px_export_tensors *self,
                                                 const px_named_tensor *rows) {
  for (const px_named_tensor *named = self->items; rows && named < PX_END(self->items, self->count);
       named++)
    if (named->is_keys && named != rows && named->table == rows->table) return named;
  return NULL;
}

void px_export_tensors_free(px_export_tensors *self) {
  for (size_t i = 0; i < PX_MAX_TABLES; i++) free(self->keys[i].items);
  px_heap_free(&self->heap);
}
