/* Blocks of device or host memory. */
#include "actors/runtime/device.h"

#include "actors/base/memory.h"

px_status px_block_reserve(px_block *block, px_device *device, size_t size_bytes, px_error *err) {
  if (block->data && size_bytes <= block->size_bytes) return PX_OK;
  /* One that had to grow gets headroom, so that varying sizes soon stop allocating. */
  const size_t size = block->data ? size_bytes + size_bytes / 2 : PX_MAX(size_bytes, 1);
  px_block_free(block);
  *block =
      (px_block){device, device ? device->allocate(device, size) : px_pages_map(size, true), size};
  if (block->data) return PX_OK;
  return PX_FAIL(err, PX_NO_MEMORY,
                 "no memory on the %s for %zu MB of a step's tensors\n  Use a smaller batch.",
                 device ? device->name : "host", size >> 20);
}

void px_block_free(px_block *block) {
  if (!block->device)
    px_pages_unmap(block->data, block->size_bytes);
  else if (block->data)
    block->device->release(block->device, block->data);
  *block = (px_block){0};
}
