/* Pulls, pushes and other table operations, split by server and cut into messages (chunks). */
#pragma once

#include "comm/client/client.h"
#include "comm/client/request.h"

/* A pull, push or set of some rows. */
typedef struct {
  px_wire_op op;  /* its kind, table and flags; `rows` and `tag` are filled in */
  uint32_t width; /* floats in a row; for a set, its 32-bit words */
  size_t n_rows;
  const uint64_t *keys; /* by rising partition, or at least by rising server */
  const void *values;   /* push, set: as they travel */
  float *pulled;        /* pull: where px_request_finish puts the rows */
  bool counted;         /* push: each row ends with one more float, its occurrences */
  uint32_t row_type;    /* pull: the table's; the rows are widened */
} px_transfer;

typedef struct {
  const px_transfer *transfers;
  uint32_t n_transfers;
  bool is_step; /* waits for every worker's step, and only then pulls */
  double weight;
  bool lend; /* keys and values are not copied: keep them until PX_REQUEST_RELEASED */
  px_replica_target target;
} px_request_spec;

/* Sends the request without blocking. */
PX_MUST_CHECK px_status px_request_start(px_client *client, const px_request_spec *spec,
                                         px_request **out, px_error *err);

/* Copies out the pulled rows of an answered request, and frees the request. `transfers` must
 * hold the request's pulls in their order; any others are skipped. A step that overflowed gives
 * PX_NUMERIC once all that is done, and leaves the client usable. */
PX_MUST_CHECK px_status px_request_finish(px_request **request, const px_transfer *transfers,
                                          uint32_t n_transfers, px_error *err);

/* The rows that the servers hold of a table, after an answered step that pushed to it. */
uint64_t px_request_held(px_request *request, uint32_t table);

/* The calls below block, so they are not for pool threads. */

/* Waits for a request that has one pull, and finishes it. Rows are copied out while later ones are
 * still on their way. The request is not freed if the client fails. */
PX_MUST_CHECK px_status px_request_await(px_request **request, const px_transfer *pull,
                                         px_error *err);

/* Starts, waits and finishes. */
PX_MUST_CHECK px_status px_request_run(px_client *client, const px_request_spec *spec,
                                       px_error *err);

typedef struct {
  px_table_spec spec;
  uint64_t n_steps; /* that the table has had */
  uint64_t run;     /* unless 0, the servers end what is left of this run's earlier attempts */
  px_replica_target target;
  uint32_t handle;  /* see px_handle_of */
  const char *name; /* unless NULL, the table is found by this, and outlives the job */
} px_opening;

/* Opens one table. With a name its width may be 0, and `found` then tells what the table is. If
 * only some servers refuse, it is dropped again from the others. */
PX_MUST_CHECK px_status px_open_table(px_client *client, const px_opening *opening,
                                      px_table_spec *found, px_error *err);

/* Creates the tables, or checks that those another worker opened are the same. It goes from the
 * last to the first, so a table's counts may follow it. */
PX_MUST_CHECK px_status px_open_tables(px_client *client, const px_opening *tables, uint32_t count,
                                       px_error *err);

#define PX_EVERY_SERVER UINT32_MAX

/* Sends a count, clear, drop or mark to one server or to all, and replaces it with the answer. That
 * of several has the sums of their `held` and `generation`, and the highest `steps` and `fit`. */
PX_MUST_CHECK px_status px_ask(px_client *client, uint32_t whom, px_wire_op *op, px_error *err);

/* `keys` and `rows` may be unaligned. */
typedef px_status px_scan_page(void *context, size_t n_rows, const void *keys, const void *rows,
                               px_error *err);

typedef struct {
  const px_table_spec *spec;
  uint32_t first_partition, end_partition;
  uint64_t since; /* only the rows written after this many of the table's steps; 0 for all */
  /* Unless NULL, the keys that were removed since then are visited instead, with rows of no size.
   * It is set if the servers have forgotten some. */
  bool *forgotten;
} px_scan;

/* Visits whole rows by rising hash of their key, a bounded page at a time. A page may be empty. */
PX_MUST_CHECK px_status px_scan_table(px_client *client, px_scan scan, px_scan_page *visit,
                                      void *context, px_error *err);

/* Visits one page of a scan whose rows have `value_bytes`. Moves its cursor, and sets `done` after
 * the last page. */
PX_MUST_CHECK px_status px_scan_next(px_client *client, px_wire_op *scan, size_t value_bytes,
                                     px_scan_page *visit, void *context, px_error *err);

/* Asks the first server for its status, which the caller frees. */
PX_MUST_CHECK px_status px_ask_status(px_client *client, px_server_status *out, px_error *err);
