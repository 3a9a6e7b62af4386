/* Opens, shares and frees a server's tables. A job holds each table that it opens until the job is
 * freed. A table with a name is also held by the catalog, until it is dropped, and any job may open
 * it. All of this belongs to the mux recv actor. */
#pragma once

#include "server/service/task.h"

typedef struct {
  px_budget budget;
  uint32_t n_shards; /* of every table */
  uint64_t n_generations;
  px_sharded_table *named; /* a list */
} px_catalog;

/* The tables that one job has open. */
typedef struct {
  px_partition_range partitions; /* the job's, on this server */
  px_sharded_table *by_handle[PX_MAX_TABLES];
  px_sharded_table **held; /* those, and dropped ones whose handle has been used again */
  size_t n_held, held_capacity;
} px_job_tables;

/* Puts a table, new or found by its name, under the handle that `open` gives. `reply` gets the
 * table's spec, and whether it is new. */
PX_MUST_CHECK px_status px_catalog_open(px_catalog *catalog, px_job_tables *job,
                                        const px_header *open, px_header *reply, px_error *err);

/* Does the bookkeeping of a chunk's clears, drops and marks, just before the shards get it. */
void px_catalog_note_chunk(px_catalog *catalog, const px_chunk *chunk);

/* Only once the job has no task on the shards. */
void px_job_tables_release(px_job_tables *job);

/* After every job's release. */
void px_catalog_free(px_catalog *catalog);

/* Lists the tables with names. */
PX_MUST_CHECK px_status px_catalog_list(const px_catalog *catalog, px_server_status *out,
                                        px_error *err);
