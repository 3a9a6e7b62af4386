/* Many allocations that are freed together. Start it zeroed. */
#pragma once

#include <stddef.h>

typedef struct {
  struct px_heap_item *newest;
} px_heap;

/* Zeroed and aligned for any type. NULL when memory runs out. */
void *px_heap_take(px_heap *heap, size_t count, size_t item_bytes);
void px_heap_free(px_heap *heap);

/* As PX_ALLOC. */
#define PX_TAKE(heap, pointer, count, err)                                                         \
  do {                                                                                             \
    (pointer) = px_heap_take(heap, count, sizeof(__typeof__(*(pointer))));                         \
    if (!(pointer)) return PX_OUT_OF_MEMORY(err);                                                  \
  } while (0)
