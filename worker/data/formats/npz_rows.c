/* A record is its label and its weight as doubles, its integers, and then its floats. */
#include "worker/data/formats/npz_rows.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/data/formats/npz.h"
#include "worker/data/reader/spool.h"

#include <inttypes.h>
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
      return px_error_prefix(err, "%s: ", file->source.path), PX_INVALID;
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

static px_status fill_records(spooler *self, size_t record_bytes, size_t n_rows, px_error *err) {
  const size_t floats_at = HEAD_BYTES + self->schema->signature.n_integers * sizeof(int64_t);
  for (size_t i = 0; i < FIRST_INPUT + (size_t)self->schema->signature.n_inputs; i++) {
    const px_model_input *input =
        i < FIRST_INPUT ? NULL : &self->schema->signature.inputs[i - FIRST_INPUT];
    const px_array_form form = !input            ? PX_AS_DOUBLES
                               : input->integers ? PX_AS_INTEGERS
                                                 : PX_AS_FLOATS;
    const size_t item_bytes = form == PX_AS_FLOATS ? sizeof(float) : sizeof(double),
                 width = input ? px_input_items(input) : 1,
                 at = !input
                          ? i * item_bytes
                          : (input->integers ? HEAD_BYTES : floats_at) + input->first * item_bytes;
    if (!self->arrays[i].file) continue;
    PX_TRY(px_array_read(&self->arrays[i], form, (int64_t)(n_rows * width), self->items, err));
    for (size_t row = 0; row < n_rows; row++)
      memcpy(self->records + row * record_bytes + at, self->items + row * width * item_bytes,
             width * item_bytes);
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

px_status px_npz_rows_open(px_data_file *file, const px_data_options *options, px_schema *draft,
                           const px_schema *schema, px_error *err) {
  spooler self = {.schema = schema};
  FILE *to = NULL;
  px_status status = open_arrays(&self, file, options, draft, err);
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

px_status px_npz_row_unpack(const px_schema *schema, px_span record, float *weight,
                            int64_t *integers, float *numbers, px_error *err) {
  const size_t integer_bytes = schema->signature.n_integers * sizeof *integers,
               float_bytes = record.size - HEAD_BYTES - integer_bytes;
  double head[FIRST_INPUT];
  memcpy(head, record.at, HEAD_BYTES);
  memcpy(integers, record.at + HEAD_BYTES, integer_bytes);
  memcpy(numbers, record.at + HEAD_BYTES + integer_bytes, float_bytes);
  if (!(head[WEIGHT] >= 0 && head[WEIGHT] <= 1e18))
    return PX_FAIL(err, PX_INVALID, "the weight %g is not a number from 0 to 1e18", head[WEIGHT]);
  *weight = (float)head[WEIGHT];
  if (px_floats_finite(numbers, float_bytes / sizeof(float))) return PX_OK;
  const px_model_input *input = schema->signature.inputs;
  while (input->integers || px_floats_finite(numbers + input->first, px_input_items(input)))
    input++;
  return PX_FAIL(
      err, PX_INVALID,
      "\"%s\" holds a NaN or an infinity\n  Fix the row, or allow it with --skip-bad-rows.",
      input->name);
}

px_span px_npz_row_label(const px_dataset *data, const px_row *row, px_span record,
                         char text[PX_NUMBER_TEXT_BYTES]) {
  double label = row->label;
  if (data->format == PX_FORMAT_NPZ) memcpy(&label, record.at, sizeof label);
  if (!data->files[row->file].has_label || isnan(label)) return (px_span){"", 0};
  if (label >= 0 && label < 10 && label == (int)label)
    return (px_span){&"0123456789"[(int)label], 1};
  return (px_span){text, (size_t)snprintf(text, PX_NUMBER_TEXT_BYTES, "%.17g", label)};
}
