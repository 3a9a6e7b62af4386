/* Growing arrays and page mappings. */
#include "actors/base/memory.h"

#include <sys/mman.h>

static const size_t huge_page_bytes = (size_t)2 << 20;

void *px_grow(void *array, size_t *capacity, size_t needed, size_t item_bytes) {
  const size_t count = needed + needed / 2 + 8;
  void *grown = count < needed ? NULL : reallocarray(array, count, item_bytes);
  if (grown) *capacity = count;
  return grown;
}

void *px_pages_map(size_t size_bytes, bool huge) {
  const size_t size = PX_ROUND_UP(size_bytes + 1, huge_page_bytes);
  char *raw = mmap(NULL, size + huge_page_bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (raw == MAP_FAILED) return NULL;
  const size_t lead = -(uintptr_t)raw % huge_page_bytes;
  if (lead) munmap(raw, lead);
  munmap(raw + lead + size, huge_page_bytes - lead);
  /* Only whole huge pages are advised, so a partly used last one costs no extra memory. */
  if (huge) madvise(raw + lead, size_bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
  return raw + lead;
}

void px_pages_unmap(void *pages, size_t size_bytes) {
  if (pages) munmap(pages, PX_ROUND_UP(size_bytes + 1, huge_page_bytes));
}
