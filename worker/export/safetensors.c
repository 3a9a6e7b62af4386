/* The length of a JSON header, that header, and the tensors' bytes with no gaps. Integers come
 * first, so that all are aligned. */
#include "actors/base/memory.h"
#include "worker/export/formats.h"
#include "worker/export/mapped.h"
#include "worker/models/onnx/tensor.h"
#include "worker/models/onnx/trainable.h"

#include <inttypes.h>

/* Frozen weights and buffers belong to a state dict too. Their data is set already. */
static px_status add_constants(const px_harvest *harvest, px_crop *all, size_t *count,
                               px_heap *heap, px_error *err) {
  for (size_t i = 0; harvest->imported && i < harvest->imported->graph->n_initializer; i++) {
    const px_onnx_tensor *tensor = harvest->imported->graph->initializer[i];
    if (px_harvest_find(harvest, tensor->name) || px_is_made_up_name(tensor->name)) continue;
    px_tensor read;
    PX_TRY(px_onnx_tensor_read(heap, tensor, &read, err));
    all[(*count)++] = (px_crop){tensor->name, read.shape, .data = read.data};
  }
  return PX_OK;
}

static size_t print_header(const px_crop *all, size_t count, size_t *offsets, FILE *to) {
  size_t end = 0;
  fputs("{\"__metadata__\":{\"format\":\"pt\"}", to);
  for (int floats = 0; floats < 2; floats++)
    for (const px_crop *crop = all; crop < PX_END(all, count); crop++) {
      if ((crop->shape.dtype == PX_F32) != floats) continue;
      fputc(',', to);
      px_json_string(to, crop->name);
      fprintf(to, ":{\"dtype\":\"%s\",\"shape\":[", floats ? "F32" : "I64");
      for (uint32_t i = 0; i < crop->shape.rank; i++)
        fprintf(to, "%s%" PRId64, i ? "," : "", crop->shape.dims[i]);
      offsets[crop - all] = end;
      end += px_shape_bytes(&crop->shape);
      fprintf(to, "],\"data_offsets\":[%zu,%zu]}", offsets[crop - all], end);
    }
  fputc('}', to);
  while (ftell(to) % 8 > 0) fputc(' ', to);
  return end;
}

static px_status write_all(px_harvest *harvest, const char *path, px_mapped *file, char **header,
                           px_error *err) {
  size_t count = harvest->count, header_bytes = 0, *offsets = NULL;
  PX_TRY(add_constants(harvest, harvest->crops, &count, &harvest->heap, err));
  PX_TAKE(&harvest->heap, offsets, count, err);
  FILE *text = open_memstream(header, &header_bytes);
  if (!text) return PX_OUT_OF_MEMORY(err);
  const size_t data_bytes = print_header(harvest->crops, count, offsets, text);
  if (fclose(text) != 0) return PX_OUT_OF_MEMORY(err);
  PX_TRY(px_mapped_create(file, path, sizeof(uint64_t) + header_bytes + data_bytes, err));
  memcpy(file->bytes, &(uint64_t){header_bytes}, sizeof(uint64_t));
  char *data = mempcpy(file->bytes + sizeof(uint64_t), *header, header_bytes);
  for (size_t i = 0; i < count; i++) {
    px_crop *crop = &harvest->crops[i];
    if (crop->data) memcpy(data + offsets[i], crop->data, px_shape_bytes(&crop->shape));
    crop->data = data + offsets[i];
  }
  return px_harvest_fill(harvest, err);
}

px_status px_write_safetensors(px_harvest *harvest, const char *path, px_error *err) {
  px_mapped file = {0};
  char *header = NULL;
  const px_status status = write_all(harvest, path, &file, &header, err);
  free(header);
  return px_mapped_close(&file, status, err);
}
