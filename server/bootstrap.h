/* Starts a worker or server process: its thread pool, its I/O thread, and its server or client or
 * both. Also how the processes of a job find their servers. */
#pragma once

#include "actors/base/options.h"
#include "comm/client/client.h"
#include "comm/group/group.h"
#include "server/service/server.h"

/* The options that both programs have. */
typedef struct {
  uint64_t threads; /* 0: this process's share of its cores */
  const char *key_file, *interface;
  const char *key;             /* see px_key_pair_parse; it stands in for the file */
  size_t max_memory_bytes;     /* of its server; 0 for no cap */
  bool encrypt, encrypt_given; /* when not given: only what leaves the host */
  uint64_t tls_port;           /* of its server; 0 picks a free one */
} px_process_options;

/* Whether traffic is to be encrypted that stays on this host, or that leaves it. */
static inline bool px_process_encrypts(const px_process_options *options, bool local) {
  return options->encrypt_given ? options->encrypt : !local;
}

#define PX_INTERFACE_HELP                                                                          \
  "In an MPI job, where other hosts reach this process: an interface's name, an address, or a "    \
  "subnet such as 10.1.0.0/16. Default: by the route to them."

typedef struct {
  px_pool *pool;
  px_io *io;
  px_server *server;
  px_client *client;
  px_log *log; /* for warnings while its client connects; the caller may set it */
} px_process;

/* ZeroMQ takes each frame that it receives from malloc. This has malloc keep freed memory, or every
 * large frame would fault in fresh pages. It holds for the whole process, so it is for main(). */
void px_process_keep_heap(void);

/* Starts the threads. A `n_threads` of 0 takes one for each core. */
PX_MUST_CHECK px_status px_process_start(px_process *process, uint64_t n_threads, px_error *err);

/* Stops the threads, and frees all but the pool. Actor sets, and memory that they lent, are freed
 * after this and before px_process_free. */
void px_process_stop(px_process *process);
void px_process_free(px_process *process);

typedef struct {
  px_group *world;
  const px_group *peers; /* the servers for a server, and the workers for a worker */
  bool is_server;
  px_process_options options;
  const char *servers; /* a comma list of stand-alone servers, or NULL */
  uint32_t timeout_ms, n_replicas;
  bool async;
} px_job_start;

/* A collective of the world. Starts this process, and a server in it if the job needs one here; a
 * worker then connects. The job's servers are the stand-alone ones if any are named, else the
 * world's server processes, else one in each worker. */
PX_MUST_CHECK px_status px_process_join_job(px_process *process, const px_job_start *start,
                                            px_error *err);

/* The whole life of a job's dedicated server, for main(): it serves until the workers are done.
 * `status` is how its start has gone so far. The first worker prints what went wrong anywhere, so
 * the caller prints a failure only if the world is broken. */
PX_MUST_CHECK px_status px_process_serve_job(px_process *process, const px_job_start *start,
                                             px_status status, px_error *err);

/* Starts a server that outlives jobs, making its key file if there is none. */
PX_MUST_CHECK px_status px_process_serve(px_process *process, const px_process_options *options,
                                         px_endpoint *endpoint, px_log *log, px_error *err);

/* Connects to stand-alone servers. `config` needs no servers or keys. */
PX_MUST_CHECK px_status px_process_connect(px_process *process, const px_process_options *options,
                                           const char *servers, px_client_config config,
                                           px_error *err);
