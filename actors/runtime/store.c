/* A list: keys are looked up when a set is built, never during a step. */
#include "actors/runtime/store.h"

#include "actors/base/memory.h"

#include <string.h>

typedef struct entry {
  struct entry *next;
  px_tensor tensor;
  char key[];
} entry;

struct px_store {
  entry *entries;
};

px_status px_store_new(px_store **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  return PX_OK;
}

void px_store_free(px_store **store) {
  if (!*store) return;
  for (entry *item = (*store)->entries, *next; item; item = next) {
    next = item->next;
    free(item);
  }
  free(*store);
  *store = NULL;
}

px_status px_store_put(px_store *store, const char *key, px_tensor tensor, px_error *err) {
  if (px_store_get(store, key))
    return PX_FAIL(err, PX_INVALID, "two tensors are named \"%s\"", key);
  const size_t key_bytes = strlen(key) + 1;
  entry *item = malloc(sizeof *item + key_bytes);
  if (!item) return PX_OUT_OF_MEMORY(err);
  item->next = store->entries;
  item->tensor = tensor;
  memcpy(item->key, key, key_bytes);
  store->entries = item;
  return PX_OK;
}

const px_tensor *px_store_get(const px_store *store, const char *key) {
  for (const entry *item = store->entries; item; item = item->next)
    if (strcmp(item->key, key) == 0) return &item->tensor;
  return NULL;
}
