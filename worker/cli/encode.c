/* The encode command: rows as the trainer's parser reads them, in the arrays that an exported model
 * takes. It needs no weights, and so no servers. */
#include "actors/base/memory.h"
#include "worker/cli/commands.h"
#include "worker/data/formats/npz.h"
#include "worker/infer/scorer.h"
#include "worker/models/onnx/file.h"

enum { NUMBERS, KEYS, VALUES, FIELDS, BUILT_IN_ARRAYS };

typedef struct {
  px_scorer scorer;
  const px_signature *signature;
  px_array_out *arrays;
  size_t n_arrays;
  int64_t most_ids; /* in a row */
} encoder;

typedef px_status row_visitor(encoder *self, const px_tensor *batch, int64_t row, px_error *err);

static px_status each_row(encoder *self, row_visitor *visit, px_error *err) {
  px_row_buffer *buffer = &self->scorer.buffer;
  for (uint64_t block = 0; block < px_dataset_blocks(&self->scorer.data); block++) {
    px_tensor batch[PX_MAX_BATCH_TENSORS];
    PX_TRY(px_row_buffer_read(buffer, &self->scorer.data, block, err));
    PX_TRY(px_parser_run(self->scorer.parser, buffer, buffer->rows, buffer->n_rows, batch, err));
    for (size_t row = 0; row < buffer->n_rows; row++) PX_TRY(visit(self, batch, (int64_t)row, err));
  }
  return PX_OK;
}

static px_status write_items(px_array_out *array, const px_tensor *matrix, int64_t row,
                             int64_t first, px_error *err) {
  const char *items = (const char *)matrix->data + (size_t)(row * px_width(matrix) + first) *
                                                       px_dtype_bytes(matrix->shape.dtype);
  return px_array_write(array, items, px_shape_width(&array->shape), err);
}

static px_status write_inputs(encoder *self, const px_tensor *batch, int64_t row, px_error *err) {
  for (uint32_t i = 0; i < self->signature->n_inputs; i++) {
    const px_model_input *input = &self->signature->inputs[i];
    PX_TRY(write_items(&self->arrays[i],
                       &batch[input->integers ? PX_BATCH_INTEGERS : PX_BATCH_NUMBERS], row,
                       input->first, err));
  }
  return PX_OK;
}

static px_status count_ids(encoder *self, const px_tensor *batch, int64_t row, px_error *err) {
  (void)err;
  const px_id_span span = ((const px_id_span *)batch[PX_BATCH_ROW_SPANS].data)[row];
  self->most_ids = PX_MAX(self->most_ids, span.end - span.begin);
  return PX_OK;
}

/* A row with fewer ids than the most is padded with ones of value 0. */
static px_status write_ids(encoder *self, const px_tensor *batch, int64_t row, px_error *err) {
  const px_id_span span = ((const px_id_span *)batch[PX_BATCH_ROW_SPANS].data)[row];
  if (self->arrays[NUMBERS].name)
    PX_TRY(write_items(&self->arrays[NUMBERS], &batch[PX_BATCH_NUMBERS], row, 0, err));
  for (int64_t i = span.begin; i < span.begin + self->most_ids; i++) {
    const px_id id = i < span.end ? ((const px_id *)batch[PX_BATCH_IDS].data)[i] : (px_id){0};
    PX_TRY(px_array_write(
        &self->arrays[KEYS],
        &(uint64_t){i < span.end ? ((const uint64_t *)batch[PX_BATCH_KEYS].data)[id.index] : 0}, 1,
        err));
    if (!self->arrays[VALUES].name) continue;
    PX_TRY(px_array_write(&self->arrays[VALUES], &id.value, 1, err));
    PX_TRY(px_array_write(&self->arrays[FIELDS], &(int64_t){id.field}, 1, err));
  }
  return PX_OK;
}

static px_status write_arrays(encoder *self, px_error *err) {
  const px_signature *signature = self->signature;
  const int64_t n_rows = (int64_t)self->scorer.data.n_rows;
  PX_ALLOC(self->arrays, PX_MAX(signature->n_inputs, BUILT_IN_ARRAYS), err);
  self->n_arrays = signature->n_inputs ? signature->n_inputs : BUILT_IN_ARRAYS;
  for (uint32_t i = 0; i < signature->n_inputs; i++)
    self->arrays[i] = (px_array_out){signature->inputs[i].name,
                                     px_onnx_numpy_type((int32_t)signature->inputs[i].type),
                                     .shape = px_input_shape(&signature->inputs[i], n_rows)};
  if (signature->n_inputs) return each_row(self, write_inputs, err);
  const bool ragged = signature->ragged;
  self->most_ids = ragged ? 1 : signature->n_fields;
  if (ragged) PX_TRY(each_row(self, count_ids, err));
  const px_shape ids = px_matrix(PX_I64, n_rows, self->most_ids);
  self->arrays[NUMBERS] = (px_array_out){signature->n_numbers ? "numbers" : NULL, "<f4",
                                         .shape = px_matrix(PX_F32, n_rows, signature->n_numbers)};
  self->arrays[KEYS] = (px_array_out){self->most_ids ? "keys" : NULL, "<i8", .shape = ids};
  self->arrays[VALUES] = (px_array_out){ragged ? "values" : NULL, "<f4", .shape = ids};
  self->arrays[FIELDS] = (px_array_out){ragged ? "fields" : NULL, "<i8", .shape = ids};
  return each_row(self, write_ids, err);
}

static px_status encode(encoder *self, px_worker *worker, const px_settings *settings,
                        px_error *err) {
  px_group alone = px_group_single();
  self->scorer.reading = settings->reading;
  self->scorer.reading.scoring = true;
  const px_schema *schema = &self->scorer.model.manifest.schema;
  self->signature = &schema->signature;
  PX_TRY(px_restore_open(&self->scorer.model, &alone, settings->from, err));
  PX_TRY(px_scorer_read(&self->scorer, &settings->data, err));
  PX_TRY(px_parser_new(schema, true, &self->scorer.parser, err));
  const px_status status = write_arrays(self, err);
  size_t count = 0;
  for (size_t i = 0; i < self->n_arrays; i++)
    if (self->arrays[i].name) self->arrays[count++] = self->arrays[i];
  return px_npz_write(settings->to, self->arrays, count, status, &worker->log, err);
}

px_status px_encode(px_worker *worker, px_options *options, px_error *err) {
  encoder self = {0};
  const px_status status = px_worker_finish(
      worker, px_worker_leads(worker) ? encode(&self, worker, options->values, err) : PX_OK, err);
  px_scorer_free(&self.scorer);
  free(self.arrays);
  return status;
}
