/* Each allocation is one of its own, so the sanitizers see its bounds. */
#include "worker/graph/heap.h"

#include <stdint.h>
#include <stdlib.h>

struct px_heap_item {
  struct px_heap_item *older;
  max_align_t data[];
};

void *px_heap_take(px_heap *heap, size_t count, size_t item_bytes) {
  if (item_bytes && count > PTRDIFF_MAX / 2 / item_bytes) return NULL;
  struct px_heap_item *item = calloc(1, sizeof *item + count * item_bytes);
  if (!item) return NULL;
  item->older = heap->newest;
  heap->newest = item;
  return item->data;
}

void px_heap_free(px_heap *heap) {
  for (struct px_heap_item *item; (item = heap->newest); free(item)) heap->newest = item->older;
}
