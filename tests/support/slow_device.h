/* The test device, with memory and a thread of its own. It is also the module of --device test.
 *
 * Its addresses fault when touched, so host code that reads device memory crashes. Work that is
 * handed host memory fails. One thread does the work, in a random order among the streams and among
 * the items of a grid. Its `launch` runs a kernel's CPU version, until px_accelerator_adopt gives
 * it the real bodies.
 *
 * In the module, PARAMUX_TEST_FAULT plants a fault: "product", the name of a body, a number of
 * bytes that are all its memory, or "turn" for a host with two devices that does not go round. */
#pragma once

#include "worker/device/module.h"

typedef struct {
  uint64_t n_copies, n_launches, n_live_blocks;
} slow_device_counts;

/* With `fail_at` above 0, that operation fails: allocations, copies and launches count alike. */
px_accelerator *slow_device_new(const char *name, uint64_t seed, uint64_t fail_at);

/* What it has done, and whether it came to the operation that fails. Only while it is idle. */
slow_device_counts slow_device_count(const px_accelerator *device, bool *failed);
