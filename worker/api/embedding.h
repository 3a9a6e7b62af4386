/* The private members of a px_embedding, shared with the code that saves and loads it. */
#pragma once

#include "worker/api/connection.h"

struct px_embedding {
  px_connection *connection;
  px_client *client;  /* the connection's */
  px_table_spec spec; /* its id is 0, so that new rows do not depend on the handle */
  uint32_t handle;
  char name[PX_TABLE_NAME_BYTES];
  bool whole; /* the servers have said so; otherwise each use asks them */
  bool allows_incomplete;
  uint64_t loaded_checksum, loaded_generation; /* the manifest's and its own, at its last load */
};

/* Fails for a NULL table, and otherwise waits for its connection's calls in flight. */
PX_MUST_CHECK px_status px_embedding_settle(const px_embedding *table, px_error *err);

/* The same, and then asks every server about this table. */
PX_MUST_CHECK px_status px_embedding_ask(const px_embedding *table, px_wire_op *op, px_error *err);

/* Fails if a server has lost its rows of the table, or a load has not finished. Unless the table is
 * known to be whole, it first waits for the calls in flight. */
PX_MUST_CHECK px_status px_embedding_check_whole(px_embedding *table, px_error *err);
