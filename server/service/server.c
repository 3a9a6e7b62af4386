/* Builds the server's actor set and routes each message by its type. */
#include "server/service/server.h"

#include "actors/base/memory.h"
#include "actors/schedule/compile.h"
#include "server/service/dispatch.h"
#include "server/service/shard.h"

static px_status new_reply(px_server *server, const px_packet *request, px_packet **reply,
                           px_error *err) {
  *reply = px_packet_new(px_io_packets(server->io), &request->route);
  if (!*reply) return PX_OUT_OF_MEMORY(err);
  (*reply)->header = (px_header){.type = PX_MSG_REPLY,
                                 .seq = request->header.seq,
                                 .last = true,
                                 .quiet = request->header.quiet};
  return PX_OK;
}

static px_status greet(px_server *server, const px_packet *hello, px_packet **reply,
                       px_error *err) {
  px_session *session = NULL;
  px_jobs_sweep(server); /* the newcomer may need the memory of a job that has just ended */
  PX_TRY(px_session_begin(server, hello, &session, err));
  if (hello->header.tls_failed)
    px_log_warn(server->log,
                "a client could not reach the TLS port, so its traffic is encrypted with CURVE, "
                "which is slower. Choose that port with --tls-port, and open it.");
  PX_TRY(new_reply(server, hello, reply, err));
  (*reply)->header.version = PX_MIN(hello->header.version, PX_WIRE_VERSION);
  (*reply)->header.server = server->id;
  (*reply)->header.client = session->id;
  (*reply)->header.credits = PX_CREDITS;
  return PX_OK;
}

static px_status add_status(const px_server *server, px_packet *reply, px_error *err) {
  px_server_status state;
  msgpack_sbuffer bytes = {0};
  px_status status = px_server_status_gather(server, &state, err);
  if (status == PX_OK)
    status = px_codec_write(px_server_status_fields, &state, msgpack_sbuffer_write, &bytes)
                 ? px_packet_add_copy(reply, bytes.data, bytes.size, err)
                 : PX_OUT_OF_MEMORY(err);
  msgpack_sbuffer_destroy(&bytes);
  px_server_status_free(&state);
  return status;
}

static void end_session(px_server *server, px_session *session, const px_header *bye) {
  px_error why;
  px_error_set(&why, PX_ABORTED, "worker %u stopped: %s", session->rank, bye->text);
  px_session_end(server, session, bye->code ? &why : NULL);
}

static px_status serve(px_server *server, px_packet **packet, px_packet **reply, px_error *err) {
  const px_header *header = &(*packet)->header;
  if (header->type == PX_MSG_HELLO) return greet(server, *packet, reply, err);
  if (header->type == PX_MSG_NONE || header->type > PX_MSG_BYE)
    return PX_FAIL(err, PX_PROTOCOL,
                   "malformed message: its type is missing, or not one that clients send");
  /* The instance id keeps what was queued for a server that died from reaching its successor. */
  px_session *session =
      header->server == server->id ? px_session_find(server, header->client) : NULL;
  if (!session)
    return PX_FAIL(err, PX_PEER,
                   "the server does not know this client: it was restarted, or the job has ended");
  session->route = (*packet)->route;
  session->silent_ms = 0;
  px_session_acknowledge(session, header->ack);
  if (header->type == PX_MSG_PING) return PX_OK;
  server->n_requests++;
  if (!session->job && header->type != PX_MSG_STATUS && header->type != PX_MSG_BYE)
    return PX_FAIL(err, PX_PROTOCOL, "a client outside any job can only ask for the status");
  if (header->type == PX_MSG_REQUEST || header->type == PX_MSG_STEP)
    return px_dispatch_chunk(server, session, packet, err);
  PX_TRY(new_reply(server, *packet, reply, err));
  if (header->type == PX_MSG_OPEN) {
    px_job_claim_run(server, session->job, header->run);
    return px_catalog_open(&server->catalog, &session->job->tables, header, &(*reply)->header, err);
  }
  if (header->type == PX_MSG_STATUS) return add_status(server, *reply, err);
  end_session(server, session, header);
  return PX_OK;
}

static void on_request(void *context, px_packet *packet) {
  px_server *server = context;
  px_packet *reply = NULL;
  px_error err;
  if (serve(server, &packet, &reply, &err) == PX_OK)
    px_mux_reply(server->mux, &reply);
  else
    px_mux_refuse(server->mux, &packet, &err);
  px_packet_free(&reply);
  px_packet_free(&packet);
}

/* A client that comes at the limit waits, and cannot be told why. So the log has to say it. */
static void watch_descriptors(px_server *server) {
  enum { CHECK_EVERY_MS = 500 };
  if (!server->log || (server->since_descriptor_check_ms += PX_TICK_MS) < CHECK_EVERY_MS) return;
  px_error why;
  const bool lacks = px_descriptors_check(1, &why) != PX_OK;
  if (lacks && !server->lacks_descriptors)
    px_log_line(server->log, "warning: new clients have to wait: %s", why.text);
  server->lacks_descriptors = lacks;
  server->since_descriptor_check_ms = 0;
}

