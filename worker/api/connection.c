/* Joining and leaving. A connection is one rank of a job, and a group is a job with several. */
#include "worker/api/connection.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <unistd.h>

typedef struct {
  px_process_options process;
  double timeout;
  const char *group;
  uint64_t clients, rank;
  bool async;
} settings;

#define AT(member) offsetof(settings, member)

static const px_option table[] = {
    PX_PROCESS_OPTIONS(settings),
    {"timeout", PX_OPTION_REAL, AT(timeout), 1, .fallback = "30", .min = 0.5, .max = 86400},
    {"group", PX_OPTION_TEXT, AT(group), .commands = 1},
    {"clients", PX_OPTION_COUNT, AT(clients), 1, .fallback = "1", .min = 1, .max = PX_MAX_WORKERS},
    {"rank", PX_OPTION_COUNT, AT(rank), 1, .fallback = "0", .max = PX_MAX_WORKERS - 1},
    {"async", PX_OPTION_SWITCH, AT(async), 1, .fallback = "false"},
};

static px_status join(px_process *process, const char *servers, const settings *given,
                      px_error *err) {
  px_client_config config = {.rank = (uint32_t)given->rank,
                             .n_workers = (uint32_t)given->clients,
                             .timeout_ms = (uint32_t)(given->timeout * 1000),
                             .async = given->async,
                             .oldest_version = PX_LIBRARY_WIRE_VERSION};
  if (!servers) {
    px_group alone = px_group_single();
    return px_process_join_job(
        process,
        &(px_job_start){&alone, &alone, .options = given->process, .timeout_ms = config.timeout_ms},
        err);
  }
  if (given->group)
    config.job = px_hash_bytes(given->group, strlen(given->group), 0);
  else
    PX_TRY(px_random_id(&config.job, err));
  PX_TRY(px_io_new(&process->io, err)); /* a client alone runs no actors, and needs no pool */
  return px_process_connect(process, &given->process, servers, config, err);
}

static px_status start(const char *servers, px_options *options, const char *words,
                       px_connection **out, px_error *err) {
  settings *given = options->values;
  PX_TRY(px_options_read_words(options, words, err));
  given->process.encrypt_given = px_options_given(options, &given->process.encrypt);
  if (given->rank >= given->clients)
    return PX_FAIL(err, PX_INVALID, "rank must be below clients, which is %u",
                   (unsigned)given->clients);
  if (given->clients > 1 && !(servers && given->group))
    return PX_FAIL(err, PX_INVALID,
                   "several clients need servers that all can reach, and a group to name them");
  PX_ALLOC(*out, 1, err);
  (*out)->calls.owner = getpid();
  (*out)->in_group = given->clients > 1;
  (*out)->timeout_ms = (uint32_t)(given->timeout * 1000);
  PX_TRY(join(&(*out)->process, servers, given, err));
  (*out)->calls.client = (*out)->process.client;
  return PX_OK;
}

static void leave(px_connection *self, const px_error *failure) {
  px_client_leave(self->process.client, failure);
  px_process_free(&self->process);
  px_calls_free(&self->calls);
  for (size_t i = 0; i < PX_MAX_TABLES; i++) free(self->tables[i]);
  free(self);
}

px_code px_connect(const char *servers, const char *options, px_connection **out) {
  settings given = {0};
  px_options parsed = px_options_for(table, PX_COUNT(table), 1, &given);
  px_connection *self = NULL;
  px_error err;
  const px_status status = start(servers, &parsed, options, &self, &err);
  px_options_free(&parsed);
  if (status != PX_OK && self) leave(self, &err);
  *out = status == PX_OK ? self : NULL;
  return px_publish(status, &err);
}

px_code px_disconnect(px_connection **connection) {
  px_connection *self = *connection;
  *connection = NULL;
  if (!self || self->calls.owner != getpid()) return PX_DONE;
  px_error err, failure;
  const px_status status = px_calls_close(&self->calls, &err);
  leave(self, px_client_check(self->process.client, &failure) == PX_OK ? NULL : &failure);
  return px_publish(status, &err);
}

px_code px_connection_check(px_connection *connection) {
  px_error err;
  px_status status = connection ? px_check_owner(connection->calls.owner, &err)
                                : PX_FAIL(&err, PX_INVALID, "the connection is NULL");
  if (status == PX_OK) status = px_client_check(connection->process.client, &err);
  return px_publish(status, &err);
}

void px_connection_abort(px_connection *connection) {
  if (connection && connection->calls.owner == getpid())
    px_client_abort(connection->process.client,
                    &(px_error){PX_ABORTED, "its program aborted the connection"});
}
