/* Opens a link to every copy of every range, and closes them again. */
#include "comm/client/client.h"

#include "actors/base/memory.h"
#include "comm/client/link.h"
#include "comm/wire/partition.h"

enum { LEAVE_WAIT_MS = 1000 };

/* The I/O thread ends each wait at the time-out. */
static px_status open_links(px_client *client, px_error *err) {
  PX_EACH_LINK (link, client) PX_TRY(px_link_dial(link, err));
  for (;; px_wait(&client->monitor)) {
    PX_TRY(px_client_failure(client, err));
    bool settled = true;
    PX_EACH_LINK (link, client) {
      if (link->state == PX_LINK_REJECTED) PX_TRY(px_link_dial(link, err));
      if (link->state == PX_LINK_REACHED) px_link_greet(link);
      settled &= link->state == PX_LINK_CLOSED || link->state == PX_LINK_WHOLE;
    }
    if (settled) return PX_OK;
  }
}

px_status px_client_connect(px_io *io, const px_client_config *config, px_client **out,
                            px_error *err) {
  const uint32_t n_servers = config->n_servers, n_replicas = PX_MAX(config->n_replicas, 1);
  if (n_servers < 1 || n_servers > PX_PARTITIONS)
    return PX_FAIL(err, PX_INVALID, "a job needs from 1 to %d servers, not %u", PX_PARTITIONS,
                   n_servers);
  if (n_replicas > PX_MIN(n_servers, PX_MAX_REPLICAS))
    return PX_FAIL(err, PX_INVALID, "%u replicas need as many servers, and this job has %u",
                   n_replicas, n_servers);
  PX_ALLOC(*out, 1, err);
  px_client *client = *out;
  *client = (px_client){.io = io, .config = *config, .next_seq = 1, .credits = PX_CREDITS};
  client->config.servers = NULL;
  client->config.n_replicas = n_replicas;
  client->config.oldest_version = PX_MAX(config->oldest_version, PX_TRAINER_WIRE_VERSION);
  px_monitor_init(&client->monitor);
  PX_ALLOC(client->links, n_servers * n_replicas, err);
  for (uint32_t range = 0; range < n_servers; range++)
    for (uint32_t copy = 0; copy < n_replicas; copy++)
      client->links[client->n_links++] = (px_link){
          client, range, copy, config->servers[(range + copy) % n_servers], .counted_on = true};
  for (size_t i = 0; i < PX_CREDITS; i++) {
    client->requests[i].client = client;
    PX_ALLOC(client->requests[i].ranges, n_servers, err);
  }
  px_lock(&client->monitor);
  const px_status status = open_links(client, err);
  PX_EACH_LINK (link, client) px_link_report(link, config->log);
  px_unlock(&client->monitor);
  return status;
}

void px_client_leave(px_client *client, const px_error *failure) {
  if (!client) return;
  px_header bye = {.type = PX_MSG_BYE, .code = failure ? failure->status : PX_OK};
  if (failure) px_text_copy(bye.text, sizeof bye.text, px_span_of(failure->text));
  px_lock(&client->monitor);
  PX_EACH_LINK (link, client) {
    link->leaving = true;
    if (px_link_has_session(link))
      px_link_send_bare(link, &bye);
    else
      link->state = PX_LINK_CLOSED;
  }
  const int64_t deadline_ms = px_now_ms() + LEAVE_WAIT_MS;
  PX_EACH_LINK (link, client)
    while (link->state != PX_LINK_CLOSED && px_wait_until(&client->monitor, deadline_ms)) continue;
  px_unlock(&client->monitor);
}

void px_client_free(px_client **client) {
  if (!*client) return;
  for (size_t i = 0; i < PX_CREDITS; i++) free((*client)->requests[i].ranges);
  px_monitor_destroy(&(*client)->monitor);
  free((*client)->links);
  free(*client);
  *client = NULL;
}

uint32_t px_client_servers(const px_client *client) { return client->config.n_servers; }

uint32_t px_client_oldest_version(px_client *client) {
  uint32_t oldest = PX_WIRE_VERSION;
  px_lock(&client->monitor);
  PX_EACH_LINK (link, client)
    if (link->version) oldest = PX_MIN(oldest, link->version);
  px_unlock(&client->monitor);
  return oldest;
}

const char *px_client_endpoint(const px_client *client, uint32_t server) {
  return px_range_links(client, server)->address.endpoint.text;
}

uint32_t px_client_version(const px_client *client, uint32_t server) {
  return px_range_links(client, server)->version;
}

uint64_t px_client_mark(const px_client *client) {
  uint64_t mark = 0;
  PX_EACH_LINK (link, client) mark = px_random(mark, link->server_id);
  return PX_MAX(mark, PX_LOADING_MARK + 1);
}

void px_client_abort(px_client *client, const px_error *why) {
  px_lock(&client->monitor);
  px_client_fail(client, why);
  px_unlock(&client->monitor);
}

px_status px_client_check(px_client *client, px_error *err) {
  px_lock(&client->monitor);
  const px_status status = px_client_failure(client, err);
  px_unlock(&client->monitor);
  return status;
}
