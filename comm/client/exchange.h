/* The send and recv actors through which a step reaches the servers.
 *
 * A training step costs one round trip: with a staleness of k, the push of step s carries the pull
 * for step s + 1 + k. A loop's first k + 1 steps pull on their own, before any push, and its last
 * step waits for every push. So step s sees exactly the steps before max(loop start, s - k), and
 * nothing is in flight between loops. */
#pragma once

#include "actors/set/set.h"
#include "comm/client/operations.h"

enum { PX_MAX_STALENESS = 16 }; /* within a client's credits */

/* Keys of several tables in one tensor start with offsets: section s, from 1, reaches from the
 * row that item s - 1 names to the one that item s names. */
static inline px_tensor px_section(const px_tensor *keys, uint32_t section, px_tensor by_key) {
  if (!section) return by_key;
  const uint64_t *offsets = (const uint64_t *)keys->data + section - 1;
  by_key.shape.dims[0] = (int64_t)offsets[0];
  by_key.data = (char *)by_key.data + px_shape_bytes(&by_key.shape);
  by_key.shape.dims[0] = (int64_t)(offsets[1] - offsets[0]);
  return by_key;
}

/* One table's part in a step. */
typedef struct {
  const char *name;
  uint32_t table, width;
  float rate;
  const void *schedule; /* unless NULL, the rate is multiplied by the exchange's `lr_factor` */

  /* A table of ids: each step names the rows it wants. `next_keys` is the first of 1 + k outputs
   * that show the keys of the following steps. */
  px_port keys, next_keys;
  uint32_t section;  /* unless 0, those outputs hold several tables' keys: see px_section */
  int64_t most_keys; /* in a step */

  uint32_t row_type;
  bool counted;   /* its gradient ends with a column of occurrences */
  uint64_t *held; /* unless NULL, gets its rows on the servers as each loop ends */

  /* A dense table, when `stored` is set: always the same rows, pulled into the tensor store. */
  const px_tensor *stored;
  const uint64_t *stored_keys;
} px_table_io;

typedef struct {
  px_client *client;
  const px_table_io *tables;
  uint32_t n_tables;
  bool training; /* if not, every step pulls on its own, and unknown keys read as zeros */
  uint32_t staleness;
  double (*lr_factor)(const void *schedule, uint64_t step);
} px_exchange_spec;

typedef struct {
  px_node *pull;
  px_node *recv; /* output i has the rows of table i, unless those are stored */
} px_exchange;

PX_MUST_CHECK px_status px_exchange_add(px_set *set, px_exchange_spec spec, px_exchange *out,
                                        px_error *err);

/* Adds the send actor that ends a training step. `gradients` has a port for each table. The sum
 * of `weights` is this worker's share of the divisor. A gradient that is not finite fails the step
 * before anything is sent. */
PX_MUST_CHECK px_status px_exchange_add_push(px_exchange exchange, const px_port *gradients,
                                             px_port weights, px_error *err);
