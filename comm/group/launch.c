/* Tells from the environment whether a launcher started this process, and only then loads MPI. */
#include "comm/group/launch.h"

#include "actors/base/memory.h"
#include "actors/base/module.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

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

/* It does not when it is known to be alone: MPI_Init is slow, can fail without a launcher, and
 * aborts in the second program that one rank runs. */
static px_status start_mpi(px_launch *launch, px_error *err) {
  if (stays_alone() || !(n_launched() || getenv("PMIX_RANK") || getenv("PMI_RANK"))) return PX_OK;
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* ranks can outlive a killed mpirun */
  if (n_launched() == 1) return PX_OK;
  const void *module = NULL;
  if (px_module_load("mpi", &module, err) != PX_OK) {
    px_error_append(err, "\n  Install the MPI that paramux was built with, or build it with this "
                         "one. For separate jobs, set PARAMUX_ALONE=1.");
    return px_error_prefix(err, "a launcher started this process, but MPI cannot be loaded: ");
  }
  launch->mpi = module;
  launch->mpi->start();
  return launch->mpi->open_group(PX_EVERY_ROLE, &launch->world) == PX_OK ? PX_OK
                                                                         : PX_OUT_OF_MEMORY(err);
}

px_status px_launch_join(uint64_t n_server_ranks, px_launch *launch, bool *is_server,
                         px_error *err) {
  *launch = px_launch_alone();
  PX_TRY(start_mpi(launch, err));
  const uint32_t size = launch->world.size;
  const bool possible = n_server_ranks == PX_EVERY_RANK || n_server_ranks < size;
  *is_server = possible && launch->world.rank < n_server_ranks;
  if (launch->mpi) {
    signal(SIGALRM, give_up);
    alarm(2 * PX_MEETING_TIMEOUT_MS / 1000);
    const px_status status = launch->mpi->open_group(*is_server, &launch->peers);
    alarm(0);
    signal(SIGALRM, SIG_DFL);
    if (status != PX_OK) return PX_OUT_OF_MEMORY(err);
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
  char library[60] = "not installed";
  const void *module = NULL;
  if (px_module_load("mpi", &module, err) == PX_OK)
    ((const px_mpi_functions *)module)->name_library(library, sizeof library);
  return PX_FAIL(err, PX_INVALID,
                 "%s started %lu processes, but MPI cannot join them, so each would run the whole "
                 "job alone\n  Use paramux-launch, srun --mpi=pmix, or the mpirun of this build's "
                 "library (%s). For separate jobs, set PARAMUX_ALONE=1.",
                 n_launched() ? "another MPI's launcher" : "srun", count, library);
}

void px_launch_leave(px_launch *launch) {
  if (launch->peers.transport && !launch->world.broken && !launch->peers.broken)
    launch->mpi->finish();
  if (launch->mpi) launch->mpi->close_group(&launch->world);
  if (launch->mpi) launch->mpi->close_group(&launch->peers);
  /* The memory of an unfinished collective stays until the exit, as MPI may have threads. */
  launch->world.transport = launch->peers.transport = NULL;
}
