/* A model's parameters: who owns each, where it lives, and its version.
 *
 * The servers hold them all, as tables. The dense weights are one vector whose blocks are the rows
 * of the first table. Each embedding table follows, by its id in the graph, and then the tables
 * that count ids for --min-count. A table's version is the number of updates that it has had.
 *
 * A worker holds one copy of the dense weights, which all its programs share. While they train, it
 * is the workers that own them and update that copy (dense_optimizer.h). Where that cannot be, the
 * servers update them like any other table, and training steps pull into the copy as they go. A
 * program that only scores pulls them when the copy is of another version. */
#pragma once

#include "actors/runtime/store.h"
#include "comm/client/exchange.h"
#include "server/store/hash_table.h"
#include "worker/engine/dense_optimizer.h"
#include "worker/engine/lr_schedule.h"
#include "worker/graph/dense_layout.h"

enum { PX_DENSE_TABLE = 0 }; /* for this module, and for the layout of a checkpoint */

/* Where a weight lies in the dense vector, in floats. */
typedef struct {
  char name[PX_NAME_BYTES];
  uint64_t offset, rows, columns;
} px_dense_weight;

/* How training updates the parameters. The graph adds ids, widths and starting values. */
typedef struct {
  px_table_spec dense, sparse;
  float dense_lr, sparse_lr;
  px_lr_schedule schedule;
  bool has_linear_weights;     /* they are those of a row that start at 0 */
  bool bf16_wire;              /* for the embeddings and their gradients, in training steps */
  const px_hash_table *frozen; /* unless NULL, the keys of the embeddings that are never updated */
} px_optimizer_spec;

/* Zeroed, it has no parameters. */
typedef struct {
  px_optimizer_spec optimizer;
  uint32_t n_tables, n_weights;
  px_opening tables[PX_MAX_TABLES]; /* by id; `n_steps` is the version */
  uint64_t n_rows[PX_MAX_TABLES];   /* of each embedding table, after the last training loop */
  px_dense_weight *weights;
  px_tensor dense;          /* this worker's copy: f32[blocks, PX_DENSE_BLOCK] */
  uint64_t *block_keys;     /* one for each block */
  uint64_t dense_version;   /* at which px_params_refresh last pulled that copy */
  px_dense_optimizer local; /* in use if the workers update the dense weights */
  uint32_t overlay;         /* see px_table_io; 0 for none */
  px_key_tally *tally;      /* likewise */
  px_block constants;       /* on the device */
} px_params;

/* Lists a graph's dense weights. The caller frees *weights. */
PX_MUST_CHECK px_status px_dense_weights_list(const px_graph *graph, px_dense_weight **weights,
                                              uint32_t *count, px_error *err);

/* Where a program runs. Zeroed, that is the host, and the servers update the dense weights. */
typedef struct {
  px_group *owners; /* unless NULL, these workers update them */
  px_device *device;
} px_placement;

/* Makes the store from which a graph's operators read its dense weights and constants. The first
 * call allocates the weights; later graphs must have the same ones, and no placement.
 *
 * A device gets the constants. It keeps the weights too if one worker owns them all; otherwise they
 * pass through the host in each step anyway, and are copied from there. */
PX_MUST_CHECK px_status px_params_bind(px_params *params, const px_graph *graph,
                                       px_placement placement, px_store **store, px_error *err);

/* Lists the tables that training this graph needs, at version 0. */
void px_params_describe(px_params *params, const px_graph *graph,
                        const px_optimizer_spec *optimizer);

static inline bool px_params_owns_dense(const px_params *params) { return params->local.n_buckets; }

/* Before each training loop: the first one takes the dense weights over from the servers. */
PX_MUST_CHECK px_status px_params_take(px_params *params, px_client *client, px_error *err);

/* A collective, after which the servers have the newest version of all parameters. */
PX_MUST_CHECK px_status px_params_publish(px_params *params, px_client *client, px_error *err);

/* Gives the dense weights their starting values, in open tables. One worker does it for all. */
PX_MUST_CHECK px_status px_params_initialise(px_params *params, const px_graph *graph,
                                             px_client *client, px_error *err);

/* What a training step pulls and pushes of dense weights that the servers update. */
px_table_io px_params_dense_io(const px_params *params);

/* The same for an embedding table, but for where its keys come from. */
px_table_io px_params_table_io(px_params *params, const px_graph_node *table);

/* Pulls the dense weights, unless this worker's copy is of their version. Not during a loop. */
PX_MUST_CHECK px_status px_params_refresh(px_params *params, px_client *client, px_error *err);

void px_params_free(px_params *params);
