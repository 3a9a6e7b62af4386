/* Loads the rows of a mixed order (order.h) in bounded memory.
 *
 * The rows of any step lie all over the data. So a pass reads this worker's blocks in turn, and
 * deals each row to the pile of the steps that it belongs to. The first pile stays in memory, and
 * the others wait in a spool. If the disk has no room for all, later passes deal the rest. None of
 * this changes the order. */
#pragma once

#include "worker/data/feed/groups.h"

typedef struct px_pile px_pile;

/* Its members after `context` start zeroed. */
typedef struct {
  const px_order *order;
  const px_dataset *data;
  uint64_t memory_bytes;          /* for itself and two buffers that it loads */
  bool (*goes_on)(void *context); /* asked after each block; if not, the load is PX_STOPPED */
  void *context;

  px_row_buffer block;
  px_group_seats groups;
  uint64_t first_step, end_step, pile_steps; /* of the last pass */
  px_pile *piles;
  char *chunks; /* one for each pile but the first */
  size_t n_piles, pile_capacity, chunk_bytes, chunk_capacity;
  px_source spool;
} px_mixer;

/* Fills the buffer with this worker's rows from here up to `*end_step`, which is later, and set
 * even on failure. Each call starts where the last one ended. */
PX_MUST_CHECK px_status px_mixer_load(px_mixer *self, px_position from, px_row_buffer *buffer,
                                      uint64_t *end_step, px_error *err);

void px_mixer_free(px_mixer *self);
