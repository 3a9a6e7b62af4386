/* Reads and writes models, and looks things up in them. */
#include "worker/models/onnx/file.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/reader/source.h"

#include <string.h>

enum { MAX_MESSAGE_DEPTH = 64, MAX_MESSAGES = 1 << 21 };
enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 }; /* protobuf's wire types */

static bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
  *value = 0;
  for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
    *value |= (uint64_t)(**at & 0x7f) << shift;
    if (!(*(*at)++ & 0x80)) return true;
  }
  return false;
}

/* protobuf-c recurses and allocates as far as its input says, so that is bounded first. */
static px_status check_size(const ProtobufCMessageDescriptor *type, const uint8_t *at,
                            const uint8_t *end, unsigned depth, size_t *n_messages, px_error *err) {
  if (depth > MAX_MESSAGE_DEPTH) return PX_FAIL(err, PX_INVALID, "it is nested too deeply");
  if (++*n_messages > MAX_MESSAGES)
    return PX_FAIL(err, PX_INVALID, "it has more than %d parts", MAX_MESSAGES);
  for (uint64_t tag, size; at < end; at += size) {
    bool whole = take_varint(&at, end, &tag) && tag >> 3 <= UINT32_MAX;
    const uint64_t wire = tag & 7;
    size = wire == FIXED_64 ? 8 : wire == FIXED_32 ? 4 : 0;
    if (whole && !size)
      whole = (wire == VARINT || wire == DELIMITED) && take_varint(&at, end, &size);
    if (wire == VARINT) size = 0;
    if (!whole || size > (uint64_t)(end - at))
      return PX_FAIL(err, PX_INVALID, "it is cut off or damaged, or is no ONNX model");
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
    if (wire == DELIMITED && field && field->type == PROTOBUF_C_TYPE_MESSAGE)
      PX_TRY(check_size(field->descriptor, at, at + size, depth + 1, n_messages, err));
  }
  return PX_OK;
}

static void *take(void *heap, size_t size) { return px_heap_take(heap, size, 1); }
static void keep(void *heap, void *memory) { (void)heap, (void)memory; }

static void fill_name(char **name) {
  static char empty[] = "";
  if (!*name) *name = empty;
}

static px_status fill_names(void *context, px_onnx_graph *graph, px_error *err) {
  size_t *n_named = context;
  if ((*n_named += graph->n_node + graph->n_initializer + graph->n_input + graph->n_output) >
      PX_MAX_ONNX_NODES)
    return PX_FAIL(err, PX_INVALID, "it has more than %d nodes and tensors", PX_MAX_ONNX_NODES);
  for (size_t i = 0; i < graph->n_initializer; i++) fill_name(&graph->initializer[i]->name);
  for (size_t i = 0; i < graph->n_input; i++) fill_name(&graph->input[i]->name);
  for (size_t i = 0; i < graph->n_output; i++) fill_name(&graph->output[i]->name);
  for (size_t i = 0; i < graph->n_node; i++) {
    px_onnx_node *node = graph->node[i];
    fill_name(&node->name);
    fill_name(&node->op_type);
    fill_name(&node->domain);
    for (size_t a = 0; a < node->n_attribute; a++) fill_name(&node->attribute[a]->name);
  }
  return PX_OK;
}

px_status px_onnx_decode(px_heap *heap, const void *bytes, size_t size, px_onnx_model **out,
                         px_error *err) {
  if (!size) return PX_FAIL(err, PX_INVALID, "it is empty");
  PX_TRY(check_size(&onnx__model_proto__descriptor, bytes, (const uint8_t *)bytes + size, 0,
                    &(size_t){0}, err));
  *out = onnx__model_proto__unpack(&(ProtobufCAllocator){take, keep, heap}, size, bytes);
  if (!*out || !(*out)->graph)
    return PX_FAIL(err, PX_INVALID, "it is cut off or damaged, or is no ONNX model");
  if (!(*out)->n_opset_import)
    return PX_FAIL(err, PX_INVALID, "it names no opset, and may be cut off");
  if (!(*out)->graph->n_output) return PX_FAIL(err, PX_INVALID, "it has no outputs");
  return px_onnx_each_graph((*out)->graph, fill_names, &(size_t){0}, err);
}

