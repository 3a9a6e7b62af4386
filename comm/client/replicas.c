/* Agreeing on the copies, and refilling. The workers split each range's partitions and carry the
 * rows from a whole copy to the empty one: servers never talk to each other. */
#include "comm/client/replicas.h"

#include "actors/base/memory.h"
#include "comm/client/link.h"
#include "comm/wire/partition.h"

typedef struct {
  px_client *client;
  px_group *group;
  px_log *log;
  uint8_t *states; /* of every link, rank after rank */
  uint8_t *mine;   /* this worker's; afterwards each link's state if all have it, else closed */
  bool *mentioned; /* by server */
  uint64_t *page;  /* keys, then rows */
  const px_table_spec *spec; /* of the table being copied */
} repair;

static px_status compare_links(repair *self, px_error *err) {
  px_client *client = self->client;
  px_lock(&client->monitor);
  PX_EACH_LINK (link, client) self->mine[link - client->links] = (uint8_t)link->state;
  px_unlock(&client->monitor);
  PX_TRY(px_group_gather(self->group, self->mine, client->n_links, self->states, err));
  for (size_t i = 0; i < (size_t)self->group->size * client->n_links; i++)
    if (self->states[i] != self->mine[i % client->n_links])
      self->mine[i % client->n_links] = PX_LINK_CLOSED;
  memset(self->mentioned, 0, client->config.n_servers * sizeof *self->mentioned);
  return PX_OK;
}

static px_link_state agreed(const repair *self, const px_link *link) {
  return self->mine[link - self->client->links];
}

static uint32_t server_of(const px_link *link) {
  return (link->range + link->copy) % link->client->config.n_servers;
}

/* A server comes back with all its lost links or with none, so that "back" means whole. */
static void insist_on_all(repair *self, px_link_state state) {
  PX_EACH_LINK (link, self->client) {
    if (!link->standing_by || agreed(self, link) == state) continue;
    const uint32_t n_servers = self->client->config.n_servers;
    for (uint32_t copy = 0; copy < self->client->config.n_replicas; copy++) {
      const px_link *other =
          px_range_links(self->client, (server_of(link) + n_servers - copy) % n_servers) + copy;
      if (other->standing_by) self->mine[other - self->client->links] = PX_LINK_CLOSED;
    }
  }
}

/* A server has several links, and is reported once. */
static px_log *log_about(repair *self, const px_link *link) {
  bool *mentioned = &self->mentioned[server_of(link)];
  px_log *log = *mentioned ? NULL : self->log;
  *mentioned = true;
  return log;
}

static void give_up(px_link *link) {
  if (link->state != PX_LINK_CLOSED)
    px_link_lose(link, PX_PEER, "was lost by another worker", "It may be cut off from that one.");
}

static px_status drop_lost(repair *self, px_error *err) {
  px_client *client = self->client;
  PX_EACH_LINK (link, client) {
    if (link->counted_on && agreed(self, link) != PX_LINK_WHOLE) {
      give_up(link);
      PX_TRY(px_client_failure(client, err));
      link->counted_on = false;
      link->standing_by = true;
      px_log_line(log_about(self, link), "the server at %s %s; going on with its replicas",
                  link->address.endpoint.text, link->loss);
    }
    if (link->standing_by && (link->state == PX_LINK_CLOSED || link->state == PX_LINK_REJECTED))
      PX_TRY(px_link_dial(link, err));
  }
  return PX_OK;
}

/* Returns whether all workers have reached any server that was lost. */
static bool greet_returned(repair *self) {
  px_client *client = self->client;
  bool any = false;
  insist_on_all(self, PX_LINK_REACHED);
  PX_EACH_LINK (link, client) any |= agreed(self, link) == PX_LINK_REACHED;
  client->n_refills += any;
  PX_EACH_LINK (link, client)
    if (agreed(self, link) == PX_LINK_REACHED && link->state == PX_LINK_REACHED)
      px_link_greet(link);
  PX_EACH_LINK (link, client)
    while (link->state == PX_LINK_GREETING) px_wait(&client->monitor); /* until the time-out */
  return any;
}

