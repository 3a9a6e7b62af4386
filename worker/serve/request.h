/* Parses the body of an inference request of the Open Inference Protocol: JSON, and behind it the
 * tensors of the binary extension. It knows no model. */
#pragma once

#include "actors/base/tensor.h"
#include "actors/base/text.h"

typedef enum {
  PX_BOOL,
  PX_UNSIGNED,
  PX_SIGNED,
  PX_FLOATING,
  PX_BRAIN_FLOATING,
  PX_BYTES
} px_datatype_kind;

typedef struct {
  const char *name;
  px_datatype_kind kind;
  uint32_t item_bytes; /* 0 for BYTES */
} px_datatype;

/* An entry of "inputs" or of "outputs". An output has only its name and `is_binary`. */
typedef struct {
  px_span name;
  const px_datatype *type;
  px_shape shape; /* of a rank of at least 1; the first axis is the rows */
  bool is_binary;
  /* Starts with the shape's items. Without `is_binary` it has no size, and they are the stored
   * texts of record.h: a number as it was written, and null as the empty one. */
  px_span data;

  /* The parser's. */
  bool has_name, has_shape, has_data, says_binary;
  size_t name_at, data_at;
  uint64_t n_items, nested_items;
} px_named_tensor;

typedef struct {
  px_named_tensor *items;
  size_t count, capacity;
} px_named_tensors;

/* Start it zeroed; it can be parsed into again. It points into the body. */
typedef struct {
  const char *id; /* NULL if it has none */
  px_named_tensors inputs, outputs;
  bool wants_binary; /* for the outputs that do not say */
  char *texts;
  size_t size, capacity;
} px_infer_request;

/* The first `json_bytes` of the body are JSON. Fails with PX_INVALID, naming the input. */
PX_MUST_CHECK px_status px_infer_request_parse(px_infer_request *request, px_span body,
                                               size_t json_bytes, px_error *err);
void px_infer_request_free(px_infer_request *request);
