/* Which rows a worker trains on in which step. It depends only on the row count, the batch size,
 * the seed, the epoch and the number of workers: never on bytes or timing.
 *
 * An epoch lines up the blocks in a random order and deals that line out in rounds of whole steps.
 * In a round each worker takes one stretch, which it holds in memory and shuffles. No row is
 * dropped or repeated; a worker with none left has empty steps. */
#pragma once

#include "worker/data/window.h"

typedef struct {
  uint64_t n_rows;
  uint64_t batch_size; /* of all workers together */
  uint32_t rank, n_workers;
  bool shuffle;
  uint64_t seed;
} px_order;

/* One worker's part of a round. */
typedef struct {
  uint64_t first_step, n_steps; /* within the epoch */
  uint64_t first_row, n_rows;   /* within the epoch's line */
} px_round;

uint64_t px_order_steps(const px_order *order);
uint64_t px_order_rounds(const px_order *order);
px_round px_order_round(const px_order *order, uint64_t round);

/* This worker's rows in a full step. Only an epoch's last step can have fewer. */
uint64_t px_order_batch_rows(const px_order *order);

/* Replaces the window's rows with those of a round, in training order. */
PX_MUST_CHECK px_status px_order_load(const px_order *order, const px_dataset *data, uint64_t epoch,
                                      uint64_t round, px_window *window, px_error *err);

/* The rows of a loaded round's n-th step. */
const px_row *px_order_batch(const px_order *order, const px_window *window, uint64_t n,
                             size_t *n_rows);
