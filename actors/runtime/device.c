/* Blocks of device or host memory, and copies that wait. */
#include "actors/runtime/device.h"

#include "actors/base/memory.h"

static px_status reserve(px_block *block, px_device *device, size_t size_bytes, bool pinned,
                         px_error *err) {
  if (block->data && size_bytes <= block->size_bytes) return PX_OK;
  /* One that had to grow gets headroom, so that varying sizes soon stop allocating. */
  const size_t size = block->data ? size_bytes + size_bytes / 2 : PX_MAX(size_bytes, 1);
  px_block_free(block);
  *block =
      (px_block){device, device ? device->allocate(device, size, pinned) : px_pages_map(size, true),
                 size, pinned};
  if (block->data) return PX_OK;
  const bool on_device = device && !pinned;
  return PX_FAIL(err, PX_NO_MEMORY,
                 "the %s%s is out of memory: %zu more bytes (%zu MB) are needed\n  Use a smaller "
                 "--batch-size or a smaller model.",
                 on_device ? device->name : "host", on_device ? " device" : "", size, size >> 20);
}

px_status px_block_reserve(px_block *block, px_device *device, size_t size_bytes, px_error *err) {
  return reserve(block, device, size_bytes, false, err);
}

px_status px_block_pin(px_block *block, px_device *device, size_t size_bytes, px_error *err) {
  return reserve(block, device, size_bytes, true, err);
}

void px_block_free(px_block *block) {
  if (!block->device)
    px_pages_unmap(block->data, block->size_bytes);
  else if (block->data)
    block->device->release(block->device, block->data, block->pinned);
  *block = (px_block){0};
}

px_status px_device_failure(px_device *device, px_status status, const char *doing, px_error *err) {
  return PX_FAIL(err, status, "the %s device failed to %s: %s", device->name, doing,
                 device->explain(device));
}

typedef struct {
  px_notice notice;
  px_status status;
} outcome;

static void keep_status(px_notice *notice, px_status status) {
  PX_CONTAINER(notice, outcome, notice)->status = status;
}

px_status px_stream_finish(px_device *device, px_stream *stream, const char *doing, px_error *err) {
  outcome end = {{.done = keep_status}, PX_NO_MEMORY};
  if (stream) device->notify(stream, &end.notice);
  if (stream) device->close_stream(stream);
  return end.status == PX_OK ? PX_OK : px_device_failure(device, end.status, doing, err);
}

px_status px_device_copy(px_device *device, void *to, const void *from, size_t size_bytes,
                         bool upload, px_error *err) {
  px_stream *stream = device->open_stream(device);
  if (stream) device->copy(stream, to, from, size_bytes, upload);
  return px_stream_finish(device, stream, "copy a tensor", err);
}

px_status px_block_upload(px_block *block, px_device *device, const void *from, size_t size_bytes,
                          px_error *err) {
  PX_TRY(px_block_reserve(block, device, size_bytes, err));
  return px_device_copy(device, block->data, from, size_bytes, true, err);
}
