/* A list: keys are looked up when a set is built, never during a step. */
#include "actors/runtime/store.h"

#include "actors/base/memory.h"

#include <string.h>

struct px_store {
  px_store *rest;
  px_device *device;
  px_tensor tensor;
  char key[];
};

void px_store_free(px_store **store) {
  for (px_store *rest; *store; *store = rest) {
    rest = (*store)->rest;
    free(*store);
  }
}

px_status px_store_put(px_store **store, const char *key, px_device *device, px_tensor tensor,
                       px_error *err) {
  const px_stored taken = px_store_find(*store, key, device);
  if (taken.tensor && taken.device == device)
    return PX_FAIL(err, PX_INVALID, "two tensors are named \"%s\"", key);
  const size_t key_bytes = strlen(key) + 1;
  px_store *first = malloc(sizeof *first + key_bytes);
  if (!first) return PX_OUT_OF_MEMORY(err);
  first->rest = *store;
  first->device = device;
  first->tensor = tensor;
  memcpy(first->key, key, key_bytes);
  *store = first;
  return PX_OK;
}

px_stored px_store_find(const px_store *store, const char *key, const px_device *device) {
  px_stored found = {0};
  for (; store && !(found.tensor && found.device == device); store = store->rest)
    if (strcmp(store->key, key) == 0) found = (px_stored){&store->tensor, store->device};
  return found;
}
