/* The MPI transport of process groups. MPI's default handler aborts the job on any error, so calls
 * here have no failure path. */
#include "comm/group/mpi_module.h"

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  MPI_Request request;
  uint32_t rank;
} transfer;

typedef struct {
  MPI_Comm communicator;
  MPI_Request request; /* of the collective */
  transfer *transfers; /* those before `n_finished` are done */
  size_t n_transfers, n_finished, capacity;
} mpi_state;

/* MPI takes one call at a time. A step's actors make theirs on any thread, and after a failure
 * they may still be at it when the main thread tells the others. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void gather(px_group *group, const void *mine, size_t size, void *all) {
  mpi_state *mpi = group->state;
  pthread_mutex_lock(&lock);
  MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, mpi->communicator,
                 &mpi->request);
  pthread_mutex_unlock(&lock);
}

static void broadcast(px_group *group, void *bytes, size_t size, uint32_t root) {
  mpi_state *mpi = group->state;
  pthread_mutex_lock(&lock);
  MPI_Ibcast(bytes, (int)size, MPI_BYTE, (int)root, mpi->communicator, &mpi->request);
  pthread_mutex_unlock(&lock);
}

static bool is_done(MPI_Request *request) {
  int done = 0;
  MPI_Test(request, &done, MPI_STATUS_IGNORE);
  return done;
}

static bool finished(px_group *group) {
  pthread_mutex_lock(&lock);
  const bool done = is_done(&((mpi_state *)group->state)->request);
  pthread_mutex_unlock(&lock);
  return done;
}

/* Under the lock. NULL when memory runs out. */
static MPI_Request *add_transfer(mpi_state *mpi, uint32_t rank) {
  if (mpi->n_transfers == mpi->capacity) {
    transfer *grown = reallocarray(mpi->transfers, 2 * mpi->capacity + 8, sizeof *grown);
    if (!grown) return NULL;
    mpi->transfers = grown;
    mpi->capacity = 2 * mpi->capacity + 8;
  }
  mpi->transfers[mpi->n_transfers].rank = rank;
  return &mpi->transfers[mpi->n_transfers++].request;
}

/* These are the messages of MPI_Ialltoallv. Made one by one, they need not start in the same order
 * on all ranks, and they tell who is late. */
static bool send_floats(px_group *group, const float *floats, size_t count, uint32_t to,
                        uint32_t tag) {
  mpi_state *mpi = group->state;
  pthread_mutex_lock(&lock);
  MPI_Request *request = add_transfer(mpi, to);
  if (request)
    MPI_Isend(floats, (int)count, MPI_FLOAT, (int)to, (int)tag, mpi->communicator, request);
  pthread_mutex_unlock(&lock);
  return request;
}

static bool receive_floats(px_group *group, float *floats, size_t count, uint32_t from,
                           uint32_t tag) {
  mpi_state *mpi = group->state;
  pthread_mutex_lock(&lock);
  MPI_Request *request = add_transfer(mpi, from);
  if (request)
    MPI_Irecv(floats, (int)count, MPI_FLOAT, (int)from, (int)tag, mpi->communicator, request);
  pthread_mutex_unlock(&lock);
  return request;
}

static uint32_t awaited(px_group *group) {
  mpi_state *mpi = group->state;
  pthread_mutex_lock(&lock);
  while (mpi->n_finished < mpi->n_transfers && is_done(&mpi->transfers[mpi->n_finished].request))
    mpi->n_finished++;
  if (mpi->n_finished == mpi->n_transfers) mpi->n_finished = mpi->n_transfers = 0;
  const uint32_t rank = mpi->n_transfers ? mpi->transfers[mpi->n_finished].rank : group->size;
  pthread_mutex_unlock(&lock);
  return rank;
}

static void start(void) {
  /* Probing for fast fabrics takes 200 ms. Whoever has one can set this variable. */
  setenv("OMPI_MCA_pml", "ob1", 0);
  int provided = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
}

static px_status open_group(int role, px_group *group) {
  static const px_transport transport = {gather,      broadcast,      finished,
                                         send_floats, receive_floats, awaited};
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

static void close_group(px_group *group) {
  if (group->state) free(((mpi_state *)group->state)->transfers);
  free(group->state);
}

static void finish(void) { MPI_Finalize(); }

static void name_library(char *name, size_t size) {
  char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  MPI_Get_library_version(library, &(int){0});
  snprintf(name, size, "%.*s", (int)strcspn(library, ",\n"), library);
}

__attribute__((visibility("default"))) const px_mpi_functions px_mpi_module = {
    PX_VERSION, start, open_group, close_group, finish, name_library};
