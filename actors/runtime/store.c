/* A list: keys are looked up when a set is built, never during a step. */
#include "actors/runtime/store.h"

#include "actors/base/memory.h"

#include <string.h>

struct px_store {
  px_store *rest;
  px_tensor tensor;
  char key[];
};

void px_store_free(px_store **store) {
  for (px_store *rest; *store; *store = rest) {
    rest = (*store)->rest;
    free(*store);
  }
}

px_status px_store_put(px_store **store, const char *key, px_tensor tensor, px_error *err) {
  if (px_store_get(*store, key))
    return PX_FAIL(err, PX_INVALID, "two tensors are named \"%s\"", key);
  const size_t key_bytes = strlen(key) + 1;
  px_store *first = malloc(sizeof *first + key_bytes);
  if (!first) return PX_OUT_OF_MEMORY(err);
  first->rest = *store;
  first->tensor = tensor;
  memcpy(first->key, key, key_bytes);
  *store = first;
  return PX_OK;
}

const px_tensor *px_store_get(const px_store *store, const char *key) {
  while (store && strcmp(store->key, key) != 0) store = store->rest;
  return store ? &store->tensor : NULL;
}
