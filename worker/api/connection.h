/* The private members of a px_connection, which its tables also use. */
#pragma once

#include "server/bootstrap.h"
#include "worker/api/call.h"

struct px_connection {
  px_process process;
  px_calls calls;
  bool in_group;
  uint32_t timeout_ms;
  bool taken[PX_MAX_TABLES]; /* handles; not each has a table: see take_handle in embedding.c */
  px_embedding *tables[PX_MAX_TABLES];
  uint64_t n_unnamed;
};
