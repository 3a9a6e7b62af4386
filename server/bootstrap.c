/* Start-up for each way of starting. Under MPI the processes exchange a `peer_info` twice: first
 * their roles, hosts and keys, and then the endpoints that the servers among them listen on. */
#include "server/bootstrap.h"

#include "actors/base/cgroup.h"
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/net/interfaces.h"

#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

typedef struct {
  bool is_server;
  uint64_t job;
  char host[256];
  px_addresses addresses;
  cpu_set_t cores;
  px_key key;
  px_server_address near, far; /* for workers on the same host, and on others */
} peer_info;

void px_process_keep_heap(void) {
#ifdef M_TRIM_THRESHOLD
  mallopt(M_ARENA_MAX, 1); /* the others give back 64 MB at a time, whatever the threshold */
  mallopt(M_MMAP_THRESHOLD, 2 * PX_MAX_PAYLOAD_BYTES);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

px_status px_process_start(px_process *process, uint64_t n_threads, px_error *err) {
  PX_TRY(px_pool_new(n_threads ? (uint32_t)n_threads : px_core_count(), 0, &process->pool, err));
  return px_io_new(&process->io, err);
}

void px_process_stop(px_process *process) {
  px_pool_stop(process->pool);
  px_io_free(&process->io);
  px_client_free(&process->client);
  px_server_free(&process->server);
}

void px_process_free(px_process *process) {
  px_process_stop(process);
  px_pool_free(&process->pool);
}

static px_status find_keys(const px_process_options *options, bool create, px_key_pair *pair,
                           px_path *file, px_error *err) {
  *file = (px_path){""};
  return options->key ? px_key_pair_parse(options->key, pair, err)
                      : px_key_pair_load(options->key_file, create, pair, file, err);
}

px_status px_process_serve(px_process *process, const px_process_options *options,
                           px_endpoint *endpoint, px_log *log, px_error *err) {
  px_credentials credentials = {.encrypt = px_process_encrypts(options, endpoint->local),
                                .tls_port = (uint16_t)options->tls_port};
  px_path key_file;
  PX_TRY(find_keys(options, true, &credentials.own, &key_file, err));
  PX_TRY(px_process_start(process, options->threads, err));
  PX_TRY(px_server_new(process->pool, process->io, log, options->max_memory_bytes, &process->server,
                       err));
  PX_TRY(px_io_allow(process->io, &credentials.own.public_key, err));
  PX_TRY(px_server_listen(process->server, endpoint, &credentials, err));
  px_log_line(log, "clients need the key in %s; traffic is %s", key_file.text,
              credentials.encrypt ? "encrypted" : "not encrypted");
  if (px_io_tls_port(process->io))
    px_log_line(log, "clients move to TLS on port %u", px_io_tls_port(process->io));
  else if (options->tls_port)
    px_log_warn(log, "--tls-port is not used, as this is no encrypted TCP address\n  On loopback, "
                     "add --encrypt.");
  return PX_OK;
}

static px_status list_servers(const px_process_options *options, const char *list,
                              px_server_address *addresses, px_client_config *config,
                              px_error *err) {
  for (px_span item; px_list_next(&list, &item); config->n_servers++) {
    px_server_address *address = &addresses[config->n_servers];
    PX_TRY(px_endpoint_parse(item, false, &address->endpoint, err));
    address->encrypt = px_process_encrypts(options, address->endpoint.local);
  }
  px_path key_file;
  PX_TRY(find_keys(options, false, &config->keys, &key_file, err));
  for (uint32_t i = 0; i < config->n_servers; i++) addresses[i].key = config->keys.public_key;
  config->servers = addresses;
  return PX_OK;
}

px_status px_process_connect(px_process *process, const px_process_options *options,
                             const char *servers, px_client_config config, px_error *err) {
  size_t most = 1;
  for (const char *c = servers; *c; c++) most += *c == ',';
  px_server_address *addresses = NULL;
  PX_ALLOC(addresses, most, err);
  config.log = process->log;
  px_status status = list_servers(options, servers, addresses, &config, err);
  if (status == PX_OK) status = px_client_connect(process->io, &config, &process->client, err);
  free(addresses);
  return status;
}

/* The state of one process while its job starts. */
typedef struct {
  px_process *process;
  const px_job_start *start;
  px_key_pair keys;
  peer_info mine, *all;
  bool dedicated; /* the world has server processes */
  px_server_address *addresses;
} joining;

static const px_endpoint own_server = {"inproc://server", true};

static bool is_near(const joining *self, const peer_info *other) {
  return strcmp(other->host, self->mine.host) == 0;
}

static bool serves(const joining *self, const peer_info *other) {
  return !self->start->servers && other->is_server == self->dedicated;
}

/* Processes of the same role that may run on the same cores split them. Workers and dedicated
 * servers mostly take turns, so each side gets them all. */
static uint64_t share_of_cores(const joining *self) {
  uint32_t n_sharing = 0;
  for (const peer_info *other = self->all; other < self->all + self->start->world->size; other++) {
    cpu_set_t common;
    CPU_AND(&common, &other->cores, &self->mine.cores);
    n_sharing +=
        is_near(self, other) && other->is_server == self->mine.is_server && CPU_COUNT(&common) > 0;
  }
  const uint32_t share = px_core_count() / PX_MAX(n_sharing, 1);
  return PX_MAX(share, 1);
}

static px_status listen_on(joining *self, const char *where, px_server_address *address,
                           px_error *err) {
  PX_TRY(px_endpoint_parse(px_span_of(where), true, &address->endpoint, err));
  address->key = self->keys.public_key;
  address->encrypt = px_process_encrypts(&self->start->options, address->endpoint.local);
  const px_credentials credentials = {address->encrypt, self->keys,
                                      .tls_port = (uint16_t)self->start->options.tls_port};
  return px_server_listen(self->process->server, &address->endpoint, &credentials, err);
}

static px_status listen_far(joining *self, px_error *err) {
  peer_info *mine = &self->mine;
  px_interface_vote vote = {&mine->addresses, {0}};
  for (const peer_info *other = self->all; other < self->all + self->start->world->size; other++)
    if (!other->is_server && !is_near(self, other)) px_interface_vote_for(&vote, &other->addresses);
  char where[PX_ENDPOINT_BYTES];
  PX_TRY(px_interface_choose(&vote, mine->host, where, err));
  return listen_on(self, where, &mine->far, err);
}

static px_status start_here(joining *self, px_error *err) {
  px_process *process = self->process;
  const px_group *world = self->start->world;
  peer_info *mine = &self->mine;
  if (self->dedicated && self->start->servers)
    return PX_FAIL(
        err, PX_INVALID,
        "this MPI job has servers of its own, and --servers names others\n  Use one or the other.");
  PX_TRY(px_process_start(
      process, self->start->options.threads ? self->start->options.threads : share_of_cores(self),
      err));
  if (!serves(self, mine)) return PX_OK;
  PX_TRY(px_server_new(process->pool, process->io, NULL, self->start->options.max_memory_bytes,
                       &process->server, err));
  px_endpoint inproc = own_server;
  if (!mine->is_server) PX_TRY(px_server_listen(process->server, &inproc, NULL, err));
  bool any_near = false, any_far = false;
  for (uint32_t rank = 0; rank < world->size; rank++) {
    if (self->all[rank].is_server || rank == world->rank) continue;
    PX_TRY(px_io_allow(process->io, &self->all[rank].key, err));
    *(is_near(self, &self->all[rank]) ? &any_near : &any_far) = true;
  }
  char name[64]; /* abstract: it has no file to clean up, and reaches as far as loopback does */
  snprintf(name, sizeof name, "ipc://@paramux-%016" PRIx64, mine->job);
  if (any_near) PX_TRY(listen_on(self, name, &mine->near, err));
  return any_far ? listen_far(self, err) : PX_OK;
}

static px_server_address address_of(const joining *self, const peer_info *server) {
  if (server == &self->all[self->start->world->rank])
    return (px_server_address){.endpoint = own_server, .embedded = true};
  return is_near(self, server) ? server->near : server->far;
}

static px_status connect_worker(joining *self, px_error *err) {
  const px_job_start *start = self->start;
  px_client_config config = {.keys = self->keys,
                             .job = self->all[0].job,
                             .rank = start->peers->rank,
                             .n_workers = start->peers->size,
                             .timeout_ms = start->timeout_ms,
                             .n_replicas = start->n_replicas,
                             .async = start->async,
                             .log = self->process->log};
  if (start->servers)
    return px_process_connect(self->process, &start->options, start->servers, config, err);
  PX_ALLOC(self->addresses, start->world->size, err);
  for (const peer_info *other = self->all; other < self->all + start->world->size; other++)
    if (serves(self, other)) self->addresses[config.n_servers++] = address_of(self, other);
  config.servers = self->addresses;
  return px_client_connect(self->process->io, &config, &self->process->client, err);
}

static px_status describe_self(joining *self, px_error *err) {
  peer_info *mine = &self->mine;
  mine->is_server = self->start->is_server;
  gethostname(mine->host, sizeof mine->host - 1);
  sched_getaffinity(0, sizeof mine->cores, &mine->cores);
  PX_TRY(px_addresses_list(&mine->addresses, self->start->options.interface, mine->host, err));
  PX_TRY(px_random_id(&mine->job, err));
  PX_TRY(px_key_pair_make(&self->keys, err));
  mine->key = self->keys.public_key;
  PX_ALLOC(self->all, self->start->world->size, err);
  return PX_OK;
}

static px_status join(joining *self, px_error *err) {
  px_group *world = self->start->world;
  const px_status filled = describe_self(self, err);
  PX_TRY(px_group_agree(world, filled, err));
  PX_TRY(filled);
  PX_TRY(px_group_gather(world, &self->mine, sizeof(peer_info), self->all, err));
  for (uint32_t rank = 0; rank < world->size; rank++) self->dedicated |= self->all[rank].is_server;
  PX_TRY(px_group_agree(world, start_here(self, err), err));
  PX_TRY(px_group_gather(world, &self->mine, sizeof(peer_info), self->all, err));
  return self->start->is_server ? PX_OK : connect_worker(self, err);
}

px_status px_process_join_job(px_process *process, const px_job_start *start, px_error *err) {
  joining self = {.process = process, .start = start};
  const px_status status = join(&self, err);
  free(self.all);
  free(self.addresses);
  return status;
}

px_status px_process_serve_job(px_process *process, const px_job_start *start, px_status status,
                               px_error *err) {
  signal(SIGTERM, SIG_IGN);  /* the workers get it too, and need their servers to save */
  start->world->wait_ms = 0; /* the workers watch the time, and the launcher ends us with them */
  if (status == PX_OK) status = px_process_join_job(process, start, err);
  if (status != PX_OK) px_error_prefix(err, "a paramux-server of this job: ");
  return px_group_agree(start->world, status, err);
}
