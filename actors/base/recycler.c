/* Free lists by power-of-two size. A header one cache line before each block names its owner. */
#include "actors/base/recycler.h"

#include "actors/base/memory.h"

#include <pthread.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(block, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(block, size) ((void)0)
#endif

typedef struct header {
  px_recycler *owner;
  struct header *next_idle;
  struct header *previous, *next; /* every block, idle or not */
  unsigned size_log2;
  bool out;
} header;

struct px_recycler {
  pthread_mutex_t lock;
  void (*abandon)(void *block);
  header all;
  header *idle[64];
  size_t idle_bytes, max_idle_bytes;
};

px_status px_recycler_new(void (*abandon)(void *block), px_recycler **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  pthread_mutex_init(&(*out)->lock, NULL);
  (*out)->abandon = abandon;
  (*out)->max_idle_bytes = (size_t)512 << 20;
  (*out)->all.previous = (*out)->all.next = &(*out)->all;
  return PX_OK;
}

void px_recycler_free(px_recycler **recycler) {
  px_recycler *self = *recycler;
  if (!self) return;
  for (header *block = self->all.next, *next; block != &self->all; block = next) {
    next = block->next;
    if (block->out && self->abandon) self->abandon((char *)block + PX_CACHE_LINE);
    free(block);
  }
  pthread_mutex_destroy(&self->lock);
  free(self);
  *recycler = NULL;
}

void px_recycler_limit_idle(px_recycler *recycler, size_t size_bytes) {
  pthread_mutex_lock(&recycler->lock);
  recycler->max_idle_bytes = PX_MIN(recycler->max_idle_bytes, size_bytes);
  pthread_mutex_unlock(&recycler->lock);
}

void *px_recycler_take(px_recycler *recycler, size_t size_bytes) {
  unsigned size_log2 = 8;
  while (size_log2 < 48 && ((size_t)1 << size_log2) < size_bytes) size_log2++;
  const size_t size = (size_t)1 << size_log2;
  if (size < size_bytes) return NULL;

  pthread_mutex_lock(&recycler->lock);
  header *block = recycler->idle[size_log2];
  if (block) {
    recycler->idle[size_log2] = block->next_idle;
    recycler->idle_bytes -= size;
  } else if ((block = aligned_alloc(PX_CACHE_LINE, PX_CACHE_LINE + size))) {
    *block = (header){recycler, NULL, &recycler->all, recycler->all.next, size_log2, false};
    block->next->previous = recycler->all.next = block;
  }
  pthread_mutex_unlock(&recycler->lock);
  if (!block) return NULL;
  block->out = true;
  ASAN_UNPOISON_MEMORY_REGION((char *)block + PX_CACHE_LINE, size_bytes);
  return (char *)block + PX_CACHE_LINE;
}

void px_recycler_give(void *block) {
  if (!block) return;
  header *head = (void *)((char *)block - PX_CACHE_LINE);
  px_recycler *recycler = head->owner;
  const size_t size = (size_t)1 << head->size_log2;
  head->out = false;
  ASAN_POISON_MEMORY_REGION(block, size);

  pthread_mutex_lock(&recycler->lock);
  if (recycler->idle_bytes > recycler->max_idle_bytes) {
    head->previous->next = head->next;
    head->next->previous = head->previous;
    free(head);
  } else {
    head->next_idle = recycler->idle[head->size_log2];
    recycler->idle[head->size_log2] = head;
    recycler->idle_bytes += size;
  }
  pthread_mutex_unlock(&recycler->lock);
}
