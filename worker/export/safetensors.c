/* The length of a JSON header, that header, and the tensors' bytes with no gaps. Integers come
 * first, so that all are aligned. */
#include "actors/base/json.h"
#include "actors/base/memory.h"
#include "worker/export/mapped.h"
#include "worker/export/tensors.h"
#include "worker/models/onnx/tensor.h"
#include "worker/models/onnx/trainable.h"

/* Frozen weights and buffers belong to a state dict too. Their data is set already. */
static px_status add_constants(px_export_tensors *exported, size_t *count, px_error *err) {
  for (size_t i = 0; exported->imported && i < exported->imported->graph->n_initializer; i++) {
    const px_onnx_tensor *tensor = exported->imported->graph->initializer[i];
    if (px_export_tensors_find(exported, tensor->name) || px_is_made_up_name(tensor->name))
      continue;
    px_tensor read;
    PX_TRY(px_onnx_tensor_read(&exported->heap, tensor, &read, err));
    exported->items[(*count)++] = (px_named_tensor){tensor->name, read.shape, .data = read.data};
  }
  return PX_OK;
}

/* Tensor i gets its place in offsets[i], and offsets[count] is the end of the last. */
static px_status print_header(const px_named_tensor *all, size_t count, size_t *offsets, FILE *to,
                              px_error *err) {
  px_json json;
  px_json_start(&json, to, PX_JSON_COMPACT);
  px_json_object(&json, NULL);
  px_json_object(&json, "__metadata__");
  px_json_string(&json, "format", "pt");
  px_json_end(&json);
  size_t end = 0;
  for (int floats = 0; floats < 2; floats++)
    for (const px_named_tensor *named = all; named < PX_END(all, count); named++) {
      if ((named->shape.dtype == PX_F32) != floats) continue;
      px_json_object(&json, named->name);
      px_json_string(&json, "dtype", floats ? "F32" : "I64");
      px_json_array(&json, "shape");
      for (uint32_t i = 0; i < named->shape.rank; i++)
        px_json_u64(&json, NULL, (uint64_t)named->shape.dims[i]);
      px_json_end(&json);
      px_json_array(&json, "data_offsets");
      px_json_u64(&json, NULL, offsets[named - all] = end);
      px_json_u64(&json, NULL, end += px_shape_bytes(&named->shape));
      px_json_end(&json);
      px_json_end(&json);
    }
  offsets[count] = end;
  px_json_end(&json);
  while (ftell(to) % 8 > 0) fputc(' ', to);
  return px_json_finish(&json, err);
}

static px_status write_all(px_export_tensors *exported, const char *path, px_mapped *file,
                           char **header, px_error *err) {
  size_t count = exported->count, header_bytes = 0, *offsets = NULL;
  PX_TRY(add_constants(exported, &count, err));
  PX_TAKE(&exported->heap, offsets, count + 1, err);
  FILE *text = open_memstream(header, &header_bytes);
  if (!text) return PX_OUT_OF_MEMORY(err);
  const px_status printed = print_header(exported->items, count, offsets, text, err);
  if (fclose(text) != 0 || printed != PX_OK) return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_mapped_create(file, path, sizeof(uint64_t) + header_bytes + offsets[count], err));
  memcpy(file->bytes, &(uint64_t){header_bytes}, sizeof(uint64_t));
  char *data = mempcpy(file->bytes + sizeof(uint64_t), *header, header_bytes);
  for (size_t i = 0; i < count; i++) {
    px_named_tensor *named = &exported->items[i];
    if (named->data) memcpy(data + offsets[i], named->data, px_shape_bytes(&named->shape));
    named->data = data + offsets[i];
  }
  return px_export_tensors_fill(exported, err);
}

px_status px_write_safetensors(px_export_tensors *exported, const char *path, px_error *err) {
  px_mapped file = {0};
  char *header = NULL;
  const px_status status = write_all(exported, path, &file, &header, err);
  free(header);
  return px_mapped_close(&file, status, err);
}
