/* libparamux: tables of float rows under 64-bit keys on paramux servers, and prediction with models
 * that paramux-worker trained. library.md, in the manual, has the details and lists the options.
 *
 * `options` is NULL, or NAME=VALUE words between spaces: "optimizer=adam l2=1e-6". A backslash
 * takes the next character as it is.
 *
 * A function that fails leaves NULL in `*out`. Those that end an object accept NULL, and leave
 * NULL. A connection with its tables and calls, or a predictor, is for one thread at a time. In a
 * forked child, objects of the parent refuse all work, and ending them does nothing. The library
 * never prints, exits or handles signals. */
#ifndef PARAMUX_H
#define PARAMUX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum {
  PX_DONE = 0,
  PX_NOT_YET = 1,     /* no failure: a wait ran out of time */
  PX_BAD_INPUT = 2,   /* an argument, an option, a file or a row of data */
  PX_UNREACHABLE = 3, /* a server or a client of the group is gone or silent, or refuses the key */
  PX_FAILED = 4       /* anything else, such as a full disk */
} px_code;

const char *px_version(void);

/* What the last failure on this thread was. Lines after the first say what to do. */
const char *px_last_error(void);

/* A server in this process that other processes can reach. */
typedef struct px_host px_host;

px_code px_host_start(const char *options, px_host **out);
const char *px_host_endpoint(const px_host *host);
void px_host_stop(px_host **host);

/* Its clients now, and the requests that it has had: for stopping only when they are done. */
void px_host_activity(const px_host *host, uint32_t *n_clients, uint64_t *n_requests);

/* A session with servers. After a failure that came from a server or the network, all its calls
 * fail; after any other it goes on. */
typedef struct px_connection px_connection;

/* `servers` is a comma list of endpoints, or NULL for a private server in this process. */
px_code px_connect(const char *servers, const char *options, px_connection **out);

/* Waits for the calls in flight, leaves, and frees the connection's tables and calls. Fails if a
 * push may not have been applied. */
px_code px_disconnect(px_connection **connection);

/* Returns the failure that has ended the connection, if one has. It does not wait. */
px_code px_connection_check(px_connection *connection);

/* Makes all its waits and later calls fail, and disconnecting fail its group. From any thread. */
void px_connection_abort(px_connection *connection);

/* A table. It belongs to its connection. */
typedef struct px_embedding px_embedding;

/* A table with a NULL `name` goes when its group has disconnected. One with a name stays on the
 * servers until it is dropped, and any client may open it; a `dim` of 0 then takes it as it is.
 * If a restarted server has lost its rows, or a load has not finished, the table can only be loaded
 * or dropped, and all else fails with PX_FAILED. */
px_code px_embedding_open(px_connection *connection, const char *name, uint32_t dim,
                          const char *options, px_embedding **out);
uint32_t px_embedding_dim(const px_embedding *table);

/* Removes the table from the servers. Unless that fails, frees it. */
px_code px_embedding_drop(px_embedding **table);

/* A call in flight. The next four functions block if `call` is NULL, and otherwise
 * return at once with a call to wait for. Keys come in any order, and may repeat. What goes in is
 * copied at once; `rows` that come out are written by a later function of this connection, at the
 * latest by px_call_wait. Calls in flight take effect in any order, but pushes keep theirs. */
typedef struct px_call px_call;

/* Without this flag, a key with no row reads as the row that its first push would start from. */
enum { PX_UNKNOWN_AS_ZEROS = 1 };

/* keys: (n) -> rows: (n, dim). Creates no row. */
px_code px_embedding_pull(px_embedding *table, size_t n, const uint64_t *keys, float *rows,
                          unsigned flags, px_call **call);

/* One step of the optimizer on gradients of (n, dim). The servers wait for a push from every client
 * of a synchronous group, add up each key's gradients, and divide by the sum of the weights. A
 * weight whose update would overflow stays as it was. The call then does all the rest, and fails
 * with PX_BAD_INPUT; the connection goes on. */
