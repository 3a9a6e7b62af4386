/* Which step actors must have finished before which, whatever the schedule. */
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

/* Whether the arrow makes one step actor wait for another. */
static inline bool px_arrow_orders(const px_arrow *arrow) {
  return arrow->type != PX_ARROW_POST && arrow->to != PX_NO_NODE;
}

/* Whether the arrow hands over a tensor. */
static inline bool px_arrow_carries(const px_arrow *arrow) {
  return arrow->type == PX_ARROW_DATA || arrow->type == PX_ARROW_RESULT;
}

/* The output whose bytes such an arrow hands over, behind any views. */
static inline const px_output *px_arrow_bytes(const px_set *set, const px_arrow *arrow) {
  const px_output *output = &set->nodes[arrow->from]->outputs[arrow->output];
  return output->origin ? output->origin : output;
}

/* The actor that has to finish before those bytes are free. */
static inline uint32_t px_arrow_reader(const px_set *set, const px_arrow *arrow) {
  const px_node *to = set->nodes[arrow->to];
  return (to->hands_on ? to->hands_on : to)->id;
}
