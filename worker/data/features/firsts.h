/* Finds which keys of a list repeat earlier ones, with no branch that depends on a key.
 *
 * In a round, each key writes its place into the slot that it hashes to, the earliest last. A key
 * that then finds its own kind there is settled. The few others go into another round with another
 * hash. No slot is read before it is written, so the table is never cleared. */
#pragma once

#include "actors/base/status.h"

/* Start it zeroed. */
typedef struct {
  uint32_t *firsts; /* for each key, the place of its first occurrence */
  uint32_t *slots, *left;
  size_t first_capacity, slot_capacity, left_capacity;
} px_firsts;

/* `count` is below 2^31. */
PX_MUST_CHECK px_status px_firsts_find(px_firsts *self, const uint64_t *keys, size_t count,
                                       px_error *err);
void px_firsts_free(px_firsts *self);