px_code px_embedding_push(px_embedding *table, size_t n, const uint64_t *keys,
                          const float *gradients, float rate, double weight, px_call **call);

/* A push, and a pull that sees its result, in one round trip. */
px_code px_embedding_push_pull(px_embedding *table, size_t n, const uint64_t *keys,
                               const float *gradients, float rate, double weight, size_t n_next,
                               const uint64_t *next_keys, float *rows, unsigned flags,
                               px_call **call);

/* Creates or overwrites rows. The optimizer keeps its state, and goes on from the new values. */
px_code px_embedding_set(px_embedding *table, size_t n, const uint64_t *keys, const float *rows,
                         px_call **call);

/* With a negative time-out it waits until the call is done or fails. It may be repeated. */
px_code px_call_wait(px_call *call, int timeout_ms);

/* A call that is not done still takes effect, but its rows are not written. */
void px_call_free(px_call **call);

/* Lists each key once, so that each row travels once: keys[i] is distinct[places[i]]. Both have
 * room for `n`. */
px_code px_unique(size_t n, const uint64_t *keys, uint64_t *distinct, int64_t *places,
                  size_t *n_distinct);

/* The way back: adds row i of (n, dim) gradients to row places[i] of (n_distinct, dim) sums, which
 * it first sets to zero. */
px_code px_unique_sum(size_t n, const int64_t *places, uint32_t dim, const float *gradients,
                      size_t n_distinct, float *sums);

/* The next four, like opening and dropping, first wait for the connection's calls in flight. */

px_code px_embedding_count(px_embedding *table, uint64_t *n_rows);

/* Reads a page of `*n` rows, from 0 up to `capacity`, and moves the cursor. Start that at 0; it is
 * 0 again after the last page. */
px_code px_embedding_scan(px_embedding *table, uint64_t *cursor, size_t capacity, uint64_t *keys,
                          float *rows, size_t *n);

/* Saving replaces what was saved in the folder, whole or not at all, unless that was a table of
 * another name. A table with a name sets aside a save that its rows do not descend from. Saves to
 * one folder take turns. Loading replaces all rows, with the optimizer's state; it also takes the
 * ids of a training run. One client of a group does it. */
px_code px_embedding_save(px_embedding *table, const char *folder);
px_code px_embedding_load(px_embedding *table, const char *folder);

/* A model from the --out folder of a training run. */
typedef struct px_predictor px_predictor;

px_code px_predictor_open(const char *run, const char *options, px_predictor **out);
void px_predictor_close(px_predictor **predictor);

/* The values for each row: a probability, a regression's value, a score, or one probability a
 * class. With several labels, those of each in turn. */
uint32_t px_predictor_outputs(const px_predictor *predictor);

/* The class that an output stands for. NULL unless its task is multiclass. */
const char *px_predictor_class(const px_predictor *predictor, uint32_t output);

/* The name of an output's label. NULL unless the model was trained with --labels. */
const char *px_predictor_label(const px_predictor *predictor, uint32_t output);

/* For a two-tower model. With "query" or "item", rows need only that side's columns from now on,
 * and their values are its vector. NULL goes back to scores. */
px_code px_predictor_give_vectors(px_predictor *predictor, const char *side);

/* Predicts on the `size` bytes of what could be a data file. `*values` has (*n_rows, outputs), and
 * lasts until the next call. */
px_code px_predictor_run(px_predictor *predictor, const void *data, size_t size,
                         const double **values, size_t *n_rows);

/* The same for a table, given as a stream of Arrow's C data interface. The caller releases it. */
struct ArrowArrayStream;
px_code px_predictor_run_arrow(px_predictor *predictor, struct ArrowArrayStream *batches,
                               const double **values, size_t *n_rows);

/* The same for a table of one row. `names` and `texts` each hold `n_columns` strings, one behind
 * the other's zero byte: "user\0price". A column whose text is empty has its number instead, and is
 * missing if that is NaN or `numbers` is NULL. `*values` has (outputs). */
px_code px_predictor_run_row(px_predictor *predictor, size_t n_columns, const char *names,
                             const char *texts, const double *numbers, const double **values);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
