/* The MPI transport of process groups. MPI's default handler aborts the job on any error, so calls
 * here have no failure path. */
#include "comm/launch.h"

#include "actors/base/memory.h"

#include <mpi.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { DEFAULT_TIMEOUT_MS = 30000 };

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

static px_status open_group(MPI_Comm communicator, px_group *group, px_error *err) {
  static const px_transport transport = {gather, broadcast, finished};
  mpi_state *mpi = NULL;
  PX_ALLOC(mpi, 1, err);
  mpi->communicator = communicator;
  int rank = 0, size = 0;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &size);
  *group = (px_group){(uint32_t)rank,
                      (uint32_t)size,
                      &transport,
                      mpi,
                      .timeout_ms = DEFAULT_TIMEOUT_MS,
                      .wait_ms = DEFAULT_TIMEOUT_MS};
  return PX_OK;
}

/* The first collective has no form that does not block, and MPI waits in it for ever when the ranks
 * cannot reach each other. */
static void give_up(int number) {
  static const char text[] =
      "paramux: MPI has not reached the job's other processes in a minute\n  Name its network, "
      "with paramux-launch --interface or mpirun --mca btl_tcp_if_include.\n";
  (void)number;
  const ssize_t ignored = write(STDERR_FILENO, text, sizeof text - 1);
  (void)ignored;
  _exit(1);
}

px_status px_launch_join(bool is_server, px_launch *launch, px_error *err) {
  launch->world = launch->peers = px_group_single();
  /* Without a launcher MPI_Init is slow, and can fail. */
  if (!getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMIX_RANK") && !getenv("PMI_RANK")) return PX_OK;
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* ranks can outlive a killed mpirun */
  /* Probing for fast fabrics takes 200 ms, and only a few bytes ever go through MPI. */
  setenv("OMPI_MCA_pml", "ob1", 0);
  int provided = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm peers;
  signal(SIGALRM, give_up);
  alarm(2 * DEFAULT_TIMEOUT_MS / 1000);
  MPI_Comm_split(MPI_COMM_WORLD, is_server, 0, &peers);
  alarm(0);
  signal(SIGALRM, SIG_DFL);
  PX_TRY(open_group(MPI_COMM_WORLD, &launch->world, err));
  return open_group(peers, &launch->peers, err);
}

void px_launch_leave(px_launch *launch) {
  if (launch->peers.transport && !launch->world.broken && !launch->peers.broken) MPI_Finalize();
  free(launch->world.state);
  free(launch->peers.state);
  launch->world = launch->peers = px_group_single();
}
