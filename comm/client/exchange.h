/* The send and recv actors, through which a step pulls weights and pushes gradients.
 *
 * A training step costs one round trip: with a staleness of k, the push of step s carries the pull
 * for step s + 1 + k. A loop's first k + 1 steps pull on their own, before any push, and its last
 * step waits for every push. So step s sees exactly the steps before max(loop start, s - k), and
 * nothing is in flight between loops. */
#pragma once

#include "actors/set/set.h"
#include "comm/client/operations.h"

enum { PX_MAX_STALENESS = 16 }; /* within a client's credits */

/* The distinct keys that scoring steps have pulled, and those of them that read as zeros. */
typedef struct {
  _Atomic uint64_t n_pulled, n_unknown;
} px_key_tally;

/* One table's part in a step. */
typedef struct {
  const char *name;
  uint32_t table, width;
  float rate;
  const void *schedule; /* unless NULL, the rate is multiplied by the exchange's `lr_factor` */

  /* A table of ids: each step names the rows it wants. `next_keys` is the first of 1 + k outputs
   * that show the keys of the following steps. */
  px_port keys, next_keys;
  int64_t most_keys; /* in a step */

  uint32_t row_type;
  bool bf16;      /* its rows and gradients are rounded to that on their way */
  bool counted;   /* its gradient ends with a column of occurrences */
  uint64_t *held; /* unless NULL, gets its rows on the servers as each loop ends */

  /* Unless `frozen` is NULL, a push leaves out the keys for which this is true. */
  const void *frozen;
  bool (*is_frozen)(const void *frozen, uint64_t key);

  /* In scoring, unless it is NULL or holds 0: table + *overlay is pulled too, and each of its rows
   * that has any bit set takes the place of the table's. It may change between loops. */
  const uint32_t *overlay;
  px_key_tally *tally; /* may be NULL */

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
  px_node *pull, *push;
  px_node *recv; /* output i has the rows of table i, unless those are stored */
} px_exchange;

PX_MUST_CHECK px_status px_exchange_add(px_set *set, px_exchange_spec spec, px_exchange *out,
                                        px_error *err);

/* Adds the send actor that ends a training step. `gradients` has a port for each table. The sum
 * of `weights` is this worker's share of the divisor. A gradient that is not finite fails the step
 * before anything is sent. */
PX_MUST_CHECK px_status px_exchange_add_push(px_exchange *exchange, const px_port *gradients,
                                             px_port weights, px_error *err);

/* Says that the gradient `of` something was not finite. Returns PX_NUMERIC. */
px_status px_error_gradient(uint64_t step, const char *of, px_error *err);
