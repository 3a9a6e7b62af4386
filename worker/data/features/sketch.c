/* A sorted array: few values are ever small enough to enter it. */
#include "worker/data/features/sketch.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"

#include <string.h>

px_status px_sketch_add(px_sketch *sketch, uint64_t hash, float label, px_error *err) {
  const bool is_full = sketch->count == PX_SKETCH_VALUES;
  if (is_full && hash > sketch->hashes[PX_SKETCH_VALUES - 1]) return PX_OK;
  const size_t at = px_count_below(sketch->hashes, sketch->count, hash);
  if (at == sketch->count || sketch->hashes[at] != hash) {
    if (is_full) sketch->n_occurrences -= sketch->seen[--sketch->count].occurrences;
    PX_RESERVE(sketch->hashes, sketch->hash_capacity, sketch->count + 1, err);
    PX_RESERVE(sketch->seen, sketch->seen_capacity, sketch->count + 1, err);
    const size_t n_later = sketch->count++ - at;
    memmove(sketch->hashes + at + 1, sketch->hashes + at, n_later * sizeof *sketch->hashes);
    memmove(sketch->seen + at + 1, sketch->seen + at, n_later * sizeof *sketch->seen);
    sketch->hashes[at] = hash;
    sketch->seen[at].occurrences = 0;
    sketch->seen[at].label = label;
  }
  sketch->seen[at].occurrences++;
  sketch->n_occurrences++;
  sketch->mixes_labels |= sketch->seen[at].label != label;
  return PX_OK;
}

double px_sketch_distinct(const px_sketch *sketch) {
  if (sketch->count < PX_SKETCH_VALUES) return (double)sketch->count;
  return (PX_SKETCH_VALUES - 1) * 0x1p64 / (double)sketch->hashes[PX_SKETCH_VALUES - 1];
}

void px_sketch_free(px_sketch *sketch) {
  free(sketch->hashes);
  free(sketch->seen);
}