/* On the stack of the thread that waits. */
typedef struct px_status_reader {
  struct px_status_reader *next;
  px_server_status *out;
  px_error *err;
  px_status status; /* PX_PENDING while it is listed */
} status_reader;

static void answer_status_readers(px_server *server) {
  px_lock(&server->status_monitor);
  for (status_reader *reader = server->status_readers; reader; reader = reader->next)
    reader->status = px_server_status_gather(server, reader->out, reader->err);
  server->status_readers = NULL;
  px_notify(&server->status_monitor);
  px_unlock(&server->status_monitor);
}

px_status px_server_read_status(px_server *server, px_server_status *out, px_error *err) {
  enum { PATIENCE_MS = 3000 };
  const int64_t deadline_ms = px_now_ms() + PATIENCE_MS;
  px_lock(&server->status_monitor);
  status_reader me = {server->status_readers, out, err, PX_PENDING};
  server->status_readers = &me;
  while (me.status == PX_PENDING && px_wait_until(&server->status_monitor, deadline_ms)) {
  }
  status_reader **link = &server->status_readers;
  while (*link && *link != &me) link = &(*link)->next;
  if (*link) *link = me.next;
  px_unlock(&server->status_monitor);
  return me.status == PX_PENDING ? PX_FAIL(err, PX_TIMEOUT, "the server did not give its status")
                                 : me.status;
}

static void on_tick(void *server) {
  answer_status_readers(server);
  watch_descriptors(server);
  px_jobs_expire(server);
  px_jobs_sweep(server);
}

static void on_notice(void *server, px_message *notice) {
  px_dispatch_finish(server, PX_CONTAINER(notice, px_task, done));
}

static px_status cap_memory(px_server *server, size_t limit_bytes, px_error *err) {
  /* For what is not counted: queues inside ZeroMQ, the shards' scratch, buffers kept for reuse. */
  enum { RESERVE_BYTES = 8 << 20, RESERVE_SHARE = 32 };
  if (!limit_bytes) return PX_OK;
  const size_t own_bytes = px_resident_bytes() + RESERVE_BYTES + limit_bytes / RESERVE_SHARE;
  if (own_bytes >= limit_bytes)
    return PX_FAIL(err, PX_INVALID, "--max-memory: the server itself needs %.0f MB",
                   (double)own_bytes / 1e6);
  server->catalog.budget.limit_bytes = limit_bytes;
  /* Room for one message of the largest size, unless that would leave little for the tables. */
  server->catalog.budget.headroom_bytes =
      PX_MIN(PX_MAX_PAYLOAD_BYTES + 4 * sizeof(px_chunk), (limit_bytes - own_bytes) / 2);
  px_recycler_limit_idle(server->buffers, limit_bytes / RESERVE_SHARE / 2);
  px_recycler_limit_idle(px_io_buffers(server->io), limit_bytes / RESERVE_SHARE / 4);
  return px_budget_take(&server->catalog.budget, PX_FOR_TABLES, own_bytes, err);
}

px_status px_server_new(px_pool *pool, px_io *io, px_log *log, size_t max_memory_bytes,
                        px_server **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_server *server = *out;
  *server = (px_server){.io = io,
                        .log = log,
                        .started_ms = px_now_ms(),
                        .catalog.n_shards = PX_MIN(px_pool_threads(pool), PX_MAX_SHARDS)};
  px_monitor_init(&server->status_monitor);
  PX_TRY(px_random_id(&server->id, err));
  PX_TRY(px_recycler_new(NULL, &server->buffers, err));
  PX_TRY(px_set_new(pool, NULL, &server->set, err));
  PX_TRY(px_mux_add(server->set, io, (px_service){on_request, on_tick, on_notice, server},
                    &server->mux, err));
  for (uint32_t i = 0; i < server->catalog.n_shards; i++)
    PX_TRY(px_shard_add(server->set, i, server->catalog.n_shards, server->mux.recv,
                        &server->shards[i], err));
  PX_TRY(px_set_compile(server->set, NULL, err));
  return cap_memory(server, max_memory_bytes, err);
}

void px_server_free(px_server **server) {
  if (!*server) return;
  px_jobs_free(*server);
  px_set_free(&(*server)->set);
  px_recycler_free(&(*server)->buffers);
  px_monitor_destroy(&(*server)->status_monitor);
  free(*server);
  *server = NULL;
}

px_status px_server_listen(px_server *server, px_endpoint *endpoint,
                           const px_credentials *credentials, px_error *err) {
  return px_mux_listen(server->mux, endpoint, credentials, err);
}

uint32_t px_server_clients(const px_server *server) { return server->n_clients; }

uint64_t px_server_requests(const px_server *server) { return server->n_requests; }

const px_set *px_server_set(const px_server *server) { return server->set; }
