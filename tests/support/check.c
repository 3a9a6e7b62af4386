/* Support for the unit tests. */
#include "tests/support/check.h"

void *must_alloc(size_t count, size_t item_bytes) {
  void *memory = calloc(count + 1, item_bytes);
  if (!memory) abort();
  return memory;
}

#ifdef __SANITIZE_THREAD__
/* Criterion picks its arena's address with rand_r, and ThreadSanitizer reserves most of them. */
__attribute__((visibility("default"))) int rand_r(unsigned *seed) {
  static int calls;
  (void)seed;
  return 0x350000 + calls++ % 4096;
}
#endif