static px_status copy_page(void *context, size_t n_rows, const void *keys, const void *rows,
                           px_error *err) {
  repair *self = context;
  const uint32_t stride = px_table_spec_stride(self->spec);
  float *values = (void *)(self->page + n_rows);
  memcpy(self->page, keys, n_rows * sizeof(uint64_t));
  memcpy(values, rows, n_rows * stride * sizeof(float));
  const px_transfer set = {{.op = PX_OP_SET, .table = self->spec->id, .state = true},
                           stride,
                           n_rows,
                           self->page,
                           .values = values};
  PX_TRY(
      px_request_run(self->client, &(px_request_spec){&set, 1, .target = PX_TO_EMPTY_COPIES}, err));
  return px_group_at_work(self->group, err);
}

static px_status copy_table(repair *self, px_opening table, px_error *err) {
  px_client *client = self->client;
  const px_group *group = self->group;
  table.target = PX_TO_EMPTY_COPIES;
  PX_TRY(px_open_tables(client, &table, 1, err));
  self->spec = &table.spec;
  for (uint32_t range = 0; range < client->config.n_servers; range++) {
    bool wanted = false;
    for (uint32_t copy = 0; copy < client->config.n_replicas; copy++)
      wanted |= agreed(self, px_range_links(client, range) + copy) == PX_LINK_REACHED;
    const uint32_t first = px_first_partition(range, client->config.n_servers),
                   count = px_first_partition(range + 1, client->config.n_servers) - first;
    const px_scan share = {&table.spec, first + count * group->rank / group->size,
                           first + count * (group->rank + 1) / group->size, .since = 0};
    if (wanted) PX_TRY(px_scan_table(client, share, copy_page, self, err));
  }
  self->spec = NULL;
  return PX_OK;
}

/* A copy that one worker lost on the way lacks that worker's share. */
static void admit_refilled(repair *self, int64_t start_ms) {
  insist_on_all(self, PX_LINK_EMPTY);
  PX_EACH_LINK (link, self->client) {
    if (agreed(self, link) != PX_LINK_EMPTY) {
      if (link->state == PX_LINK_EMPTY) give_up(link);
      continue;
    }
    link->counted_on = true;
    link->standing_by = false;
    if (link->state == PX_LINK_EMPTY) link->state = PX_LINK_WHOLE;
    px_log *log = log_about(self, link);
    px_link_report(link, log);
    px_log_line(log, "the server at %s is back, and was refilled in %.2f s",
                link->address.endpoint.text, (double)(px_now_ms() - start_ms) / 1000);
  }
}

static px_status run_repair(repair *self, const px_opening *tables, uint32_t n_tables,
                            px_error *err) {
  px_client *client = self->client;
  PX_ALLOC(self->states, (size_t)self->group->size * client->n_links, err);
  PX_ALLOC(self->mine, client->n_links, err);
  PX_ALLOC(self->mentioned, client->config.n_servers, err);
  PX_TRY(compare_links(self, err));
  const int64_t start_ms = px_now_ms();
  px_lock(&client->monitor);
  const px_status status = drop_lost(self, err);
  const bool returned = status == PX_OK && greet_returned(self);
  px_unlock(&client->monitor);
  if (!returned) return status;

  PX_ALLOC(self->page, PX_MAX_PAYLOAD_BYTES / sizeof(uint64_t), err);
  for (uint32_t i = n_tables; i--;) PX_TRY(copy_table(self, tables[i], err));
  PX_TRY(px_group_done(self->group, err));
  PX_TRY(compare_links(self, err));
  px_lock(&client->monitor);
  admit_refilled(self, start_ms);
  px_unlock(&client->monitor);
  return PX_OK;
}

px_status px_replicas_repair(px_client *client, px_group *group, const px_opening *tables,
                             uint32_t n_tables, px_log *log, px_error *err) {
  if (client->config.n_replicas == 1) return PX_OK;
  repair self = {.client = client, .group = group, .log = log};
  const px_status status = run_repair(&self, tables, n_tables, err);
  free(self.states);
  free(self.mine);
  free(self.mentioned);
  free(self.page);
  return status;
}
