/* The MPI transport of process groups. MPI's default handler aborts the job on any error, so calls
 * here have no failure path. */
#include "comm/group/launch.h"

#include "actors/base/memory.h"

#include <inttypes.h>
#include <mpi.h>
#include <signal.h>
#include <string.h>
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

/* The number in an environment variable, or 0. */
static unsigned long count_in(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtoul(text, NULL, 10) : 0;
}

/* How many processes an mpirun or mpiexec says that it started, or 0. */
static unsigned long n_launched(void) {
  const unsigned long by_open_mpi = count_in("OMPI_COMM_WORLD_SIZE");
  return by_open_mpi ? by_open_mpi : count_in("PMI_SIZE");
}

static bool stays_alone(void) { return count_in("PARAMUX_ALONE") == 1; }

/* Returns whether the process has started MPI. It does not when it is known to be alone: MPI_Init
 * is slow, can fail without a launcher, and aborts in the second program that one rank runs. */
static bool start_mpi(void) {
  if (stays_alone() || !(n_launched() || getenv("PMIX_RANK") || getenv("PMI_RANK"))) return false;
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* ranks can outlive a killed mpirun */
  if (n_launched() == 1) return false;
  /* Probing for fast fabrics takes 200 ms, and only a few bytes ever go through MPI. */
  setenv("OMPI_MCA_pml", "ob1", 0);
  int provided = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  return true;
}

px_status px_launch_join(uint64_t n_server_ranks, px_launch *launch, bool *is_server,
                         px_error *err) {
  launch->world = launch->peers = px_group_single();
  const bool started = start_mpi();
  if (started) PX_TRY(open_group(MPI_COMM_WORLD, &launch->world, err));
  const uint32_t size = launch->world.size;
  const bool possible = n_server_ranks == PX_EVERY_RANK || n_server_ranks < size;
  *is_server = possible && launch->world.rank < n_server_ranks;
  if (started) {
    MPI_Comm peers;
    signal(SIGALRM, give_up);
    alarm(2 * DEFAULT_TIMEOUT_MS / 1000);
    MPI_Comm_split(MPI_COMM_WORLD, *is_server, 0, &peers);
    alarm(0);
    signal(SIGALRM, SIG_DFL);
    PX_TRY(open_group(peers, &launch->peers, err));
  }
  if (possible) return PX_OK;
  PX_TRY(px_launch_check_joined(launch, err));
  return PX_FAIL(err, PX_INVALID,
                 "--server-ranks %" PRIu64 " leaves no worker in a job of %u process%s\n  Give "
                 "mpirun -n the sum of the servers and the workers.",
                 n_server_ranks, size, size == 1 ? "" : "es");
}

px_status px_launch_check_joined(const px_launch *launch, px_error *err) {
  if (launch->world.size > 1 || stays_alone()) return PX_OK;
  /* srun --pty gives a shell to its first task alone, whatever the count says. */
  const unsigned long n_tasks = getenv("SLURM_PTY_PORT") ? 0 : count_in("SLURM_STEP_NUM_TASKS");
  const unsigned long count = n_launched() ? n_launched() : n_tasks;
  if (count < 2) return PX_OK;
  char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int size = 0;
  MPI_Get_library_version(library, &size); /* allowed without MPI_Init */
  return PX_FAIL(err, PX_INVALID,
                 "%s started %lu processes, but MPI cannot join them, so each would run the whole "
                 "job alone\n  Use paramux-launch, srun --mpi=pmix, or the mpirun of this build's "
                 "library (%.*s). For separate jobs, set PARAMUX_ALONE=1.",
                 n_launched() ? "another MPI's launcher" : "srun", count,
                 (int)PX_MIN(strcspn(library, ",\n"), 60), library);
}

void px_launch_leave(px_launch *launch) {
  if (launch->peers.transport && !launch->world.broken && !launch->peers.broken) MPI_Finalize();
  free(launch->world.state);
  free(launch->peers.state);
  /* The memory of an unfinished collective stays until the exit, as MPI may have threads. */
  launch->world.transport = launch->peers.transport = NULL;
}
