/* A topological order of a set's actors, and which of them must finish before which can start. */
#pragma once

#include "actors/set/set.h"

/* Start it zeroed. */
typedef struct {
  uint32_t *order;  /* actor ids, each after its ancestors; the lowest ready id comes first */
  size_t n_ordered; /* below the set's count if there is a cycle */
  size_t n_words;
  uint64_t *ancestors; /* a row of bits for each actor */
} px_ancestry;

PX_MUST_CHECK px_status px_ancestry_find(px_ancestry *ancestry, const px_set *set, px_error *err);
void px_ancestry_free(px_ancestry *ancestry);

static inline bool px_precedes(const px_ancestry *ancestry, uint32_t before, uint32_t after) {
  return ancestry->ancestors[after * ancestry->n_words + before / 64] >> before % 64 & 1;
}
