/* How this process was started: alone, or as a rank of an MPI job. Only the two programs link it.
 */
#pragma once

#include "comm/group.h"

typedef struct {
  px_group world; /* every process of the job */
  px_group peers; /* those that run the same program */
} px_launch;

/* Starts MPI if a launcher started the process; otherwise both groups hold it alone. */
PX_MUST_CHECK px_status px_launch_join(bool is_server, px_launch *launch, px_error *err);

/* Ends MPI. After a lost peer it does not, and the launcher then ends the job. */
void px_launch_leave(px_launch *launch);
