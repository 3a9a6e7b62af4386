/* The length of a JSON header, that header, and the tensors' bytes with no gaps. Integers come
 * first, so that all are aligned. */
#include "actors/base/memory.h"
#include "worker/export/formats.h"
#include "worker/export/mapped.h"
#include "worker/models/onnx/tensor.h"
#include "worker/models/onnx/trainable.h"

#include <inttypes.h>

/* Frozen weights and buffers belong to a state dict too. Their data is set already. */
static px_status add_constants(const px_export_tensors *exported, px_named_tensor *all,
                               size_t *count, px_heap *heap, px_error *err) {
  for (size_t i = 0; exported->imported && i < exported->imported->graph->n_initializer; i++) {
    const px_onnx_tensor *tensor = exported->imported->graph->initializer[i];
    if (px_export_tensors_find(exported, tensor->name) || px_is_made_up_name(tensor->name))
      continue;
    px_tensor read;
    PX_TRY(px_onnx_tensor_read(heap, tensor, &read, err));
    all[(*count)++] = (px_named_tensor){tensor->name, read.shape, .data = read.data};
  }
  return PX_OK;
}

static size_t print_header(const px_named_tensor *all, size_t count, size_t *offsets, FILE *to) {
  size_t end = 0;
  fputs("{\"__metadata__\":{\"format\":\"pt\"}", to);
  for (int floats = 0; floats < 2; floats++)
    for (const px_named_tensor *named = all; named < PX_END(all, count); named++) {
      if ((named->shape.dtype == PX_F32) != floats) continue;
      fputc(',', to);
      px_json_string(to, named->name);
      fprintf(to, ":{\"dtype\":\"%s\",\"shape\":[", floats ? "F32" : "I64");
      for (uint32_t i = 0; i < named->shape.rank; i++)
        fprintf(to, "%s%" PRId64, i ? "," : "", named->shape.dims[i]);
      offsets[named - all] = end;
      end += px_shape_bytes(&named->shape);
      fprintf(to, "],\"data_offsets\":[%zu,%zu]}", offsets[named - all], end);
    }
  fputc('}', to);
  while (ftell(to) % 8 > 0) fputc(' ', to);
  return end;
}

static px_status write_all(px_export_tensors *exported, const char *path, px_mapped *file,
                           char **header, px_error *err) {
  size_t count = exported->count, header_bytes = 0, *offsets = NULL;
  PX_TRY(add_constants(exported, exported->items, &count, &exported->heap, err));
  PX_TAKE(&exported->heap, offsets, count, err);
  FILE *text = open_memstream(header, &header_bytes);
  if (!text) return PX_OUT_OF_MEMORY(err);
  const size_t data_bytes = print_header(exported->items, count, offsets, text);
  if (fclose(text) != 0) return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_mapped_create(file, path, sizeof(uint64_t) + header_bytes + data_bytes, err));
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
