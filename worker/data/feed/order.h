/* Which rows a worker trains on in which step. It depends only on the row count, the batch size,
 * the seed, the epoch and the number of workers: never on bytes or timing.
 *
 * An epoch lines up the blocks in a random order and deals that line out in rounds of whole steps.
 * A round is cut into lanes: stretches whose rows are shuffled. A step takes its share of each
 * lane. No row is dropped or repeated; a worker with none left has empty steps.
 *
 * In a mixed order the whole epoch is one round, which mixer.h loads. In the others, a worker's
 * lane is small enough to be held in memory. Runs from before format 6 shuffle in that way.
 *
 * Each worker has one lane, except when a job resumes with another number of workers. The round
 * under way then keeps its lanes, and the workers split each of its steps anew. The rest of the
 * epoch gets a new plan. */
#pragma once

#include "worker/data/reader/row_buffer.h"

typedef struct {
  uint64_t n_rows;
  uint64_t batch_size; /* of all workers together */
  uint32_t rank, n_workers;
  bool shuffle;
  uint64_t seed;
  bool mixed;             /* with `shuffle`, or with groups */
  uint32_t largest_group; /* unless 0, groups of up to so many rows stay together (groups.h) */
} px_order;

/* A place between two steps, which a checkpoint stores. */
typedef struct {
  uint64_t step; /* over all epochs */
  /* The plan in force there: from this step of the epoch on, rounds have this many lanes. */
  uint64_t plan_step;
  uint32_t n_lanes;
} px_position;

/* In an epoch. */
uint64_t px_order_steps(const px_order *order);

/* This worker's rows in a full step. Only an epoch's last step can have fewer, unless groups stay
 * together. */
uint64_t px_order_batch_rows(const px_order *order);

static inline px_position px_order_start(const px_order *order) {
  return (px_position){.n_lanes = order->n_workers};
}

/* A stored position, for this number of workers. */
px_position px_order_resume(const px_order *order, px_position saved);

/* Where the round that holds the next step ends. */
px_position px_order_round_end(const px_order *order, px_position from);

/* The position at a later step. */
px_position px_order_advance(const px_order *order, px_position from, uint64_t step);

/* A lane of the round that holds a position. */
typedef struct {
  const px_order *order;
  uint64_t epoch, first, n_rows; /* its stretch of that epoch's line */
  uint32_t number, n_lanes;
  bool is_needed;   /* this worker may get some of its rows */
  uint64_t keys[4]; /* of its permutation, in a mixed order */
} px_lane;

px_lane px_order_lane(const px_order *order, px_position at, uint32_t number);

/* Replaces the buffer's rows with the lane's, from row `first` to the end of a block. */
PX_MUST_CHECK px_status px_lane_read(const px_lane *lane, const px_dataset *data, uint64_t first,
                                     px_row_buffer *buffer, px_error *err);

/* Where a mixed order puts a row. */
typedef struct {
  uint64_t step;  /* over all epochs */
  uint64_t index; /* in this worker's batch, if it is there */
  bool is_mine;
} px_seat;

px_seat px_lane_seat(const px_lane *lane, uint64_t row);

/* Where the row at a place in an epoch would go, if they were dealt out in turn. */
px_seat px_order_seat(const px_order *order, uint64_t epoch, uint64_t place);

/* For an order that is not mixed. Fills the buffer with this worker's rows from here to the round's
 * end. */
PX_MUST_CHECK px_status px_order_load(const px_order *order, const px_dataset *data,
                                      px_position from, px_row_buffer *buffer, px_error *err);

/* A collective that reads the rows which the first epoch has dealt before a position, and takes
 * their fingerprint. */
PX_MUST_CHECK px_status px_order_fingerprint(const px_order *order, const px_dataset *data,
                                             px_position at, px_group *group, uint64_t *fingerprint,
                                             px_error *err);

/* The rows of the n-th step that was loaded. With groups, a zeroed handle ends them early. */
px_row *px_order_batch(const px_order *order, const px_row_buffer *buffer, uint64_t n,
                       size_t *n_rows);