typedef struct {
  px_heap *heap;
  const char *path;
  uint64_t *hash;
} loader;

static px_status read_external(void *context, px_onnx_graph *graph, px_error *err) {
  const loader *self = context;
  for (size_t i = 0; i < graph->n_initializer; i++)
    PX_TRY(px_onnx_read_external(self->heap, graph->initializer[i], self->path, self->hash, err));
  for (size_t i = 0; i < graph->n_node; i++)
    for (size_t a = 0; a < graph->node[i]->n_attribute; a++)
      PX_TRY(px_onnx_read_external(self->heap, graph->node[i]->attribute[a]->t, self->path,
                                   self->hash, err));
  return PX_OK;
}

static px_status read_model(px_heap *heap, const px_source *source, px_onnx_model **out,
                            uint64_t *hash, px_error *err) {
  if (source->is_stream) return PX_FAIL(err, PX_INVALID, "it is not a regular file");
  if (source->size > INT32_MAX)
    return PX_FAIL(err, PX_INVALID,
                   "it is larger than the 2 GB that ONNX allows\n  Export it with external data.");
  uint8_t *bytes = NULL;
  PX_ALLOC(bytes, source->size, err);
  px_status status = px_source_read(source, 0, bytes, source->size, err);
  if (status == PX_OK) status = px_onnx_decode(heap, bytes, source->size, out, err);
  *hash = px_hash_bytes(bytes, source->size, 0);
  free(bytes);
  PX_TRY(status);
  return px_onnx_each_graph((*out)->graph, read_external, &(loader){heap, source->path, hash}, err);
}

px_status px_onnx_load(px_heap *heap, const char *path, px_onnx_model **out, uint64_t *hash,
                       px_error *err) {
  px_source source;
  px_status status = px_source_open(&source, path, err);
  if (status == PX_OK && (status = read_model(heap, &source, out, hash, err)) != PX_OK)
    px_error_prefix(err, "cannot use %s: ", path);
  px_source_close(&source);
  return status;
}

px_status px_onnx_encode(const px_onnx_model *model, uint8_t **bytes, size_t *size, px_error *err) {
  *size = onnx__model_proto__get_packed_size(model);
  if (*size > INT32_MAX - (1 << 28))
    return PX_FAIL(err, PX_INVALID,
                   "the model's graph and constants take more than 1.75 GB\n  Freeze less of it.");
  PX_ALLOC(*bytes, *size, err);
  onnx__model_proto__pack(model, *bytes);
  return PX_OK;
}

int64_t px_onnx_opset(const px_onnx_model *model) {
  for (size_t i = 0; i < model->n_opset_import; i++) {
    const char *domain = model->opset_import[i]->domain;
    if (!domain || !*domain || strcmp(domain, "ai.onnx") == 0)
      return model->opset_import[i]->version;
  }
  return 0;
}

px_status px_onnx_each_graph(px_onnx_graph *graph, px_graph_visitor *visit, void *context,
                             px_error *err) {
  PX_TRY(visit(context, graph, err));
  for (size_t i = 0; i < graph->n_node; i++)
    for (size_t a = 0; a < graph->node[i]->n_attribute; a++)
      if (graph->node[i]->attribute[a]->g)
        PX_TRY(px_onnx_each_graph(graph->node[i]->attribute[a]->g, visit, context, err));
  return PX_OK;
}

px_onnx_attribute *px_onnx_attribute_of(const px_onnx_node *node, const char *name) {
  for (size_t i = 0; i < node->n_attribute; i++)
    if (strcmp(node->attribute[i]->name, name) == 0) return node->attribute[i];
  return NULL;
}

int64_t px_onnx_integer(const px_onnx_node *node, const char *name, int64_t fallback) {
  const px_onnx_attribute *found = px_onnx_attribute_of(node, name);
  return found ? found->i : fallback;
}

