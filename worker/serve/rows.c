/* Every item first becomes a stored value (record.h), so that it means what it would in a Parquet
 * file. A model that takes arrays then gets that value as a number. */
#include "worker/serve/rows.h"

#include "worker/data/columns/binding.h"
#include "worker/data/formats/formats.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_cells.h"
#include "worker/data/formats/typed_row.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>

enum { MOST_NUMBER_BYTES = 32 };

typedef struct px_request_column {
  const px_named_tensor *given; /* NULL for one that the model does without */
  size_t first;                 /* of the starts */
  bool has_each_row, is_list;
} column;

static bool is_whole(px_span text) {
  return !memchr(text.at, '.', text.size) && !memchr(text.at, 'e', text.size) &&
         !memchr(text.at, 'E', text.size);
}

/* JSON has a float's digits as those of a double. Whole numbers keep all of theirs. */
static char *put_json_item(char *to, const px_datatype *type, px_span text) {
  double value = 0;
  if (type->kind == PX_FLOATING && type->item_bytes == sizeof(float) && !is_whole(text) &&
      px_parse_double(text, &value) && fabs(value) <= FLT_MAX)
    return px_put_real(to, PX_STORED_FLOAT, (float)value);
  return px_put_text(to, px_span_trim(text));
}

static char *put_number(char *to, const px_datatype *type, const char *from) {
  uint64_t bits = 0;
  if (type->kind == PX_FLOATING) return px_put_float(to, from, type->item_bytes);
  if (type->item_bytes == sizeof bits)
    bits = PX_LOAD(uint64_t, from);
  else
    for (uint32_t i = type->item_bytes; i--;) bits = bits << 8 | (uint8_t)from[i];
  const uint32_t unused = (64 - 8 * type->item_bytes) % 64;
  switch (type->kind) {
  case PX_BOOL: return px_put_text(to, px_span_of(bits ? "true" : "false"));
  case PX_UNSIGNED: return px_put_whole(to, bits, false);
  case PX_SIGNED: return px_put_signed(to, (int64_t)(bits << unused) >> unused);
  default: return px_put_float(to, (const char *)&(uint32_t){(uint32_t)bits << 16}, sizeof(float));
  }
}

/* Appends the item at *from, and moves that behind it. */
static px_status add_item(px_request_rows *self, const px_named_tensor *input, const char **from,
                          px_error *err) {
  px_span item = {*from, input->type->item_bytes};
  if (!input->is_binary)
    item = px_record_next(from).bytes;
  else if (input->type->kind == PX_BYTES)
    item = (px_span){*from + sizeof(uint32_t), PX_LOAD(uint32_t, *from)};
  *from = item.at + item.size;
  PX_RESERVE(self->bytes, self->capacity, self->size + item.size + MOST_NUMBER_BYTES, err);
  char *to = self->bytes + self->size;
  to = !input->is_binary               ? put_json_item(to, input->type, item)
       : input->type->kind == PX_BYTES ? px_put_text(to, px_span_trim(item))
                                       : put_number(to, input->type, item.at);
  self->size = (size_t)(to - self->bytes);
  return PX_OK;
}

/* An id that was rounded on its way would silently read as an unknown one. */
static px_status check_exact(const px_named_tensor *input, const char *stored, px_error *err) {
  const px_stored_value value = px_record_next(&stored);
  double number = 0;
  if (value.tag != PX_LONG_TEXT)
    number = px_stored_real(value);
  else if ((!input->is_binary && is_whole(value.bytes)) || !px_parse_double(value.bytes, &number))
    return PX_OK;
  const int n_bits = input->type->kind == PX_BRAIN_FLOATING ? 8
                     : input->type->item_bytes == 2         ? 11
                     : input->type->item_bytes == 4         ? FLT_MANT_DIG
                                                            : DBL_MANT_DIG;
  if (fabs(number) < ldexp(1, n_bits)) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "%s cannot hold an id or a time as large as %.17g; send INT64 or BYTES",
                 input->type->name, number);
}

