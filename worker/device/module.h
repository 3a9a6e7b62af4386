/* What a device's module gives the worker: memory, streams, and a way to run grids and products.
 * Which of those make up an operator is in operators.c, and so the same for all. C and CUDA compile
 * this file. */
#pragma once

#include "actors/runtime/device.h"
#include "worker/device/grid.h"

#include <pthread.h>

typedef struct px_accelerator {
  px_device device; /* the module fills in all but `has` and `launch` */
  char description[160];
  void (*run)(px_stream *stream, const px_grid *grid);
  void (*multiply)(px_stream *stream, const px_product *product);
  void (*close)(struct px_accelerator *self);

  /* The worker's. An operator's grids pass their partial sums through the scratch, so they are
   * queued under the lock, and only one stream at a time runs operators. */
  px_block scratch;
  pthread_mutex_t lock;
} px_accelerator;

typedef struct {
  const char *version;
  /* Opens the host's devices in turn. Otherwise it returns NULL, and says what is missing. */
  px_accelerator *(*open)(uint32_t turn, char *why, size_t why_bytes);
} px_device_module;
