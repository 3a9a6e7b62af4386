/* A record is a head, the row's ids, its numbers and its labels. */
#include "worker/data/features/parsed.h"

#include "actors/base/memory.h"
#include "worker/data/features/parser.h"

typedef struct {
  uint64_t key;
  uint32_t field;
  float value;
} kept_id;

typedef struct {
  uint64_t group;
  float weight;
  uint32_t n_ids;
  kept_id ids[];
} record;

static px_status add_record(px_parsed *self, const px_tensor *batch, size_t row, px_error *err) {
  const px_id_span span = ((const px_id_span *)batch[PX_BATCH_ROW_SPANS].data)[row];
  const size_t n_ids = span.end - span.begin, bytes = self->signature->n_numbers * sizeof(float),
               label_bytes = px_head_targets(&self->signature->head) * sizeof(float),
               size =
                   sizeof(record) + n_ids * sizeof(kept_id) + PX_ROUND_UP(bytes + label_bytes, 8);
  PX_RESERVE(self->records, self->capacity, self->size + size, err);
  record *it = (void *)(self->records + self->size);
  self->size += size;
  *it = (record){((const uint64_t *)batch[PX_BATCH_GROUPS].data)[row],
                 ((const float *)batch[PX_BATCH_WEIGHTS].data)[row], (uint32_t)n_ids};
  for (size_t i = 0; i < n_ids; i++) {
    const px_id id = ((const px_id *)batch[PX_BATCH_IDS].data)[span.begin + i];
    it->ids[i] =
        (kept_id){((const uint64_t *)batch[PX_BATCH_KEYS].data)[id.index], id.field, id.value};
  }
  memcpy(mempcpy(it->ids + n_ids, (const char *)batch[PX_BATCH_NUMBERS].data + row * bytes, bytes),
         (const char *)batch[PX_BATCH_LABELS].data + row * label_bytes, label_bytes);
  return PX_OK;
}

static px_status add_all(px_parsed *self, px_dataset *data, px_parser *parser,
                         px_row_buffer *buffer, size_t most_bytes, px_group *group, px_error *err) {
  const uint64_t n_blocks = px_dataset_blocks(data),
                 index_bytes = data->n_stored_rows * sizeof(size_t);
  if (index_bytes > most_bytes) return PX_OK;
  PX_ALLOC(self->starts, data->n_stored_rows, err);
  for (uint64_t block = 0; block < n_blocks; block++) {
    px_tensor batch[PX_MAX_BATCH_TENSORS];
    PX_TRY(px_row_buffer_read(buffer, data, block, err));
    PX_TRY(px_parser_run(parser, buffer, buffer->rows, buffer->n_rows, batch, err));
    for (size_t i = 0; i < buffer->n_rows; i++) {
      self->starts[buffer->rows[i].number] = self->size;
      PX_TRY(add_record(self, batch, i, err));
    }
    if (self->size / (block + 1) * n_blocks + index_bytes > most_bytes) return PX_OK;
    PX_TRY(px_group_at_work(group, err));
  }
  data->parsed = self;
  return PX_OK;
}

px_status px_parsed_attach(px_parsed *self, px_dataset *data, const px_schema *schema,
                           size_t most_bytes, px_group *group, px_error *err) {
  if (px_is_imported(&schema->signature) || !data->n_rows) return PX_OK;
  self->signature = &schema->signature;
  px_parser *parser = NULL;
  px_row_buffer buffer = {0};
  px_status status = px_parser_new(schema, false, &parser, err);
  if (status == PX_OK) status = add_all(self, data, parser, &buffer, most_bytes, group, err);
  px_parser_free(&parser);
  px_row_buffer_free(&buffer);
  if (!data->parsed) px_parsed_free(self);
  return status;
}

void px_parsed_free(px_parsed *self) {
  free(self->starts);
  free(self->records);
  *self = (px_parsed){0};
}

px_status px_parsed_batch(const px_parsed *self, const px_row *rows, size_t n_rows,
                          px_replayed *batch, px_tensor *tensors, px_error *err) {
  enum { AHEAD = 4 };
  const size_t n_numbers = self->signature->n_numbers,
               n_targets = px_head_targets(&self->signature->head);
  PX_RESERVE(batch->floats, batch->float_capacity, n_rows * (1 + n_targets + n_numbers), err);
  PX_RESERVE(batch->words, batch->word_capacity, n_rows + 1, err);
  batch->words[n_rows] = 0;
  float *labels = batch->floats, *weights = labels + n_rows * n_targets,
        *numbers = weights + n_rows;
  const bool ragged = self->signature->ragged;
  PX_TRY(ragged ? px_id_batch_begin(&batch->ids, n_rows, err)
                : px_id_batch_begin_fields(&batch->ids, n_rows, self->signature->n_fields, err));
  for (size_t row = 0; row < n_rows; row++) {
    if (row + (size_t)2 * AHEAD < n_rows) {
      __builtin_prefetch(&self->starts[rows[row + (size_t)2 * AHEAD].number]);
      __builtin_prefetch(self->records + self->starts[rows[row + AHEAD].number]);
    }
    const record *it = (const void *)(self->records + self->starts[rows[row].number]);
    const size_t first = batch->ids.n_ids;
    if (ragged) PX_TRY(px_id_batch_add_row(&batch->ids, row, it->n_ids, err));
    for (uint32_t i = 0; !ragged && i < it->n_ids; i++)
      px_id_batch_column(&batch->ids, i)[row] = it->ids[i].key;
    for (size_t i = 0; ragged && i < it->n_ids; i++)
      px_id_batch_put(&batch->ids, first + i, it->ids[i].key, it->ids[i].field, it->ids[i].value);
    batch->words[row] = it->group;
    weights[row] = it->weight;
    const float *floats = (const void *)(it->ids + it->n_ids);
    memcpy(numbers + row * n_numbers, floats, n_numbers * sizeof *numbers);
    memcpy(labels + row * n_targets, floats + n_numbers, n_targets * sizeof *labels);
  }
  px_shape shapes[PX_BATCH_ROW_SPANS];
  px_batch_shapes(self->signature, (int64_t)n_rows, shapes);
  void *const data[] = {labels,  numbers,      batch->words,
                        weights, batch->words, batch->words + n_rows};
  for (size_t i = 0; i < PX_COUNT(data); i++) tensors[i] = (px_tensor){shapes[i], data[i]};
  PX_TRY(px_id_batch_finish(&batch->ids, err));
  px_id_batch_show(&batch->ids, tensors + PX_BATCH_ROW_SPANS);
  return PX_OK;
}

void px_replayed_free(px_replayed *batch) {
  free(batch->floats);
  free(batch->words);
  px_id_batch_free(&batch->ids);
}
