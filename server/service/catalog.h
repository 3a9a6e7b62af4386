/* The lives of a server's tables. A job holds each table that it opens until the job is freed. A
 * table with a name is also held by the server, until it is dropped, and any job may open it. All
 * of this belongs to the mux recv actor. */
#pragma once

#include "server/service/job.h"

/* Puts a table, new or found by its name, under the handle that `open` gives. `reply` gets the
 * table's spec, and whether it is new. */
PX_MUST_CHECK px_status px_catalog_open(px_server *server, px_job *job, const px_header *open,
                                        px_header *reply, px_error *err);

/* This actor's half of a chunk's clears, drops and marks, just before the shards get the chunk. */
void px_catalog_reset(px_server *server, const px_chunk *chunk);

/* Lets go of the tables of a job that has no task on the shards. */
void px_catalog_release(px_job *job);

/* After every job's release. */
void px_catalog_free(px_server *server);

/* Lists the tables with names. */
PX_MUST_CHECK px_status px_catalog_report(const px_server *server, px_server_report *report,
                                          px_error *err);
