/* What connection.c, embedding.c, call.c and storage.c share. */
#pragma once

#include "comm/client/operations.h"
#include "server/bootstrap.h"
#include "worker/api/boundary.h"

struct px_embedding {
  px_connection *connection;
  px_table_spec spec; /* its id is 0, so that new rows do not depend on the handle */
  uint32_t handle;
  char name[PX_TABLE_NAME_BYTES];
  bool whole; /* the servers have said so; otherwise each use asks them */
  bool allows_incomplete;
  uint64_t loaded_checksum; /* of the manifest that it last loaded */
};

struct px_connection {
  pid_t owner;
  px_process process;
  bool in_group;
  uint32_t timeout_ms;
  /* Handles that are taken, and not all by a table: see take_handle. */
  bool taken[PX_MAX_TABLES];
  px_embedding *tables[PX_MAX_TABLES];
  uint64_t n_unnamed;
  /* The calls in flight, by their number modulo the credits, as the client's requests are. */
  px_call *flying[PX_CREDITS];
  uint64_t n_calls;
  uint64_t n_untold_overflows; /* pushes whose failure no wait has returned */
  px_call *calls;              /* all that are not freed */
};

/* Waits for every call in flight. What takes requests of its own does this first, and so finds
 * room.
 */
PX_MUST_CHECK px_status px_calls_settle(px_connection *connection, px_error *err);

/* As px_call_free on each, so that no more rows are written. */
void px_calls_abandon(px_connection *connection);

/* After px_process_stop. */
void px_calls_free(px_connection *connection);

/* Fails for a NULL table, and otherwise settles its connection's calls. */
PX_MUST_CHECK px_status px_embedding_settle(const px_embedding *table, px_error *err);

/* The same, and then px_ask_all about this table. */
PX_MUST_CHECK px_status px_embedding_ask(const px_embedding *table, px_wire_op *op, px_error *err);

/* Fails if a server has lost its part of the table, or a load has not finished. Unless the table is
 * known to be whole, it first settles the calls. */
PX_MUST_CHECK px_status px_embedding_check_whole(px_embedding *table, px_error *err);
