/* A device for tests, with memory and threads of its own.
 *
 * Its addresses lie in a range that faults when touched, so host code that reads device memory
 * crashes. A kernel or copy that is handed host memory fails. Work is done by one thread, in a
 * random order among the streams. */
#pragma once

#include "actors/runtime/device.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t n_copies, n_launches, n_live_blocks;
} slow_device_counts;

/* With `fail_at` above 0, that operation fails: allocations, copies and launches count alike. */
px_device *slow_device_new(const char *name, uint64_t seed, uint64_t fail_at);

/* Returns what it did, and whether it came to the operation that fails. */
slow_device_counts slow_device_free(px_device *device, bool *failed);
