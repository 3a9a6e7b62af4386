/* An .npz with an array for each input of an imported model. A zip archive cannot be read at any
 * offset, so it is spooled as records: the label and the weight as doubles, the integers, and then
 * the floats. */
#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/data/formats/npz.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/records.h"
#include "worker/data/reader/spool.h"

#include <math.h>

enum {
  LABEL,
  WEIGHT,
  FIRST_INPUT,
  HEAD_BYTES = FIRST_INPUT * sizeof(double),
  PIECE_BYTES = 1 << 20
};

typedef struct {
  const px_schema *schema;
  px_npz npz;
  px_array *arrays; /* one that the file lacks stays zeroed */
  const px_array *first;
  char *records, *items;
} spooler;

static px_status open_array(spooler *self, size_t index, const char *name, px_error *err) {
  px_array *array = &self->arrays[index];
  PX_TRY(px_array_open(array, &self->npz, name, err));
  if (!self->first) self->first = array;
  char mine[PX_SHAPE_TEXT_BYTES], theirs[PX_SHAPE_TEXT_BYTES];
  px_shape_text(&array->shape, mine);
  if (!array->shape.rank || array->shape.dims[0] != self->first->shape.dims[0])
    return PX_FAIL(
        err, PX_INVALID,
        "%s: the first axis of every array must be the rows, but \"%s\" is %s and \"%s\" is %s",
        array->path, name, mine, self->first->name, px_shape_text(&self->first->shape, theirs));
  if (index >= FIRST_INPUT || px_shape_width(&array->shape) == 1) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s: \"%s\" is %s, but should have one number for each row%s",
                 array->path, name, mine,
                 index == LABEL ? "\n  Give each class's number, or let the model work out its "
                                  "loss and name that with --loss."
                                : "");
}

static px_status open_inputs(spooler *self, px_data_file *file, px_schema *draft, px_error *err) {
  for (uint32_t i = 0; i < self->schema->signature.n_inputs; i++) {
    const px_model_input *input = &self->schema->signature.inputs[i];
    if (input->for_loss && !px_npz_has(&self->npz, input->name)) {
      file->has_label = false;
      continue;
    }
    PX_TRY(open_array(self, FIRST_INPUT + i, input->name, err));
    const px_shape *found = &self->arrays[FIRST_INPUT + i].shape;
    px_model_input fitted = *input;
    if (px_binding_fit(&fitted, found, err) != PX_OK)
      return px_error_prefix(err, "%s: ", file->source.path);
    if (draft) draft->signature.inputs[i] = fitted;
  }
  return draft ? px_signature_place_inputs(&draft->signature, err) : PX_OK;
}

static px_status open_arrays(spooler *self, px_data_file *file, const px_data_options *options,
                             px_schema *draft, px_error *err) {
  const px_schema *schema = self->schema;
  PX_TRY(px_npz_open(&self->npz, &file->source, err));
  PX_ALLOC(self->arrays, FIRST_INPUT + (size_t)schema->signature.n_inputs, err);
  PX_TRY(open_inputs(self, file, draft, err));
  if (draft && schema->signature.head.task != PX_OWN_LOSS) {
    px_text_copy(draft->label_array, sizeof draft->label_array,
                 px_span_of(options->label ? options->label : "label"));
    if (!px_npz_has(&self->npz, draft->label_array))
      return px_npz_lacks(&self->npz, draft->label_array, err),
             px_error_append(err, "\n  Name the labels' array with --label."), PX_INVALID;
  }
  if (draft && options->weight)
    px_text_copy(draft->weight_array, sizeof draft->weight_array, px_span_of(options->weight));
  if (schema->label_array[0] && (file->has_label = px_npz_has(&self->npz, schema->label_array)))
    PX_TRY(open_array(self, LABEL, schema->label_array, err));
  file->lacks_weight =
      schema->weight_array[0] && !draft && !px_npz_has(&self->npz, schema->weight_array);
  return schema->weight_array[0] && !file->lacks_weight
             ? open_array(self, WEIGHT, schema->weight_array, err)
             : PX_OK;
}

