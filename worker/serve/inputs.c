/* Lists a schema's inputs, and finds them by a binary search. */
#include "worker/serve/inputs.h"

#include "actors/base/memory.h"
#include "worker/data/formats/formats.h"

#include <string.h>

static bool is_input(const px_schema *schema, uint32_t number) {
  if (!px_format_has_columns(schema->format))
    return schema->format != PX_FORMAT_NPZ || !schema->signature.inputs[number].for_loss;
  const px_column *column = &schema->columns[number];
  return column->role != PX_IGNORED && column->role != PX_WEIGHT &&
         column->presence == PX_PRESENT && !px_column_is_target(schema, column);
}

static const char *own_name(const px_schema *schema, uint32_t number) {
  return px_format_has_columns(schema->format) ? schema->columns[number].name
         : schema->format == PX_FORMAT_NPZ     ? schema->signature.inputs[number].name
         : schema->format == PX_FORMAT_IDX     ? "pixels"
                                               : "features";
}

static int by_name(const void *a, const void *b) {
  const px_served_input *x = *(px_served_input *const *)a, *y = *(px_served_input *const *)b;
  const int order = strcmp(x->name, y->name);
  return order ? order : (x > y) - (x < y);
}

static void sort_names(px_served_inputs *self) {
  qsort((void *)self->by_name, self->count, sizeof(px_served_input *), by_name);
}

static void give_number(px_served_input *input) {
  snprintf(input->name, sizeof input->name, "%u", input->column + 1);
}

px_status px_served_inputs_list(px_served_inputs *self, const px_schema *schema, px_error *err) {
  self->schema = schema;
  self->n_columns = px_format_has_columns(schema->format) ? schema->n_columns
                    : schema->format == PX_FORMAT_NPZ     ? schema->signature.n_inputs
                                                          : 1;
  PX_ALLOC(self->items, self->n_columns, err);
  PX_ALLOC(self->types, self->n_columns, err);
  PX_ALLOC(self->field_of, self->n_columns, err);
  if (!(self->by_name = calloc(self->n_columns + 1, sizeof(px_served_input *))))
    return PX_OUT_OF_MEMORY(err);
  for (uint32_t i = 0; i < self->n_columns; i++) {
    self->field_of[i] = i;
    self->types[i] = px_reader_of(schema->format)->type_of(&(px_column_block){.schema = schema}, i);
    if (!is_input(schema, i)) continue;
    px_served_input *input = self->by_name[self->count] = &self->items[self->count];
    self->count++;
    input->column = i;
    px_text_copy(input->name, sizeof input->name, px_span_of(own_name(schema, i)));
    if (!*input->name) give_number(input);
  }
  sort_names(self);
  for (uint32_t i = self->count; i-- > 1;) /* of several with one name, the first keeps it */
    if (strcmp(self->by_name[i]->name, self->by_name[i - 1]->name) == 0)
      give_number(self->by_name[i]);
  sort_names(self);
  return PX_OK;
}

static int compare_name(const void *wanted, const void *item) {
  const px_span *name = wanted;
  const char *other = (*(px_served_input *const *)item)->name;
  const size_t size = strlen(other);
  const int order = memcmp(name->at, other, PX_MIN(name->size, size));
  return order ? order : (name->size > size) - (name->size < size);
}

const px_served_input *px_served_input_named(const px_served_inputs *self, px_span name) {
  px_served_input *const *found = bsearch(&name, (const void *)self->by_name, self->count,
                                          sizeof(px_served_input *), compare_name);
  return found ? *found : NULL;
}

void px_json_tensor(px_json *json, const char *name, const char *datatype, const px_shape *shape) {
  px_json_object(json, NULL);
  px_json_string(json, "name", name);
  px_json_string(json, "datatype", datatype);
  px_json_array(json, "shape");
  for (uint32_t i = 0; i < shape->rank; i++)
    if (shape->dims[i] == PX_UNBOUNDED)
      px_json_double(json, NULL, -1);
    else
      px_json_u64(json, NULL, (uint64_t)shape->dims[i]);
  px_json_end(json);
}

/* The datatype that loses nothing, and the shape. Others are taken too. */
static const char *usual_form(const px_schema *schema, uint32_t number, px_shape *shape) {
  *shape = px_vector(PX_F32, PX_UNBOUNDED);
  if (schema->format == PX_FORMAT_NPZ) {
    *shape = px_input_shape(&schema->signature.inputs[number], PX_UNBOUNDED);
    return schema->signature.inputs[number].integers ? "INT64" : "FP32";
  }
  if (schema->format == PX_FORMAT_IDX)
    return *shape = px_matrix(PX_F32, PX_UNBOUNDED, schema->pixels), "UINT8";
  if (!px_format_has_columns(schema->format)) return "BYTES";
  const px_column *column = &schema->columns[number];
  switch (column->role) {
  case PX_NUMERIC_COLUMN: return "FP64";
  case PX_INTEGER: return "INT64";
  case PX_VECTOR: return *shape = px_matrix(PX_F32, PX_UNBOUNDED, column->width), "FP32";
  case PX_LIST: return *shape = px_matrix(PX_F32, PX_UNBOUNDED, PX_UNBOUNDED), "BYTES";
  default: return "BYTES";
  }
}

void px_served_inputs_describe(const px_served_inputs *self, px_json *json) {
  px_json_array(json, "inputs");
  for (const px_served_input *it = self->items; it < self->items + self->count; it++) {
    px_shape shape;
    const char *datatype = usual_form(self->schema, it->column, &shape);
    px_json_tensor(json, it->name, datatype, &shape);
    px_json_end(json);
  }
  px_json_end(json);
}

void px_served_inputs_free(px_served_inputs *self) {
  free(self->items);
  free((void *)self->by_name);
  free(self->field_of);
  free(self->types);
  *self = (px_served_inputs){0};
}
