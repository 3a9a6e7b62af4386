/* The interface to an accelerator, which holds tensors and runs kernels. NULL stands for the host.
 *
 * The scheduler knows a device through these functions alone, and never touches its memory. Work is
 * put on a stream, from any thread, and done later in that order. A device outlives its sets. */
#pragma once

#include "actors/base/status.h"

typedef struct px_device px_device;
typedef struct px_stream px_stream;

struct px_kernel;
struct px_kernel_args;

/* Its owner keeps it until `done` has been called, on any thread, with the stream's first failure.
 * `done` must not use the device. */
typedef struct px_notice {
  void (*done)(struct px_notice *notice, px_status status);
  px_stream *stream; /* the device's to use */
} px_notice;

struct px_device {
  const char *name;
  /* Its own memory, or `pinned` host memory, which it can copy while the host goes on. Aligned for
   * any tensor. NULL when memory runs out. */
  void *(*allocate)(px_device *device, size_t size_bytes, bool pinned);
  void (*release)(px_device *device, void *memory, bool pinned);

  /* NULL on failure. */
  px_stream *(*open_stream)(px_device *device);
  /* Waits for the stream's work and its notices. */
  void (*close_stream)(px_stream *stream);

  /* An upload goes from the host to the device, and any other copy the other way. */
  void (*copy)(px_stream *stream, void *to, const void *from, size_t size_bytes, bool upload);
  /* Comes back once all work put on the stream so far is finished. */
  void (*notify)(px_stream *stream, px_notice *notice);
  /* Its own words for the last failure. */
  const char *(*explain)(px_device *device);

  /* Whether it has a version of a kernel for inputs of these max shapes, which have no data. */
  bool (*has)(const struct px_kernel *kernel, const struct px_kernel_args *args);
  /* Queues that version. Its inputs of 64-bit integers are sizes and seeds, and on the host. */
  void (*launch)(px_device *device, px_stream *stream, const struct px_kernel *kernel,
                 const struct px_kernel_args *args);
};

/* Memory on a device or on the host that only grows. Start it zeroed. */
typedef struct {
  px_device *device;
  char *data;
  size_t size_bytes;
  bool pinned;
} px_block;

/* Makes the block hold at least `size_bytes`; what it held is lost if it has to grow. */
PX_MUST_CHECK px_status px_block_reserve(px_block *block, px_device *device, size_t size_bytes,
                                         px_error *err);

/* The same for host memory that is pinned for a device. */
PX_MUST_CHECK px_status px_block_pin(px_block *block, px_device *device, size_t size_bytes,
                                     px_error *err);
void px_block_free(px_block *block);

/* Describes a failure that a notice has brought. `doing` completes "the device failed to". */
px_status px_device_failure(px_device *device, px_status status, const char *doing, px_error *err);

/* Waits for a stream's work and closes it. Not for pool threads. */
PX_MUST_CHECK px_status px_stream_finish(px_device *device, px_stream *stream, const char *doing,
                                         px_error *err);

/* Copies on a stream of its own, and waits. Not for pool threads. */
PX_MUST_CHECK px_status px_device_copy(px_device *device, void *to, const void *from,
                                       size_t size_bytes, bool upload, px_error *err);

/* Reserves a block and fills it in that way. */
PX_MUST_CHECK px_status px_block_upload(px_block *block, px_device *device, const void *from,
                                        size_t size_bytes, px_error *err);
