/* A tensor's items are in raw bytes, in a list of its type, or in another file. */
#include "worker/models/onnx/tensor.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "worker/data/reader/source.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

const char *px_onnx_type_name(int32_t type) {
  static const char *const names[] = {
      "undefined",      "float",    "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "double",   "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
      "uint2",          "int2"};
  return type >= 0 && type < (int32_t)PX_COUNT(names) ? names[type] : "a newer type";
}

static const char *name_of(const px_onnx_tensor *tensor) {
  return tensor->name ? tensor->name : "";
}

/* 0 for a type that is not supported. */
static size_t item_bytes_of(const px_onnx_tensor *tensor) {
  const int32_t type = tensor->data_type;
  return type == PX_ONNX_FLOAT || type == PX_ONNX_INT32 ? 4
         : type == PX_ONNX_INT64                        ? 8
                                                        : type == PX_ONNX_BOOL;
}

px_status px_onnx_tensor_shape(const px_onnx_tensor *tensor, px_shape *shape, px_error *err) {
  if (tensor->n_dims > PX_MAX_RANK)
    return PX_FAIL(err, PX_INVALID, "tensor \"%s\" has more than %d axes", name_of(tensor),
                   PX_MAX_RANK);
  *shape = px_scalar(tensor->data_type == PX_ONNX_FLOAT ? PX_F32 : PX_I64);
  for (; shape->rank < tensor->n_dims; shape->rank++)
    shape->dims[shape->rank] = tensor->dims[shape->rank];
  if (px_shape_check(shape, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "tensor \"%s\": ", name_of(tensor));
}

px_status px_onnx_tensor_read(px_heap *heap, const px_onnx_tensor *tensor, px_tensor *out,
                              px_error *err) {
  PX_TRY(px_onnx_tensor_shape(tensor, &out->shape, err));
  const size_t count = (size_t)px_items(out);
  size_t item_bytes = item_bytes_of(tensor), size = tensor->raw_data.len;
  void *items = tensor->raw_data.data;
  if (!size && tensor->data_type == PX_ONNX_FLOAT)
    items = tensor->float_data, size = tensor->n_float_data * item_bytes;
  else if (!size && tensor->data_type == PX_ONNX_INT64)
    items = tensor->int64_data, size = tensor->n_int64_data * item_bytes;
  else if (!size && item_bytes)
    items = tensor->int32_data, size = tensor->n_int32_data * (item_bytes = sizeof(int32_t));
  if (!item_bytes || size != count * item_bytes)
    return PX_FAIL(err, PX_INVALID, "tensor \"%s\" has %zu bytes of %s, which do not make %s",
                   name_of(tensor), size, px_onnx_type_name(tensor->data_type),
                   PX_SHAPE_TEXT(&out->shape));
  if (count && item_bytes == px_dtype_bytes(out->shape.dtype)) return out->data = items, PX_OK;
  int64_t *wide = NULL;
  PX_TAKE(heap, wide, count, err);
  for (size_t i = 0; i < count; i++) {
    wide[i] = item_bytes == 1 ? ((const uint8_t *)items)[i] : ((const int32_t *)items)[i];
    if (tensor->data_type == PX_ONNX_BOOL) wide[i] = wide[i] != 0;
  }
  out->data = wide;
  return PX_OK;
}

void px_onnx_tensor_point(px_onnx_tensor *tensor, void *bytes, size_t size) {
  tensor->n_float_data = tensor->n_external_data = 0;
  tensor->has_data_location = false;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
  tensor->has_raw_data = bytes != NULL;
  tensor->raw_data = (ProtobufCBinaryData){size, bytes};
}

static const char *entry_of(const px_onnx_tensor *tensor, const char *key) {
  for (size_t i = 0; i < tensor->n_external_data; i++)
    if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
      return tensor->external_data[i]->value;
  return NULL;
}

static px_status locate(const char *model_path, const char *location, px_path *found,
                        px_error *err) {
  px_path path, folder; /* the folder has no links in it, and a slash at its end */
  struct stat info;
  if (!location) return PX_FAIL(err, PX_INVALID, "its external data has no location");
  PX_TRY(px_path_format(&path, err, "%s", model_path));
  if (!realpath(dirname(path.text), found->text))
    return px_file_error("find the folder of", model_path, err);
  PX_TRY(px_path_format(&folder, err, "%s%s", found->text, found->text[1] ? "/" : ""));
  PX_TRY(px_path_format(&path, err, "%s%s", folder.text, location));
  const bool plainly_inside = *location != '/' && !strstr(path.text, "/../");
  if (plainly_inside && !realpath(path.text, found->text))
    return PX_FAIL(err, PX_INVALID, "cannot open %s: %s\n  Keep that file beside the model.",
                   path.text, strerror(errno));
  if (!plainly_inside || strncmp(found->text, folder.text, strlen(folder.text)) != 0)
    return PX_FAIL(err, PX_INVALID, "its data in \"%s\" lies outside the model's folder", location);
  if (stat(found->text, &info) == 0 && S_ISREG(info.st_mode)) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s is not a regular file", found->text);
}

static px_status read_from(px_heap *heap, px_onnx_tensor *tensor, const px_source *source,
                           uint64_t *hash, px_error *err) {
  px_shape shape;
  PX_TRY(px_onnx_tensor_shape(tensor, &shape, err));
  const char *offset_text = entry_of(tensor, "offset"), *length_text = entry_of(tensor, "length");
  const size_t size = (size_t)px_shape_items(&shape) * item_bytes_of(tensor);
  uint64_t offset = 0, length = size;
  if ((offset_text && !px_parse_u64(px_span_of(offset_text), &offset)) ||
      (length_text && !px_parse_u64(px_span_of(length_text), &length)) || length != size)
    return PX_FAIL(err, PX_INVALID, "the offset and length of its data do not fit its %zu bytes",
                   size);
  if (offset > source->size || size > source->size - offset)
    return PX_FAIL(err, PX_INVALID,
                   "%s is cut off: it has %" PRIu64 " bytes, and not the %zu from %" PRIu64 " on",
                   source->path, source->size, size, offset);
  uint8_t *bytes = NULL;
  PX_TAKE(heap, bytes, size, err);
  PX_TRY(px_source_read(source, offset, bytes, size, err));
  *hash = px_hash_bytes(bytes, size, *hash);
  px_onnx_tensor_point(tensor, bytes, size);
  return PX_OK;
}

px_status px_onnx_read_external(px_heap *heap, px_onnx_tensor *tensor, const char *path,
                                uint64_t *hash, px_error *err) {
  /* A type that is not supported is reported later, with everything else that is not. */
  if (!tensor || tensor->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL ||
      !item_bytes_of(tensor))
    return PX_OK;
  px_path found;
  px_source source = {0};
  px_status status = locate(path, entry_of(tensor, "location"), &found, err);
  if (status == PX_OK) status = px_source_open(&source, found.text, err);
  if (status == PX_OK) status = read_from(heap, tensor, &source, hash, err);
  px_source_close(&source);
  if (status != PX_OK) px_error_prefix(err, "tensor \"%s\": ", name_of(tensor));
  return status;
}