/* The last stored value starts at `at`. If it is a number as the training data wrote them, it gets
 * the spelling that those got. */
static px_status respell(px_request_rows *self, size_t at, px_decimal style, px_error *err) {
  const px_span text = px_record_next(&(const char *){self->bytes + at}).bytes;
  char spare[PX_LONG_TEXT];
  if (text.size >= sizeof spare || !px_is_number_in(style, text)) return PX_OK;
  const px_span plain = px_plain_number(style, text, spare);
  if (plain.size != text.size && px_is_number_in(PX_DECIMAL_PLAIN, text))
    return PX_FAIL(err, PX_INVALID,
                   "\"%.*s\" could mean two things, as the training data has decimal commas; send "
                   "it as a number",
                   PX_SPAN_ARGS(text));
  self->size = (size_t)(px_put_text(self->bytes + at, plain) - self->bytes);
  return PX_OK;
}

/* Clients write Python's None into a tensor of BYTES as its name, which in a file's lists is
 * missing too. An only item is read as a list's text, so it must mean the same as that. */
static px_status settle_list_item(px_request_rows *self, size_t at, const px_schema *schema,
                                  bool is_alone, px_error *err) {
  const px_span text = px_record_next(&(const char *){self->bytes + at}).bytes;
  if (px_span_is(text, "None")) return self->bytes[at] = 0, self->size = at + 1, PX_OK;
  if (!is_alone || !(px_list_items_of(schema->typed, text, *schema->list_separator).bracketed ||
                     memchr(text.at, *schema->list_separator, text.size)))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "\"%.*s\" could be one item or a list; send lists as text in the shape [rows], or "
                 "add a null to each row",
                 PX_SPAN_ARGS(text));
}

/* Replaces the last stored value, which starts at `at`, with an item of an array. */
static px_status make_array_item(px_request_rows *self, size_t at, px_cell_type type,
                                 px_error *err) {
  char *to = self->bytes + at, *end = NULL;
  const px_stored_value value = px_record_next(&(const char *){to});
  const px_span text = value.bytes;
  double real = value.tag == PX_LONG_TEXT ? px_span_is(text, "true") : px_stored_real(value);
  if (value.tag == PX_LONG_TEXT && real == 0 && !px_span_is(text, "false") &&
      !px_parse_double(text, &real))
    return text.size ? PX_FAIL(err, PX_INVALID, "\"%.*s\" is not a number", PX_SPAN_ARGS(text))
                     : PX_FAIL(err, PX_INVALID, "an item is null, NaN or infinite");
  if (type == PX_CELL_FLOATS) {
    if (fabs(real) > FLT_MAX) return PX_FAIL(err, PX_INVALID, "%g is too large for FP32", real);
    return memcpy(to, &(float){(float)real}, sizeof(float)), self->size = at + sizeof(float), PX_OK;
  }
  if (type == PX_CELL_PIXELS) {
    if (real < 0 || real > UINT8_MAX || real != floor(real))
      return PX_FAIL(err, PX_INVALID, "%g is not a whole number from 0 to 255", real);
    return *(uint8_t *)to = (uint8_t)real, self->size = at + 1, PX_OK;
  }
  int64_t integer = fabs(real) < 0x1p53 ? (int64_t)real : 0;
  if (fabs(real) >= 0x1p53 && value.tag == PX_LONG_TEXT) {
    self->bytes[self->size] = '\0';
    errno = 0;
    integer = strtoll(text.at, &end, 10);
  }
  if (end ? errno || *end : (double)integer != real)
    return PX_FAIL(err, PX_INVALID, "%.17g is not a whole number of 64 bits", real);
  return memcpy(to, &integer, sizeof integer), self->size = at + sizeof integer, PX_OK;
}

