/* The tensor store: constants and dense weights, which actors read by key instead of receiving them
 * on arrows. It names memory and does not own it. Fill it before making a set; a reader of a tensor
 * that changes needs a control arrow from its writer. A key may have a tensor on the host, one on a
 * device, or both. */
#pragma once

#include "actors/base/tensor.h"
#include "actors/runtime/device.h"

typedef struct px_store px_store; /* NULL is an empty one */

void px_store_free(px_store **store);

/* Fails if the key is taken on that device. */
PX_MUST_CHECK px_status px_store_put(px_store **store, const char *key, px_device *device,
                                     px_tensor tensor, px_error *err);

typedef struct {
  const px_tensor *tensor; /* NULL if there is none; it stays valid as long as the store */
  px_device *device;
} px_stored;

/* The key's tensor on that device, or else any other that it has. */
px_stored px_store_find(const px_store *store, const char *key, const px_device *device);
