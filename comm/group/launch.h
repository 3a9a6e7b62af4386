/* Makes the process groups of a program, alone or under MPI. */
#pragma once

#include "comm/group/mpi_module.h"

typedef struct {
  px_group world;              /* every process of the job */
  px_group peers;              /* the servers for a server, and the workers for a worker */
  const px_mpi_functions *mpi; /* once it has been started */
} px_launch;

static inline px_launch px_launch_alone(void) {
  return (px_launch){px_group_single(), .peers = px_group_single()};
}

#define PX_EVERY_RANK UINT64_MAX

/* Starts MPI if a launcher started this process with others; otherwise both groups hold it alone.
 * The process is a server if its rank is below `n_server_ranks`, which may be PX_EVERY_RANK. Any
 * other number has to leave a rank for a worker. */
PX_MUST_CHECK px_status px_launch_join(uint64_t n_server_ranks, px_launch *launch, bool *is_server,
                                       px_error *err);

/* Fails if a launcher started several processes that MPI could not join, each of which would
 * otherwise run the whole job alone. */
PX_MUST_CHECK px_status px_launch_check_joined(const px_launch *launch, px_error *err);

/* Ends MPI. After a lost peer it does not, and the launcher then ends the job. */
void px_launch_leave(px_launch *launch);
