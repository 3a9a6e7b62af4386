/* Builds ONNX nodes, tensors and ports as protobuf-c's structs. */
#include "worker/ops/onnx_writer.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *take(px_writer *self, size_t count, size_t item_bytes) {
  void *memory = self->failed ? NULL : px_heap_take(self->heap, count, item_bytes);
  self->failed = !memory;
  return memory;
}

static void *message(px_writer *self, const ProtobufCMessageDescriptor *type) {
  void *made = take(self, 1, type->sizeof_message);
  if (made) protobuf_c_message_init(type, made);
  return made;
}

/* `list` points at a list of pointers. It is copied each time: the lists are short. */
static void append(px_writer *self, void *list, size_t *count, void *item) {
  void **longer = take(self, *count + 1, sizeof *longer), *old = NULL;
  if (!longer) return;
  memcpy(&old, list, sizeof old);
  if (*count) memcpy((void *)longer, old, *count * sizeof *longer);
  longer[(*count)++] = item;
  memcpy(list, (void *)&longer, sizeof longer);
}

char *px_writer_text(px_writer *self, const char *format, ...) {
  static char nothing[] = "";
  char text[PATH_MAX];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  char *kept = take(self, strlen(text) + 1, 1);
  return kept ? memcpy(kept, text, strlen(text)) : nothing;
}

/* A graph's nodes are many, so their list doubles. It starts out empty. */
void px_write_again(px_writer *self, Onnx__NodeProto *node) {
  Onnx__GraphProto *graph = self->graph;
  if (!(graph->n_node & (graph->n_node - 1))) {
    Onnx__NodeProto **longer = take(self, 2 * graph->n_node + 1, sizeof(void *));
    if (!longer) return;
    if (graph->n_node) memcpy((void *)longer, (void *)graph->node, graph->n_node * sizeof(void *));
    graph->node = longer;
  }
  if (!self->failed) graph->node[graph->n_node++] = self->newest = node;
}

const char *px_write_node(px_writer *self, const char *type, const char *const *inputs,
                          size_t n_inputs) {
  char *output = px_writer_text(self, "paramux/%s_%zu", type, self->n_named++);
  Onnx__NodeProto *node = message(self, &onnx__node_proto__descriptor);
  if (!node) return output;
  node->op_type = (char *)type;
  node->domain = node->name = px_writer_text(self, "%s", "");
  for (size_t i = 0; i < n_inputs; i++)
    append(self, (void *)&node->input, &node->n_input, (char *)inputs[i]);
  append(self, (void *)&node->output, &node->n_output, output);
  px_write_again(self, node);
  return output;
}

static Onnx__AttributeProto *add_attribute(px_writer *self, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
  Onnx__AttributeProto *attribute = message(self, &onnx__attribute_proto__descriptor);
  if (!attribute) return NULL;
  attribute->name = (char *)name;
  attribute->has_type = true;
  attribute->type = type;
  append(self, (void *)&self->newest->attribute, &self->newest->n_attribute, attribute);
  return attribute;
}

