/* A server's jobs, and its sessions, one for each client. Only the mux recv actor touches them. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/system.h"
#include "comm/net/mux.h"
#include "server/service/catalog.h"
#include "server/service/meter.h"

/* A request, from its first chunk until the client acknowledges its answer. */
typedef struct px_pending {
  uint64_t seq; /* 0 while the slot is free */
  px_chunk *first, *last;
  px_chunk *unanswered; /* the first such chunk */
  uint32_t n_chunks;
  bool complete; /* its last chunk has come */
  bool is_step;
  uint64_t step;
  double weight;
} px_pending;

typedef struct {
  uint64_t id; /* 0 once it has left */
  px_route route;
  struct px_job *job; /* NULL for a client that only asks for the status */
  uint32_t rank, timeout_ms, silent_ms;
  uint64_t ack, next_step;
  px_pending requests[PX_CREDITS]; /* by seq, modulo */
  px_pending *steps[PX_CREDITS];   /* by step, modulo */
} px_session;

typedef struct px_job {
  struct px_job *next;
  uint64_t id, run;
  bool async;
  bool has_old_client; /* which would not notice a reply's `overflowed` */
  uint32_t n_workers, n_joined, n_left;
  uint32_t timeout_ms, incomplete_ms;
  px_session **sessions; /* by rank; they live as long as the job */
  px_job_tables tables;
  uint64_t next_step;
  uint32_t n_arrived[PX_CREDITS]; /* whole steps, by step, modulo */
  uint32_t n_tasks;               /* on the shards now */
  px_meter meter;
  bool over; /* it is freed once its tasks are back */
} px_job;

typedef struct px_server {
  px_io *io;
  px_log *log;
  px_set *set;
  px_mux mux;
  px_recycler *buffers;
  px_catalog catalog;
  px_node *shards[PX_MAX_SHARDS];
  uint64_t id, n_sessions_ever;
  /* Other threads read these two, and rely on nothing else by them. */
  _Atomic uint64_t n_requests;
  atomic_uint n_clients;
  int64_t started_ms;
  uint32_t since_descriptor_check_ms;
  bool lacks_descriptors;
  px_job *jobs;
  px_session **sessions; /* by the low bits of their id; may have gaps */
  size_t n_sessions, session_capacity;
  px_monitor status_monitor;
  struct px_status_reader *status_readers; /* other threads that wait for it, under that monitor */
} px_server;

/* Starts a session, and its job if it is the first. */
PX_MUST_CHECK px_status px_session_begin(px_server *server, const px_packet *hello,
                                         px_session **out, px_error *err);

/* NULL if there is none. */
px_session *px_session_find(const px_server *server, uint64_t id);

/* With a `failure`, the session's job ends too. The session may be freed. */
void px_session_end(px_server *server, px_session *session, const px_error *failure);

/* Frees the answered requests below `ack`. */
void px_session_acknowledge(px_session *session, uint64_t ack);

/* Ends the earlier attempts of the job's run, so their tables go before this one fills. */
void px_job_claim_run(px_server *server, px_job *job, uint64_t run);

/* Ends a job and tells its workers why. */
void px_job_fail(px_server *server, px_job *job, const px_error *why);

/* Fails the job if a step is waiting for a worker that has left. */
void px_job_check_barrier(px_server *server, px_job *job);

/* Ends the sessions and jobs whose time is up. Once a tick. */
void px_jobs_expire(px_server *server);

/* Frees the jobs that are over and idle. Nothing else does, so pointers hold through a handler. */
void px_jobs_sweep(px_server *server);

/* Frees all jobs and sessions but not their packets, which went with the px_io. */
void px_jobs_free(px_server *server);

PX_MUST_CHECK px_status px_server_status_gather(const px_server *server, px_server_status *out,
                                                px_error *err);
