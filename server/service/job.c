/* Jobs and their sessions: joining, time-outs, leaving, and their status. */
#include "server/service/job.h"

#include "actors/base/memory.h"

#include <inttypes.h>

enum { SLOT_BITS = 20, MIN_TIMEOUT_MS = 100, MAX_TIMEOUT_MS = 86400000 };

static size_t slot_of(uint64_t id) { return id & ((1U << SLOT_BITS) - 1); }

px_session *px_session_find(const px_server *server, uint64_t id) {
  px_session *session = slot_of(id) < server->n_sessions ? server->sessions[slot_of(id)] : NULL;
  return session && session->id == id ? session : NULL;
}

static px_status find_job(px_server *server, const px_header *hello, px_job **out, px_error *err) {
  if (hello->workers > PX_MAX_WORKERS || hello->rank >= hello->workers ||
      hello->first_partition >= hello->end_partition || hello->end_partition > PX_PARTITIONS)
    return PX_FAIL(err, PX_PROTOCOL,
                   "a hello needs rank < workers <= %d and first_partition < end_partition <= %d",
                   PX_MAX_WORKERS, PX_PARTITIONS);
  px_job *job = server->jobs;
  while (job && (job->over || job->id != hello->job)) job = job->next;
  if (!job) {
    PX_ALLOC(job, 1, err);
    *job = (px_job){.next = server->jobs,
                    .id = hello->job,
                    .async = hello->async,
                    .tables.partitions = {hello->first_partition, hello->end_partition},
                    .timeout_ms = hello->timeout_ms,
                    .over = true};
    server->jobs = job;
    PX_ALLOC(job->sessions, hello->workers, err);
    job->n_workers = hello->workers;
    job->over = false;
    px_log_line(server->log, "job %016" PRIx64 " started with %u worker%s", job->id, job->n_workers,
                job->n_workers == 1 ? "" : "s");
  }
  if (job->n_workers != hello->workers || job->tables.partitions.first != hello->first_partition ||
      job->sessions[hello->rank])
    return PX_FAIL(err, PX_INVALID,
                   "worker %u has joined this job already, or with another list of servers\n"
                   "  Name each server once, and in the same order on every worker.",
                   hello->rank);
  if (job->async != hello->async)
    return PX_FAIL(err, PX_INVALID, "only some of this job's workers are asynchronous");
  *out = job;
  return PX_OK;
}

px_status px_session_begin(px_server *server, const px_packet *hello, px_session **out,
                           px_error *err) {
  const px_header *header = &hello->header;
  if (header->oldest_version > PX_WIRE_VERSION || header->version < PX_OLDEST_WIRE_VERSION)
    return PX_FAIL(err, PX_INVALID,
                   "this server speaks protocol version %d to %d, the client %u to %u\n  Upgrade "
                   "the older of the two.",
                   PX_OLDEST_WIRE_VERSION, PX_WIRE_VERSION, header->oldest_version,
                   header->version);
  if (header->timeout_ms < MIN_TIMEOUT_MS || header->timeout_ms > MAX_TIMEOUT_MS)
    return PX_FAIL(err, PX_PROTOCOL, "timeout_ms must be from %d to %d", MIN_TIMEOUT_MS,
                   MAX_TIMEOUT_MS);
  size_t slot = 0;
  while (slot < server->n_sessions && server->sessions[slot]) slot++;
  if (slot >> SLOT_BITS) return PX_FAIL(err, PX_FULL, "this server has too many clients");
  PX_RESERVE(server->sessions, server->session_capacity, slot + 1, err);
  px_job *job = NULL;
  if (header->workers) PX_TRY(find_job(server, header, &job, err));
  PX_ALLOC(*out, 1, err);
  **out = (px_session){.id = ++server->n_sessions_ever << SLOT_BITS | slot,
                       .route = hello->route,
                       .job = job,
                       .rank = header->rank,
                       .timeout_ms = header->timeout_ms,
                       .ack = 1};
  server->sessions[slot] = *out;
  server->n_clients++;
  server->n_sessions = PX_MAX(server->n_sessions, slot + 1);
  if (!job) return PX_OK;
  job->sessions[header->rank] = *out;
  job->n_joined++;
  job->has_old_client |= header->version < PX_MARKS_WIRE_VERSION;
  return PX_OK;
}

