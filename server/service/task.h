/* The work that the mux recv actor gives to all shards at once: one chunk of a request, or every
 * chunk of a step. Shards get tasks in one order, so each sees the same history. */
#pragma once

#include "comm/wire/packet.h"
#include "comm/wire/partition.h"
#include "server/optim/optimizer.h"
#include "server/store/table_shard.h"

enum { PX_MAX_SHARDS = 32 };

/* A table on this server. A shard actor touches only `spec`, `counter`, `n_evicted` and its own
 * array items. */
typedef struct px_sharded_table {
  px_table_spec spec;
  uint64_t n_steps;
  struct px_sharded_table *counter; /* with a min_count */
  char name[PX_TABLE_NAME_BYTES];
  struct px_sharded_table *next_named;
  uint32_t n_holders, n_shards;
  px_partition_range partitions;
  uint64_t mark;       /* tells clients whether it is complete; see px_client_mark */
  uint64_t generation; /* as in px_wire_op */
  bool dropped;
  px_table_shard shards[PX_MAX_SHARDS];
  /* Each shard's size after its last task, for the status. */
  atomic_size_t n_rows[PX_MAX_SHARDS], n_bytes[PX_MAX_SHARDS], charged_bytes[PX_MAX_SHARDS];
  _Atomic uint64_t n_evicted; /* by all shards, likewise */
} px_sharded_table;

uint64_t px_sharded_table_rows(const px_sharded_table *table);
uint64_t px_sharded_table_bytes(const px_sharded_table *table);

/* One operation with its frames found and checked. */
typedef struct {
  px_wire_op op; /* a scan's shard turns it into the reply's */
  px_sharded_table *table;
  size_t row_bytes;
  uint64_t n_steps; /* the table's, for a set or a count */
  const char *keys, *values;
  char *keys_out, *values_out;
  /* For a pull: an earlier one of the task that reads the same rows, and whose frame it shares. */
  const struct px_chunk *leader;
  uint32_t leader_frame;
} px_operation;

typedef struct px_chunk {
  struct px_chunk *next;
  struct px_pending *owner;
  uint32_t rank;
  px_route route; /* where the reply goes */
  bool wants_receipt, wants_reply;
  px_packet *request; /* until its task is done */
  px_packet *reply;   /* from then until it is acknowledged */
  px_budget *budget;
  size_t charged_bytes; /* for both */
  int64_t arrived_ns;
  uint32_t n_operations;
  px_operation operations[PX_MAX_OPS];
} px_chunk;

typedef struct {
  px_sharded_table *table;
  px_update_rule rule;
} px_update;

typedef struct px_task px_task;

typedef struct {
  px_message message;
  px_task *task;
  uint32_t busy_us; /* how long this shard worked on it */
} px_task_copy;

struct px_task {
  px_message done; /* posted to the mux recv actor by the last shard */
  struct px_job *job;
  px_partition_range partitions; /* the job's, on this server */
  uint32_t n_updates;
  px_update *updates;
  px_task_copy copies[PX_MAX_SHARDS];
  atomic_uint n_working; /* each decrement releases a shard's writes; the last acquires them all */
  atomic_bool failed;    /* whoever sets it writes `failure` */
  px_error failure;
  atomic_bool overflowed; /* an update left some weights as they were */
  size_t n_chunks;
  px_chunk *chunks[]; /* a step's are in rank order */
};

/* Checks a request's operations against its frames and the tables, and fills in the chunk. */
PX_MUST_CHECK px_status px_chunk_parse(px_chunk *chunk, px_packet *request,
                                       px_sharded_table *const *tables, px_error *err);

/* Counts the chunk's request and reply against a budget, until it is freed. Where that is
 * nearly spent, it makes a scan's page shorter. */
PX_MUST_CHECK px_status px_chunk_charge(px_chunk *chunk, px_budget *budget, px_error *err);

/* Has the chunk's pulls share the answers of equal ones in an earlier chunk of the same step. So
 * the dense weights are read once, however many workers want them. */
void px_chunk_follow(px_chunk *chunk, const px_chunk *leader);

/* Takes the memory that the shards write the chunk's answers into. */
PX_MUST_CHECK px_status px_chunk_reserve(px_chunk *chunk, px_recycler *buffers, px_error *err);

/* Replaces the chunk's request with its reply, once the shards are done. */
PX_MUST_CHECK px_status px_chunk_answer(px_chunk *chunk, px_recycler *packets, px_error *err);

/* Frees a chunk that came from a recycler, and all it holds. */
void px_chunk_free(px_chunk *chunk);