static px_status note_start(px_request_rows *self, px_error *err) {
  if (self->size > PX_MAX_REQUEST_VALUE_BYTES)
    return PX_FAIL(err, PX_FULL, "its values take more than %d MB",
                   PX_MAX_REQUEST_VALUE_BYTES >> 20);
  PX_RESERVE(self->starts, self->start_capacity, self->n_starts + 1, err);
  self->starts[self->n_starts++] = (uint32_t)self->size;
  return PX_OK;
}

static px_status check_shape(const px_schema *schema, uint32_t number, px_cell_type type,
                             const px_shape *shape, px_error *err) {
  const int64_t width = px_shape_width(shape);
  if (type == PX_CELL_FLOATS || type == PX_CELL_INTEGERS) {
    px_model_input fitted = schema->signature.inputs[number];
    return px_binding_fit(&fitted, shape, err);
  }
  if (type == PX_CELL_PIXELS && width != schema->pixels)
    return PX_FAIL(err, PX_INVALID, "a row has %" PRId64 " pixels, but the model takes %u", width,
                   schema->pixels);
  if (width == 1 || type == PX_CELL_PIXELS || type == PX_CELL_LIST || type == PX_CELL_VECTOR)
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "its shape has %" PRId64 " values in a row, but it takes one; the first axis is "
                 "the rows",
                 width);
}

static px_status add_column(px_request_rows *self, const px_served_inputs *inputs, uint32_t number,
                            px_error *err) {
  column *it = &self->columns[number];
  const px_named_tensor *input = it->given;
  const px_schema *schema = inputs->schema;
  const px_cell_type type = inputs->types[number];
  const bool is_array = type >= PX_CELL_PIXELS;
  it->first = self->n_starts;
  PX_TRY(note_start(self, err));
  if (!input) { /* the empty text, or zeros */
    const size_t size = is_array ? px_input_items(&schema->signature.inputs[number]) *
                                       (type == PX_CELL_FLOATS ? sizeof(float) : sizeof(int64_t))
                                 : 1;
    PX_RESERVE(self->bytes, self->capacity, self->size + size, err);
    memset(self->bytes + self->size, 0, size);
    return self->size += size, note_start(self, err);
  }
  PX_TRY(check_shape(schema, number, type, &input->shape, err));
  const int64_t width = px_shape_width(&input->shape);
  const bool may_round =
      (input->type->kind == PX_FLOATING || input->type->kind == PX_BRAIN_FLOATING) &&
      (type == PX_CELL_TEXT || type == PX_CELL_LIST || type == PX_CELL_INTEGER ||
       type == PX_CELL_INTEGERS || type == PX_CELL_TIME);
  const bool is_text = input->type->kind == PX_BYTES,
             has_items = is_text && type == PX_CELL_LIST && input->shape.rank > 1,
             respells = is_text && schema->decimal != PX_DECIMAL_PLAIN &&
                        (type == PX_CELL_TEXT || type == PX_CELL_REAL || type == PX_CELL_INTEGER);
  it->has_each_row = *input->shape.dims != 1;
  it->is_list = width != 1;
  const char *from = input->data.at;
  for (int64_t row = 0; row < *input->shape.dims; row++) {
    for (int64_t i = 0; i < width; i++) {
      const size_t at = self->size;
      px_status status = add_item(self, input, &from, err);
      if (status == PX_OK && may_round) status = check_exact(input, self->bytes + at, err);
      if (status == PX_OK && respells) status = respell(self, at, schema->decimal, err);
      if (status == PX_OK && has_items)
        status = settle_list_item(self, at, schema, width == 1, err);
      if (status == PX_OK && is_array) status = make_array_item(self, at, type, err);
      if (status != PX_OK) return px_error_prefix(err, "row %" PRId64 ": ", row + 1);
    }
    PX_TRY(note_start(self, err));
  }
  return PX_OK;
}

