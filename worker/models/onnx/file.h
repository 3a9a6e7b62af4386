/* ONNX models as protobuf-c's structs. All their memory is in a heap of the caller's. */
#pragma once

#include "actors/base/text.h"
#include "worker/models/onnx/tensor.h"

typedef Onnx__ModelProto px_onnx_model;
typedef Onnx__GraphProto px_onnx_graph;
typedef Onnx__NodeProto px_onnx_node;
typedef Onnx__AttributeProto px_onnx_attribute;
typedef Onnx__ValueInfoProto px_onnx_port;

enum { PX_NEWEST_OPSET = 27, PX_MAX_ONNX_NODES = 20000 };

/* A doc_string that starts with this says what ONNX cannot: see "Marks" in docs/onnx.md. */
#define PX_MARK "paramux: "

/* Checks the structure, and leaves no name NULL. External data stays where it is. */
PX_MUST_CHECK px_status px_onnx_decode(px_heap *heap, const void *bytes, size_t size,
                                       px_onnx_model **out, px_error *err);

/* Also reads the external data in. `hash` covers all that was read. */
PX_MUST_CHECK px_status px_onnx_load(px_heap *heap, const char *path, px_onnx_model **out,
                                     uint64_t *hash, px_error *err);

/* The caller frees the bytes. */
PX_MUST_CHECK px_status px_onnx_encode(const px_onnx_model *model, uint8_t **bytes, size_t *size,
                                       px_error *err);

/* Of the default domain; 0 if it names none. */
int64_t px_onnx_opset(const px_onnx_model *model);

/* Visits a graph, and then every body in it at any depth. */
typedef px_status px_graph_visitor(void *context, px_onnx_graph *graph, px_error *err);
PX_MUST_CHECK px_status px_onnx_each_graph(px_onnx_graph *graph, px_graph_visitor *visit,
                                           void *context, px_error *err);

/* NULL if the node has none of that name. */
px_onnx_attribute *px_onnx_attribute_of(const px_onnx_node *node, const char *name);
int64_t px_onnx_integer(const px_onnx_node *node, const char *name, int64_t fallback);

/* NULL if the graph has none of that name. */
px_onnx_tensor *px_onnx_initializer(const px_onnx_graph *graph, const char *name);
px_onnx_node *px_onnx_producer(const px_onnx_graph *graph, const char *name);

/* How often the graph's nodes and outputs read this name, not counting those in bodies. */
size_t px_onnx_count_readers(const px_onnx_graph *graph, const char *name);

/* The value that a graph, a node or a port has for `key` among its metadata; empty if none. */
px_span px_onnx_metadata(const ProtobufCMessage *message, const char *key);

/* 0 unless the port is a tensor and says what it holds. */
int32_t px_onnx_port_type(const px_onnx_port *port);

/* With PX_UNBOUNDED for a size that it does not fix. Returns false if it gives no shape that fits.
 */
bool px_onnx_port_shape(const px_onnx_port *port, px_shape *shape);
