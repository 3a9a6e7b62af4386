/* The key of an id: the hash of its bytes, moved to a place that only its column has.
 * docs/data.md gives the formula, and saved models depend on it. */
#pragma once

#include "actors/base/hash.h"
#include "worker/spec/schema.h"

/* Keeps the ids of one column, or of one cross, apart from all others. */
typedef struct {
  uint64_t seed, salt;
} px_key_space;

/* Models without `salted` have the number as XXH3's seed. XXH3 only XORs its seed into a short
 * text, so there "100" in one column can be "103" in the next. */
static inline px_key_space px_key_space_of(const px_schema *schema, uint64_t number) {
  return schema->salted ? (px_key_space){0, number * PX_GOLDEN} : (px_key_space){number, 0};
}

static inline px_key_space px_column_key_space(const px_schema *schema, uint32_t column) {
  const uint32_t shares = schema->columns[column].shares;
  return px_key_space_of(schema, shares ? shares : column + 1);
}

static inline px_key_space px_cross_key_space(const px_schema *schema, uint32_t cross) {
  return px_key_space_of(schema, (UINT64_C(1) << 32) + cross + 1); /* past any column's number */
}

static inline uint64_t px_key_of(px_key_space space, const void *bytes, size_t size) {
  return px_hash_bytes(bytes, size, space.seed) + space.salt;
}
