/* What links and requests both need: the client's failure, and addressing a server. */
#include "comm/client/state.h"

#include "actors/base/memory.h"

px_link *px_range_reader(const px_client *client, uint32_t range) {
  px_link *links = px_range_links(client, range);
  for (px_link *link = links; link < links + client->config.n_replicas; link++)
    if (link->state == PX_LINK_WHOLE) return link;
  return NULL;
}

void px_request_wake(px_request *request) {
  if (request->wake) request->wake(request->wake_context);
  request->wake = NULL;
}

void px_client_wake_credit_waiters(px_client *client) {
  while (client->credit_waiters) {
    const px_credit_waiter *waiter = client->credit_waiters;
    client->credit_waiters = waiter->next;
    waiter->wake(waiter->context);
  }
  if (client->n_blocked) px_notify(&client->monitor);
}

void px_client_fail(px_client *client, const px_error *why) {
  if (client->failure.status == PX_OK) client->failure = *why;
  for (size_t i = 0; i < PX_CREDITS; i++) px_request_wake(&client->requests[i]);
  px_client_wake_credit_waiters(client);
  px_notify(&client->monitor);
}

px_status px_client_failure(const px_client *client, px_error *err) {
  if (client->failure.status != PX_OK) *err = client->failure;
  return client->failure.status;
}

void px_link_address(const px_link *link, px_packet *packet) {
  const px_client *client = link->client;
  packet->route = (px_route){.socket = link->socket};
  packet->header.server = link->server_id;
  packet->header.client = link->client_id;
  packet->header.ack = client->next_seq;
  for (const px_request *request = client->requests; request < client->requests + PX_CREDITS;
       request++)
    if (request->seq) packet->header.ack = PX_MIN(packet->header.ack, request->seq);
}

void px_link_send_bare(const px_link *link, const px_header *header) {
  px_packet *packet = px_packet_new(px_io_packets(link->client->io), &(px_route){0});
  if (!packet) {
    px_client_fail(link->client, &(px_error){PX_NO_MEMORY, "out of memory"});
    return;
  }
  packet->header = *header;
  px_link_address(link, packet);
  px_io_send(&packet);
}