/* The bytes of a record that come from one array. */
static px_span part_of(const px_signature *signature, size_t array, const char *record) {
  if (array < FIRST_INPUT) return (px_span){record + array * sizeof(double), sizeof(double)};
  const px_model_input *input = &signature->inputs[array - FIRST_INPUT];
  const size_t item_bytes = input->integers ? sizeof(int64_t) : sizeof(float),
               before = input->integers ? 0 : signature->n_integers * sizeof(int64_t);
  return (px_span){record + HEAD_BYTES + before + input->first * item_bytes,
                   px_input_items(input) * item_bytes};
}

static px_status fill_records(spooler *self, size_t record_bytes, size_t n_rows, px_error *err) {
  const px_signature *signature = &self->schema->signature;
  for (size_t i = 0; i < FIRST_INPUT + (size_t)signature->n_inputs; i++) {
    px_array *array = &self->arrays[i];
    if (!array->file) continue;
    const px_array_form form = i < FIRST_INPUT                               ? PX_AS_DOUBLES
                               : signature->inputs[i - FIRST_INPUT].integers ? PX_AS_INTEGERS
                                                                             : PX_AS_FLOATS;
    const px_span part = part_of(signature, i, self->records);
    PX_TRY(px_array_read(array, form, (int64_t)n_rows * px_shape_width(&array->shape), self->items,
                         err));
    for (size_t row = 0; row < n_rows; row++)
      memcpy((char *)part.at + row * record_bytes, self->items + row * part.size, part.size);
  }
  return PX_OK;
}

static px_status write_records(spooler *self, size_t record_bytes, FILE *to, px_error *err) {
  const size_t most = PIECE_BYTES / record_bytes + 1;
  PX_ALLOC(self->records, most * record_bytes, err);
  PX_ALLOC(self->items, most * record_bytes, err);
  for (size_t row = 0; row < most; row++)
    memcpy(self->records + row * record_bytes, (const double[]){NAN, 1}, HEAD_BYTES);
  for (size_t left = self->first ? (size_t)self->first->shape.dims[0] : 0, count;
       left && !ferror(to); left -= count) {
    PX_TRY(fill_records(self, record_bytes, count = PX_MIN(left, most), err));
    fwrite(self->records, record_bytes, count, to);
  }
  return PX_OK;
}

static px_status open_npz(px_data_file *file, const px_file_opening *with, px_error *err) {
  const px_schema *schema = with->schema;
  spooler self = {.schema = schema};
  FILE *to = NULL;
  px_status status = open_arrays(&self, file, with->options, with->draft, err);
  file->row_bytes = (uint32_t)(HEAD_BYTES + schema->signature.n_integers * sizeof(int64_t) +
                               schema->signature.n_numbers * sizeof(float));
  if (status == PX_OK) status = px_spool_create(&to, err);
  if (status == PX_OK) status = write_records(&self, file->row_bytes, to, err);
  for (size_t i = 0; self.arrays && i < FIRST_INPUT + (size_t)schema->signature.n_inputs; i++)
    px_array_close(&self.arrays[i]);
  px_npz_close(&self.npz);
  free(self.arrays);
  free(self.records);
  free(self.items);
  return px_spool_adopt(&file->source, to, status, err);
}

static px_cell_type type_of(const px_column_block *block, int64_t column) {
  const px_signature *signature = &block->schema->signature;
  if (column < 0) return PX_CELL_REAL;
  if (column >= signature->n_inputs) return PX_NO_CELL;
  return signature->inputs[column].integers ? PX_CELL_INTEGERS : PX_CELL_FLOATS;
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span record, px_error *err) {
  (void)file, (void)row, (void)err;
  for (uint32_t i = 0; i < FIRST_INPUT + block->n_columns; i++) {
    const px_span part = part_of(&block->schema->signature, i, record.at);
    if (i < FIRST_INPUT)
      memcpy(&px_cells(block, i == LABEL ? PX_LABEL_COLUMN : PX_WEIGHT_COLUMN)[block->n_rows].real,
             part.at, sizeof(double));
    else
      px_cells(block, i - FIRST_INPUT)[block->n_rows].bytes = part;
  }
  return PX_OK;
}

const px_reader px_npz_reader = {open_npz, px_records_index, px_records_cut,
                                 type_of,  decode,           .row_name = "row"};
