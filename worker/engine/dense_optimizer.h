/* The dense weights' optimizer, run by the workers.
 *
 * The vector is cut into buckets of whole blocks, and each bucket into a slice for every worker. A
 * worker alone has the optimizer's state for its slices. In a step it receives their gradients from
 * all others, adds those in rank order, updates the slices and sends them back to all. That is the
 * servers' arithmetic in the servers' order, so the bits do not depend on where it runs.
 *
 * The servers' table is where the weights and the state come from, and where a checkpoint finds
 * them. Between px_dense_optimizer_load and px_dense_optimizer_store it is out of date. */
#pragma once

#include "comm/client/operations.h"
#include "comm/group/group.h"
#include "server/optim/optimizer.h"
#include "worker/device/operators.h"

typedef struct {
  px_group *group;
  const px_opening *table; /* its spec, and the steps that it has had between loops */
  float *weights;          /* the worker's copy of all blocks */
  const uint64_t *keys;
  size_t n_blocks;
  px_device *device; /* unless NULL, a lone worker keeps the weights and the state there */
} px_dense_vector;

/* Zeroed, it is not in use. */
typedef struct {
  px_dense_vector of;
  const px_optimizer_kernels *kernels;
  uint32_t n_buckets;
  size_t n_owned, *owned; /* this worker's blocks, in rising order */
  size_t state_floats;    /* of one block */
  float *state;           /* by owned block */
  float *gradient;        /* this worker's, of all blocks */
  float *received;        /* the others', by rank and owned block */
  double *row_weights;    /* each worker's sum of them in this step */
  px_update_rule rule;    /* of the last step; its `n_steps` is the weights' version */
  px_block device_weights, device_state;
  px_device_update device_update;
  uint64_t fetched_steps; /* the version that the host has of those */
  bool is_loaded;
  bool is_lent; /* MPI may be using its memory, and the weights */
} px_dense_optimizer;

typedef struct {
  size_t first, end;
} px_block_range;

PX_MUST_CHECK px_status px_dense_optimizer_open(px_dense_optimizer *self, px_dense_vector of,
                                                px_error *err);

/* Leaves alone the memory that is lent. */
void px_dense_optimizer_close(px_dense_optimizer *self);

/* The blocks of a bucket that belong to the ranks from `first_rank` up to `end_rank`. */
px_block_range px_dense_slice(const px_dense_optimizer *self, uint32_t bucket, uint32_t first_rank,
                              uint32_t end_rank);

/* Where a rank's gradient of an owned block arrives. `place` counts the owned blocks. */
float *px_dense_received(const px_dense_optimizer *self, uint32_t rank, size_t place);

/* Applies `rule` to an owned block, once all gradients are there. */
px_update_outcome px_dense_optimizer_update(const px_dense_optimizer *self, size_t place);

/* Reads this worker's share of the optimizer's state from the servers. */
PX_MUST_CHECK px_status px_dense_optimizer_load(px_dense_optimizer *self, px_client *client,
                                                px_error *err);

/* Brings the host's weights and state up to date with the device's. */
PX_MUST_CHECK px_status px_dense_optimizer_fetch(px_dense_optimizer *self, px_error *err);

/* A collective that brings the servers' table up to date, with its count of steps. */
PX_MUST_CHECK px_status px_dense_optimizer_store(px_dense_optimizer *self, px_client *client,
                                                 px_error *err);