static void clear_request(px_pending *request) {
  for (px_chunk *chunk = request->first, *next; chunk; chunk = next) {
    next = chunk->next;
    px_chunk_free(chunk);
  }
  *request = (px_pending){0};
}

void px_session_acknowledge(px_session *session, uint64_t ack) {
  session->ack = PX_MAX(session->ack, ack);
  for (px_pending *request = session->requests; request < session->requests + PX_CREDITS; request++)
    if (request->seq && request->seq < session->ack && request->complete && !request->unanswered)
      clear_request(request);
}

static void forget(px_server *server, px_session *session) {
  server->sessions[slot_of(session->id)] = NULL;
  session->id = 0;
  server->n_clients--;
}

void px_job_fail(px_server *server, px_job *job, const px_error *why) {
  if (job->over) return;
  job->over = true;
  px_log_line(server->log, "job %016" PRIx64 " ended: %.*s", job->id, (int)strcspn(why->text, "\n"),
              why->text);
  for (uint32_t rank = 0; rank < job->n_workers; rank++) {
    px_session *session = job->sessions[rank];
    if (!session || !session->id) continue;
    forget(server, session);
    px_mux_send_error(server->mux, &session->route, 0, 0, why);
  }
}

void px_job_check_barrier(px_server *server, px_job *job) {
  if (!job->n_left || !job->n_arrived[job->next_step % PX_CREDITS]) return;
  for (uint32_t rank = 0; rank < job->n_workers; rank++) {
    if (!job->sessions[rank] || job->sessions[rank]->id) continue;
    px_error why;
    px_error_set(&why, PX_PEER, "worker %u left while step %" PRIu64 " was waiting for it", rank,
                 job->next_step + 1);
    px_job_fail(server, job, &why);
  }
}

void px_session_end(px_server *server, px_session *session, const px_error *failure) {
  px_job *job = session->job;
  if (job && failure) {
    px_job_fail(server, job, failure);
    return;
  }
  forget(server, session);
  if (!job) {
    free(session);
  } else if (++job->n_left == job->n_workers) {
    job->over = true;
    px_log_line(server->log, "job %016" PRIx64 " finished after %" PRIu64 " steps", job->id,
                job->next_step);
  } else {
    px_job_check_barrier(server, job);
  }
}

void px_jobs_expire(px_server *server) {
  px_error why;
  for (size_t i = 0; i < server->n_sessions; i++) {
    px_session *session = server->sessions[i];
    if (!session || (session->silent_ms += PX_TICK_MS) <= session->timeout_ms) continue;
    px_error_set(&why, PX_PEER,
                 "worker %u has been silent for %g s\n  It is dead, frozen or cut off; --timeout "
                 "sets how long to wait.",
                 session->rank, session->timeout_ms / 1000.0);
    px_session_end(server, session, &why);
  }
  for (px_job *job = server->jobs; job; job = job->next) {
    px_meter_tick(&job->meter);
    if (job->n_joined == job->n_workers || (job->incomplete_ms += PX_TICK_MS) <= job->timeout_ms)
      continue;
    uint32_t rank = 0;
    while (job->sessions[rank]) rank++;
    px_error_set(&why, PX_PEER,
                 "worker %u of %u has not connected within %g s\n  Check that it started and can "
                 "reach this server.",
                 rank, job->n_workers, job->timeout_ms / 1000.0);
    px_job_fail(server, job, &why);
  }
}