static px_status lacks(const px_served_input *wanted, const px_infer_request *request,
                       const px_served_inputs *inputs, px_error *err) {
  px_nearest nearest = {.typed = px_span_of(wanted->name)};
  for (size_t i = 0; i < request->inputs.count; i++)
    if (!px_served_input_named(inputs, request->inputs.items[i].name))
      px_nearest_offer(&nearest, request->inputs.items[i].name.at);
  px_error_set(err, PX_INVALID, "the request lacks the input \"%s\"", wanted->name);
  if (nearest.best)
    px_error_append(err, "; it has \"%.60s\", which the model does not read", nearest.best);
  else
    px_error_append(err, "; for a missing value, send null or an empty string");
  return PX_INVALID;
}

/* Gives the columns their inputs, and counts the rows. */
static px_status match(px_request_rows *self, const px_infer_request *request,
                       const px_served_inputs *inputs, px_error *err) {
  const px_named_tensor *counted = NULL;
  const px_served_input *next = inputs->items;
  for (const px_named_tensor *it = request->inputs.items;
       it < request->inputs.items + request->inputs.count; it++) {
    const bool is_in_order =
        next < inputs->items + inputs->count && px_span_is(it->name, next->name);
    const px_served_input *input = is_in_order ? next : px_served_input_named(inputs, it->name);
    if (!input) continue;
    next = input + 1;
    if (self->columns[input->column].given)
      return PX_FAIL(err, PX_INVALID, "the input \"%s\" is given twice", input->name);
    self->columns[input->column].given = it;
    if (*it->shape.dims == 1) continue;
    if (counted && *counted->shape.dims != *it->shape.dims)
      return PX_FAIL(err, PX_INVALID,
                     "the input \"%s\" has %" PRId64 " rows, but \"%s\" has %" PRId64
                     "; each must have all rows, or one that stands for all",
                     input->name, *it->shape.dims, counted->name.at, *counted->shape.dims);
    counted = it;
  }
  self->n_rows = counted ? (size_t)*counted->shape.dims : 1;
  for (const px_served_input *it = inputs->items; it < inputs->items + inputs->count; it++)
    if (!self->columns[it->column].given) return lacks(it, request, inputs, err);
  return PX_OK;
}

/* A text in a list column has at most one item for every two bytes. */
static px_status check_expansion(px_request_rows *self, const px_served_inputs *inputs,
                                 px_error *err) {
  size_t n_bytes = self->n_values = 0;
  for (uint32_t i = 0; i < inputs->n_columns; i++) {
    const column *it = &self->columns[i];
    if (!it->given) continue;
    const px_cell_type type = inputs->types[i];
    const size_t n_repeats = it->has_each_row ? 1 : self->n_rows,
                 size = self->starts[it->first + (size_t)*it->given->shape.dims] -
                        self->starts[it->first];
    const bool splits = !it->is_list && (type == PX_CELL_LIST || type == PX_CELL_PAIRS);
    self->n_values += n_repeats * (splits ? size / 2 + 1 : it->given->n_items);
    n_bytes += n_repeats * size;
    if (self->n_values > PX_MAX_REQUEST_VALUES || n_bytes > PX_MAX_REQUEST_VALUE_BYTES)
      return PX_FAIL(err, PX_FULL,
                     "with the input \"%s\" in each row, the request passes the limit of %d values "
                     "or %d MB; send fewer rows",
                     it->given->name.at, PX_MAX_REQUEST_VALUES, PX_MAX_REQUEST_VALUE_BYTES >> 20);
  }
  return PX_OK;
}

