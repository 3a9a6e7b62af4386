/* The interface to an accelerator, which holds tensors and runs kernels. NULL stands for the host.
 *
 * The scheduler knows a device through these functions alone, and never touches its memory. Work is
 * put on a stream and done later, in order; nothing but close_stream blocks. A device outlives its
 * sets. */
#pragma once

#include "actors/base/status.h"

typedef struct px_device px_device;
typedef struct px_stream px_stream;

struct px_kernel;
struct px_kernel_args;

/* `status` is the first failure on the stream since the last such call. Called on any thread. */
typedef void px_stream_done(void *context, px_status status);

struct px_device {
  const char *name;
  /* Aligned for any tensor. NULL when memory runs out. */
  void *(*allocate)(px_device *device, size_t size_bytes);
  void (*release)(px_device *device, void *memory);

  /* NULL on failure. */
  px_stream *(*open_stream)(px_device *device);
  /* Waits for the stream's work and its callbacks. */
  void (*close_stream)(px_stream *stream);

  /* Each side is on the device given beside it; one of the two is the stream's own. */
  void (*copy)(px_stream *stream, void *to, const px_device *to_device, const void *from,
               const px_device *from_device, size_t size_bytes);
  /* Runs this device's version of a kernel. The call's tensors stay as they are until `notify`
   * fires. */
  void (*launch)(px_stream *stream, const struct px_kernel *kernel,
                 const struct px_kernel_args *args);
  /* Calls `done` once all work put on the stream so far is finished. */
  void (*notify)(px_stream *stream, px_stream_done *done, void *context);
};

/* Memory on a device or on the host that only grows. Start it zeroed. */
typedef struct {
  px_device *device;
  char *data;
  size_t size_bytes;
} px_block;

/* Makes the block hold at least `size_bytes`; what it held is lost if it has to grow. */
PX_MUST_CHECK px_status px_block_reserve(px_block *block, px_device *device, size_t size_bytes,
                                         px_error *err);
void px_block_free(px_block *block);
