/* The values with the smallest hashes: all of them up to PX_SKETCH_VALUES, and beyond that an even
 * sample of the distinct ones, whose number it gives within about 3%. */
#pragma once

#include "actors/base/status.h"

enum { PX_SKETCH_VALUES = 1024 };

/* Start it zeroed. */
typedef struct {
  uint64_t *hashes; /* rising */
  struct {
    uint32_t occurrences;
    float label; /* of the first */
  } * seen;
  size_t count, hash_capacity, seen_capacity;
  uint64_t n_occurrences; /* of the values that are kept */
  bool mixes_labels;      /* one of them came with two labels */
} px_sketch;

PX_MUST_CHECK px_status px_sketch_add(px_sketch *sketch, uint64_t hash, float label, px_error *err);
double px_sketch_distinct(const px_sketch *sketch);
void px_sketch_free(px_sketch *sketch);