/* Replicas are jobs of one run too, but on one server they never share a partition. */
void px_job_claim_run(px_server *server, px_job *job, uint64_t run) {
  if (!run || job->run) return;
  px_error why;
  px_error_set(&why, PX_PEER, "a later attempt of the same run has taken over");
  job->run = run;
  for (px_job *other = server->jobs; other; other = other->next)
    if (other != job && other->run == run &&
        other->tables.partitions.first < job->tables.partitions.end &&
        job->tables.partitions.first < other->tables.partitions.end)
      px_job_fail(server, other, &why);
}

static void free_job(px_job *job) {
  for (uint32_t rank = 0; rank < job->n_workers; rank++) free(job->sessions[rank]);
  px_job_tables_release(&job->tables);
  free(job->sessions);
  free(job);
}

void px_jobs_sweep(px_server *server) {
  for (px_job **link = &server->jobs; *link;) {
    px_job *job = *link;
    if (!job->over || job->n_tasks) {
      link = &job->next;
      continue;
    }
    *link = job->next;
    for (uint32_t rank = 0; rank < job->n_workers; rank++)
      for (size_t i = 0; job->sessions[rank] && i < PX_CREDITS; i++)
        clear_request(&job->sessions[rank]->requests[i]);
    free_job(job);
  }
}

void px_jobs_free(px_server *server) {
  for (size_t i = 0; i < server->n_sessions; i++)
    if (server->sessions[i] && !server->sessions[i]->job) free(server->sessions[i]);
  for (px_job *job = server->jobs, *next; job; job = next) {
    next = job->next;
    free_job(job);
  }
  free(server->sessions);
  px_catalog_free(&server->catalog);
}

/* A worker is late if it has not joined, or has not sent all of a step that another has begun. */
static void list_late_workers(const px_job *job, px_job_status *out) {
  int64_t since_ns = INT64_MAX;
  for (uint32_t rank = 0; rank < job->n_workers && !job->async; rank++) {
    const px_session *session = job->sessions[rank];
    if (session && session->next_step > job->next_step)
      since_ns = PX_MIN(since_ns, session->steps[job->next_step % PX_CREDITS]->first->arrived_ns);
  }
  const bool step_open = since_ns != INT64_MAX;
  for (uint32_t rank = 0; rank < job->n_workers; rank++) {
    const px_session *session = job->sessions[rank];
    if (session && (!step_open || (session->next_step > job->next_step &&
                                   session->steps[job->next_step % PX_CREDITS]->complete)))
      continue;
    if (out->n_late++ < PX_COUNT(out->awaited)) out->awaited[out->n_awaited++].rank = rank;
  }
  if (out->n_late)
    out->waited_ms = step_open ? (uint64_t)(px_now_ns() - since_ns) / 1000000 : job->incomplete_ms;
}

px_status px_server_status_gather(const px_server *server, px_server_status *out, px_error *err) {
  size_t n_jobs = 0;
  for (const px_job *job = server->jobs; job; job = job->next) n_jobs++;
  *out = (px_server_status){(uint64_t)(px_now_ms() - server->started_ms),
                            server->n_requests,
                            px_mux_refusals(server->mux),
                            atomic_load(&server->catalog.budget.used_bytes),
                            server->catalog.budget.limit_bytes,
                            .shards = server->catalog.n_shards};
  PX_ALLOC(out->jobs, n_jobs, err);
  for (const px_job *job = server->jobs; job; job = job->next) {
    if (job->over) continue;
    px_job_status *entry = &out->jobs[out->n_jobs++];
    *entry = (px_job_status){.job = job->id,
                             .steps = job->next_step,
                             .workers = job->n_workers,
                             .connected = job->n_joined - job->n_left};
    px_meter_read(&job->meter, entry);
    list_late_workers(job, entry);
    for (size_t t = 0; t < PX_MAX_TABLES; t++) {
      const px_sharded_table *table = job->tables.by_handle[t];
      if (!table || table->dropped) continue;
      entry->tables++;
      if (!table->spec.counts) entry->rows += px_sharded_table_rows(table);
      if (!table->spec.counts) entry->evicted += table->n_evicted;
      entry->bytes += px_sharded_table_bytes(table);
    }
  }
  return px_catalog_list(&server->catalog, out, err);
}