px_onnx_tensor *px_onnx_initializer(const px_onnx_graph *graph, const char *name) {
  for (size_t i = 0; i < graph->n_initializer; i++)
    if (strcmp(graph->initializer[i]->name, name) == 0) return graph->initializer[i];
  return NULL;
}

px_onnx_node *px_onnx_producer(const px_onnx_graph *graph, const char *name) {
  for (size_t i = 0; *name && i < graph->n_node; i++)
    for (size_t j = 0; j < graph->node[i]->n_output; j++)
      if (strcmp(graph->node[i]->output[j], name) == 0) return graph->node[i];
  return NULL;
}

size_t px_onnx_count_readers(const px_onnx_graph *graph, const char *name) {
  size_t count = 0;
  for (size_t i = 0; i < graph->n_node; i++)
    for (size_t j = 0; j < graph->node[i]->n_input; j++)
      count += strcmp(graph->node[i]->input[j], name) == 0;
  for (size_t i = 0; i < graph->n_output; i++) count += strcmp(graph->output[i]->name, name) == 0;
  return count;
}

/* An entry is a message with the key as field 1 and the value as field 2. */
static px_span value_if_keyed(const uint8_t *at, const uint8_t *end, const char *key) {
  px_span fields[2];
  for (uint64_t i = 0, tag, size; i < 2; i++, at += size) {
    if (!take_varint(&at, end, &tag) || tag != ((i + 1) << 3 | DELIMITED) ||
        !take_varint(&at, end, &size) || size > (uint64_t)(end - at))
      return px_span_of("");
    fields[i] = (px_span){(const char *)at, size};
  }
  return px_span_is(fields[0], key) ? fields[1] : px_span_of("");
}

/* The onnx.proto of Debian 12 predates `metadata_props` in these messages, so there protobuf-c
 * keeps the entries among the unknown fields, each with its size in front. */
px_span px_onnx_metadata(const ProtobufCMessage *message, const char *key) {
  const ProtobufCFieldDescriptor *known =
      protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "metadata_props");
  const char *members = (const char *)message;
  for (size_t i = 0;
       known && i < *(const size_t *)(const void *)(members + known->quantifier_offset); i++) {
    const Onnx__StringStringEntryProto *entry =
        (*(Onnx__StringStringEntryProto *const *const *)(const void *)(members + known->offset))[i];
    if (entry->key && entry->value && strcmp(entry->key, key) == 0) return px_span_of(entry->value);
  }
  for (unsigned i = 0; i < message->n_unknown_fields; i++) {
    const ProtobufCMessageUnknownField *field = &message->unknown_fields[i];
    const uint8_t *at = field->data, *end = at + field->len;
    if (field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
        !take_varint(&at, end, &(uint64_t){0}))
      continue;
    const px_span value = value_if_keyed(at, end, key);
    if (value.size) return value;
  }
  return px_span_of("");
}

static const Onnx__TypeProto__Tensor *tensor_type_of(const px_onnx_port *port) {
  return port->type && port->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE
             ? port->type->tensor_type
             : NULL;
}

int32_t px_onnx_port_type(const px_onnx_port *port) {
  return tensor_type_of(port) ? tensor_type_of(port)->elem_type : 0;
}

bool px_onnx_port_shape(const px_onnx_port *port, px_shape *shape) {
  const Onnx__TensorShapeProto *given = tensor_type_of(port) ? tensor_type_of(port)->shape : NULL;
  *shape = px_scalar(px_onnx_port_type(port) == PX_ONNX_FLOAT ? PX_F32 : PX_I64);
  if (!given || given->n_dim > PX_MAX_RANK) return false;
  for (; shape->rank < given->n_dim; shape->rank++) {
    const Onnx__TensorShapeProto__Dimension *size = given->dim[shape->rank];
    const bool fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
                       size->dim_value >= 0;
    shape->dims[shape->rank] = fixed ? size->dim_value : PX_UNBOUNDED;
  }
  return true;
}
