/* The MPI transport of process groups. MPI's default handler aborts the job on any error, so calls
 * here have no failure path. */
#include "comm/group/mpi_module.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  MPI_Comm communicator;
  MPI_Request request;
} mpi_state;

static void gather(px_group *group, const void *mine, size_t size, void *all) {
  mpi_state *mpi = group->state;
  MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, mpi->communicator,
                 &mpi->request);
}

static void broadcast(px_group *group, void *bytes, size_t size, uint32_t root) {
  mpi_state *mpi = group->state;
  MPI_Ibcast(bytes, (int)size, MPI_BYTE, (int)root, mpi->communicator, &mpi->request);
}

static bool finished(px_group *group) {
  int done = 0;
  MPI_Test(&((mpi_state *)group->state)->request, &done, MPI_STATUS_IGNORE);
  return done;
}

static void start(void) {
  /* Probing for fast fabrics takes 200 ms, and only a few bytes ever go through MPI. */
  setenv("OMPI_MCA_pml", "ob1", 0);
  int provided = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
}

static px_status open_group(int role, px_group *group) {
  static const px_transport transport = {gather, broadcast, finished};
  mpi_state *mpi = calloc(1, sizeof *mpi);
  if (!mpi) return PX_NO_MEMORY;
  mpi->communicator = MPI_COMM_WORLD;
  if (role != PX_EVERY_ROLE) MPI_Comm_split(MPI_COMM_WORLD, role, 0, &mpi->communicator);
  int rank = 0, size = 0;
  MPI_Comm_rank(mpi->communicator, &rank);
  MPI_Comm_size(mpi->communicator, &size);
  *group = (px_group){(uint32_t)rank,
                      (uint32_t)size,
                      &transport,
                      mpi,
                      .timeout_ms = PX_MEETING_TIMEOUT_MS,
                      .wait_ms = PX_MEETING_TIMEOUT_MS};
  return PX_OK;
}

static void finish(void) { MPI_Finalize(); }

static void name_library(char *name, size_t size) {
  char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  MPI_Get_library_version(library, &(int){0});
  snprintf(name, size, "%.*s", (int)strcspn(library, ",\n"), library);
}

__attribute__((visibility("default")))
const px_mpi_functions px_mpi_module = {PX_VERSION, start, open_group, finish, name_library};
