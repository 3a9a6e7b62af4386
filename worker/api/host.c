/* A stand-alone server inside the caller's process. */
#include "actors/base/memory.h"
#include "server/bootstrap.h"
#include "worker/api/boundary.h"

#include <unistd.h>

struct px_host {
  pid_t owner;
  px_process process;
  px_endpoint endpoint;
};

typedef struct {
  const char *listen;
  px_process_options process;
} settings;

static const px_option table[] = {
    {"listen", PX_OPTION_TEXT, offsetof(settings, listen), 1, .fallback = "tcp://127.0.0.1:0"},
    PX_PROCESS_OPTIONS(settings),
};

static px_status start(px_options *options, const char *words, px_host **out, px_error *err) {
  settings *given = options->values;
  PX_TRY(px_options_read_words(options, words, err));
  given->process.encrypt_given = px_options_given(options, &given->process.encrypt);
  PX_ALLOC(*out, 1, err);
  (*out)->owner = getpid();
  PX_TRY(px_endpoint_parse(px_span_of(given->listen), true, &(*out)->endpoint, err));
  return px_process_serve(&(*out)->process, &given->process, &(*out)->endpoint, NULL, err);
}

px_code px_host_start(const char *options, px_host **out) {
  settings given = {0};
  px_options parsed = px_options_for(table, PX_COUNT(table), 1, &given);
  px_error err;
  *out = NULL;
  const px_status status = start(&parsed, options, out, &err);
  px_options_free(&parsed);
  if (status != PX_OK) px_host_stop(out);
  return px_publish(status, &err);
}

const char *px_host_endpoint(const px_host *host) { return host->endpoint.text; }

void px_host_activity(const px_host *host, uint32_t *n_clients, uint64_t *n_requests) {
  *n_clients = px_server_clients(host->process.server);
  *n_requests = px_server_requests(host->process.server);
}

void px_host_stop(px_host **host) {
  px_host *self = *host;
  *host = NULL;
  if (!self || self->owner != getpid()) return;
  px_process_free(&self->process);
  free(self);
}