px_status px_request_rows_fill(px_request_rows *self, const px_infer_request *request,
                               const px_served_inputs *inputs, size_t max_rows, px_error *err) {
  self->table = (px_table_file){.n_fields = inputs->n_columns,
                                .field_of = inputs->field_of,
                                .label_field = PX_NO_COLUMN,
                                .weight_field = PX_NO_COLUMN,
                                .group_field = PX_NO_COLUMN};
  self->size = self->n_starts = 0;
  PX_RESERVE(self->columns, self->column_capacity, inputs->n_columns, err);
  memset(self->columns, 0, inputs->n_columns * sizeof *self->columns);
  PX_TRY(match(self, request, inputs, err));
  if (self->n_rows > max_rows)
    return PX_FAIL(err, PX_FULL, "the request has %zu rows, and the limit is %zu", self->n_rows,
                   max_rows);
  for (uint32_t i = 0; i < inputs->n_columns; i++)
    if (add_column(self, inputs, i, err) != PX_OK)
      return self->columns[i].given
                 ? px_error_prefix(err, "input \"%s\": ", self->columns[i].given->name.at)
                 : err->status;
  PX_RESERVE(self->bytes, self->capacity, self->size + PX_TEXT_PADDING, err);
  memset(self->bytes + self->size, 0, PX_TEXT_PADDING);
  return check_expansion(self, inputs, err);
}

void px_request_rows_free(px_request_rows *self) {
  free(self->columns);
  free(self->bytes);
  free(self->starts);
  *self = (px_request_rows){0};
}

static px_span bytes_of(const px_request_rows *self, uint32_t number, uint64_t row) {
  const column *it = &self->columns[number];
  const uint32_t *start = self->starts + it->first + (it->has_each_row ? row : 0);
  return (px_span){self->bytes + *start, start[1] - *start};
}

static px_stored_value value_of(const px_request_rows *self, uint32_t number, px_span bytes) {
  return self->columns[number].is_list ? (px_stored_value){bytes, PX_STORED_LIST}
                                       : px_record_next(&bytes.at);
}

static px_status decode_pairs(px_column_block *block, const px_data_file *file, const px_row *row,
                              px_error *err) {
  const px_stored_value value = value_of(file->layout, 0, bytes_of(file->layout, 0, row->number));
  if (value.tag != PX_LONG_TEXT)
    px_error_set(err, PX_INVALID, "it holds a number, but takes a row's pairs as text");
  else if (px_libsvm_reader.decode(block, file, row, value.bytes, err) == PX_OK)
    return PX_OK;
  return px_error_prefix(err, "input \"features\": ");
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span unused, px_error *err) {
  (void)unused;
  const px_request_rows *self = file->layout;
  if (*block->types == PX_CELL_PAIRS) return decode_pairs(block, file, row, err);
  if (*block->types >= PX_CELL_PIXELS) {
    px_cells(block, PX_LABEL_COLUMN)[block->n_rows].real = NAN;
    px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows].real = 1;
    for (uint32_t i = 0; i < block->n_columns; i++)
      px_cells(block, i)[block->n_rows].bytes = bytes_of(self, i, row->number);
    return PX_OK;
  }
  px_typed_row *typed = (px_typed_row *)block->scratch + block->n_rows;
  PX_TRY(px_typed_row_begin(typed, block->n_columns, block->n_columns, err));
  for (uint32_t i = 0; i < block->n_columns; i++) {
    const px_span bytes = bytes_of(self, i, row->number);
    typed->values[i] = value_of(self, i, bytes);
    typed->record_bytes += bytes.size;
  }
  return px_typed_row_decode(typed, block, file, err);
}

static px_cell_type type_of(const px_column_block *block, int64_t number) {
  return px_reader_of(block->schema->format)->type_of(block, number);
}

static void name_column(const px_column_block *block, const px_data_file *file, int64_t number,
                        px_error *err) {
  if (px_format_has_columns(block->schema->format)) px_table_name_column(block, file, number, err);
}

const px_reader px_request_reader = {.type_of = type_of,
                                     .decode = decode,
                                     .row_name = "row",
                                     .name_column = name_column,
                                     .free_scratch = px_typed_row_free,
                                     .scratch_bytes = sizeof(px_typed_row)};
