/* Allocation that reports failure as a status. */
#pragma once

#include "actors/base/status.h"

#include <stdlib.h>

#define PX_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* Behind the last item. An empty array may be NULL, to which C does not even let one add 0. */
#define PX_END(items, count) ((count) ? (items) + (count) : (items))
#define PX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PX_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PX_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define PX_ROUND_UP(a, b) (PX_CEIL_DIV(a, b) * (b))
#define PX_CONTAINER(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

enum { PX_CACHE_LINE = 64 };

#define PX_OUT_OF_MEMORY(err) PX_FAIL(err, PX_NO_MEMORY, "out of memory")

/* Points `pointer` at `count` zeroed items, or returns from the calling function. */
#define PX_ALLOC(pointer, count, err)                                                              \
  do {                                                                                             \
    const size_t px_count = (count);                                                               \
    (pointer) = calloc(px_count ? px_count : 1, sizeof *(pointer));                                \
    if (!(pointer)) return PX_OUT_OF_MEMORY(err);                                                  \
  } while (0)

/* Makes room for `needed` items in a heap array, or returns from the calling function. Items
 * already there are kept; new ones are not zeroed. */
#define PX_RESERVE(array, capacity, needed, err)                                                   \
  do {                                                                                             \
    if ((needed) > (capacity) || !(array)) {                                                       \
      void *px_grown = px_grow(array, &(capacity), needed, sizeof *(array));                       \
      if (!px_grown) return PX_OUT_OF_MEMORY(err);                                                 \
      (array) = px_grown;                                                                          \
    }                                                                                              \
  } while (0)

/* Returns the moved array, or NULL and leaves it as it was. Leaves headroom, so sizes that vary
 * from step to step soon stop allocating. */
void *px_grow(void *array, size_t *capacity, size_t needed, size_t item_bytes);

/* Zeroed, page-aligned memory that costs nothing until touched. NULL on failure. With `huge` it is
 * aligned for, and advised to use, 2 MB pages, which makes random access several times faster. */
void *px_pages_map(size_t size_bytes, bool huge);
void px_pages_unmap(void *pages, size_t size_bytes);