const char *px_write_attribute(px_writer *self, const char *value, const char *name,
                               int64_t integer) {
  Onnx__AttributeProto *attribute =
      add_attribute(self, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
  if (attribute) attribute->has_i = true, attribute->i = integer;
  return value;
}

void px_write_list_attribute(px_writer *self, const char *name, const int64_t *integers,
                             size_t count) {
  Onnx__AttributeProto *attribute =
      add_attribute(self, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
  int64_t *copy = take(self, count, sizeof *copy);
  if (copy)
    attribute->n_ints = count, attribute->ints = memcpy(copy, integers, count * sizeof *copy);
}

static int32_t type_of(px_dtype dtype) {
  return dtype == PX_F32 ? ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT
                         : ONNX__TENSOR_PROTO__DATA_TYPE__INT64;
}

static Onnx__TensorProto *tensor_of(px_writer *self, const px_shape *shape) {
  Onnx__TensorProto *tensor = message(self, &onnx__tensor_proto__descriptor);
  int64_t *dims = take(self, PX_MAX_RANK, sizeof *dims);
  if (!dims) return NULL;
  tensor->has_data_type = true;
  tensor->data_type = type_of(shape->dtype);
  tensor->n_dims = shape->rank;
  tensor->dims = memcpy(dims, shape->dims, sizeof shape->dims);
  return tensor;
}

const char *px_write_constant(px_writer *self, px_shape shape, const void *items) {
  const char *output = px_write_node(self, "Constant", NULL, 0);
  Onnx__AttributeProto *value =
      add_attribute(self, "value", ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR);
  Onnx__TensorProto *tensor = tensor_of(self, &shape);
  const size_t size = px_shape_bytes(&shape);
  void *copy = take(self, size, 1);
  if (!copy) return output;
  value->t = tensor;
  tensor->has_raw_data = true;
  tensor->raw_data = (ProtobufCBinaryData){size, memcpy(copy, items, size)};
  return output;
}

const char *px_write_integer(px_writer *self, int64_t value) {
  return px_write_constant(self, px_scalar(PX_I64), &value);
}
const char *px_write_float(px_writer *self, float value) {
  return px_write_constant(self, px_scalar(PX_F32), &value);
}

const char *px_write_slice(px_writer *self, const char *x, int64_t axis, int64_t first,
                           int64_t end) {
  const char *starts = PX_WRITE_LIST(self, first), *ends = PX_WRITE_LIST(self, end);
  return PX_WRITE(self, "Slice", x, starts, ends, PX_WRITE_LIST(self, axis));
}

const char *px_write_concat(px_writer *self, const char *a, const char *b) {
  return px_write_attribute(self, PX_WRITE(self, "Concat", a, b), "axis", 1);
}

Onnx__TensorProto *px_write_initializer(px_writer *self, const char *name, const px_shape *shape) {
  Onnx__TensorProto *tensor = tensor_of(self, shape);
  if (tensor) tensor->name = (char *)name;
  append(self, (void *)&self->graph->initializer, &self->graph->n_initializer, tensor);
  return self->failed ? NULL : tensor;
}

void px_write_external(px_writer *self, Onnx__TensorProto *tensor, const char *location,
                       size_t offset, size_t size) {
  const char *const entries[][2] = {{"location", location},
                                    {"offset", px_writer_text(self, "%zu", offset)},
                                    {"length", px_writer_text(self, "%zu", size)}};
  tensor->has_data_location = true;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  for (size_t i = 0; i < 3; i++) {
    Onnx__StringStringEntryProto *entry =
        message(self, &onnx__string_string_entry_proto__descriptor);
    if (entry) entry->key = (char *)entries[i][0], entry->value = (char *)entries[i][1];
    append(self, (void *)&tensor->external_data, &tensor->n_external_data, entry);
  }
}

void px_write_port(px_writer *self, bool output, const char *name, px_dtype dtype, int64_t width) {
  Onnx__ValueInfoProto *port = message(self, &onnx__value_info_proto__descriptor);
  Onnx__TypeProto *type = message(self, &onnx__type_proto__descriptor);
  Onnx__TypeProto__Tensor *tensor = message(self, &onnx__type_proto__tensor__descriptor);
  Onnx__TensorShapeProto *shape = message(self, &onnx__tensor_shape_proto__descriptor);
  for (size_t axis = 0; axis < 2; axis++) {
    Onnx__TensorShapeProto__Dimension *size =
        message(self, &onnx__tensor_shape_proto__dimension__descriptor);
    if (!size) return;
    const bool fixed = axis && width != PX_UNBOUNDED;
    size->value_case = fixed ? ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE
                             : ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    if (fixed)
      size->dim_value = width;
    else
      size->dim_param = px_writer_text(self, axis ? "ids" : "rows");
    append(self, (void *)&shape->dim, &shape->n_dim, size);
  }
  tensor->has_elem_type = true;
  tensor->elem_type = type_of(dtype);
  tensor->shape = shape;
  type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  type->tensor_type = tensor;
  port->name = (char *)name;
  port->type = type;
  append(self, output ? (void *)&self->graph->output : (void *)&self->graph->input,
         output ? &self->graph->n_output : &self->graph->n_input, port);
}

/* A bisection, unrolled. ONNX's own maps hold their keys in the graph, which may not pass 2 GB. */
const char *px_write_search(px_writer *self, const char *keys, int64_t count, const char *wanted) {
  const char *low = px_write_integer(self, 0);
  for (int64_t left = count; left > 1; left -= left / 2) {
    const char *middle = PX_WRITE(self, "Add", low, px_write_integer(self, left / 2));
    low = PX_WRITE(self, "Where",
                   PX_WRITE(self, "Less", wanted, PX_WRITE(self, "Gather", keys, middle)), low,
                   middle);
  }
  const char *found = PX_WRITE(self, "Equal", PX_WRITE(self, "Gather", keys, low), wanted);
  return PX_WRITE(self, "Where", found, low, px_write_integer(self, count));
}
