/* Two arrays that only grow, so a steady step allocates nothing. */
#include "server/store/lookup_cache.h"

#include "actors/base/memory.h"

#include <string.h>

px_status px_recall_keep(px_recall *recall, const uint64_t *hashes, float *const *rows,
                         size_t count, px_error *err) {
  recall->count = 0;
  if (!count) return PX_OK;
  PX_RESERVE(recall->hashes, recall->hash_capacity, count, err);
  PX_RESERVE(recall->rows, recall->row_capacity, count, err);
  memcpy(recall->hashes, hashes, count * sizeof *hashes);
  memcpy(recall->rows, rows, count * sizeof *rows);
  recall->count = count;
  return PX_OK;
}

void px_recall_rows(const px_recall *recall, const uint64_t *hashes, size_t count, float **rows) {
  if (count && recall && recall->count == count &&
      memcmp(recall->hashes, hashes, count * sizeof *hashes) == 0)
    memcpy(rows, recall->rows, count * sizeof *rows);
  else
    for (size_t i = 0; i < count; i++) rows[i] = NULL;
}

void px_recall_free(px_recall *recall) {
  free(recall->hashes);
  free(recall->rows);
}
