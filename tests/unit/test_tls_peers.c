/* What a server keeps for its TLS clients, and for how long. The test is the clock. */
#include "comm/net/tls_peers.h"
#include "tests/support/check.h"

SUITE(tls_peers);

static px_error err;

static uint64_t admit_one(px_tls_peers *peers, px_key *secret) {
  px_tls_offer offer;
  px_key token;
  OK(px_tls_peers_offer(peers, &offer, &err));
  memcpy(token.text, offer.token, sizeof token.text);
  memcpy(secret->text, offer.secret, sizeof secret->text);
  return px_tls_peers_admit(peers, &token);
}

Test(tls_peers, an_offer_that_is_not_taken_up_is_withdrawn) {
  px_tls_peers peers = {0};
  px_tls_offer offers[2];
  px_key tokens[2];
  for (size_t i = 0; i < 2; i++) {
    OK(px_tls_peers_offer(&peers, &offers[i], &err));
    memcpy(tokens[i].text, offers[i].token, sizeof tokens[i].text);
  }
  px_tls_peers_tend(&peers, 9000);
  const px_route admitted = {.tls_peer = px_tls_peers_admit(&peers, &tokens[0])};
  cr_assert(admitted.tls_peer);
  px_tls_peers_tend(&peers, 1000);
  cr_assert_eq(px_tls_peers_admit(&peers, &tokens[1]), 0);
  cr_assert_null(px_tls_peers_hear(&peers, NULL, NULL, &admitted));
  px_tls_peers_free(&peers);
}

static void take_piece(px_channel *channel, void *socket) {
  zmq_msg_t piece;
  zmq_msg_init(&piece);
  cr_assert_gt(zmq_msg_recv(&piece, socket, 0), 0);
  px_channel_feed(channel, &piece);
  cr_assert_eq(px_channel_receive(channel, &(px_packet *){NULL}, &err), PX_PENDING);
  zmq_msg_close(&piece);
}

Test(tls_peers, a_silent_client_is_kept_until_its_connection_closes) {
  px_channel_pools pools = {.wake_descriptor = -1};
  OK(px_recycler_new(NULL, &pools.buffers, &err));
  void *context = zmq_ctx_new(), *router = zmq_socket(context, ZMQ_ROUTER),
       *dealer = zmq_socket(context, ZMQ_DEALER);
  zmq_setsockopt(router, ZMQ_ROUTER_MANDATORY, &(int){1}, sizeof(int));
  zmq_setsockopt(router, ZMQ_SNDHWM, &(int){0}, sizeof(int));
  cr_assert(zmq_bind(router, "inproc://tls") == 0 && zmq_connect(dealer, "inproc://tls") == 0);
  px_tls_peers peers = {0};
  px_key secret;
  px_route route = {.tls_peer = admit_one(&peers, &secret)};
  px_channel *client = NULL;
  OK(px_channel_new(&pools, dealer, &(px_route){0}, &secret, &client, &err));
  for (int flight = 0; flight < 2; flight++) {
    while (!px_route_receive(&route, router)) continue;
    take_piece(px_tls_peers_hear(&peers, &pools, router, &route), router);
    if (!flight) take_piece(client, dealer);
  }
  for (int hour = 0; hour < 24; hour++) px_tls_peers_tend(&peers, 3600000);
  cr_assert(px_channel_is_ready(px_tls_peers_hear(&peers, &pools, router, &route)));

  px_channel_free(&client);
  zmq_close(dealer);
  while (px_tls_peers_hear(&peers, &pools, router, &route)) { /* ZeroMQ closes in the background */
    cr_assert_not(px_route_receive(&(px_route){0}, router));
    px_tls_peers_tend(&peers, 2000);
  }
  cr_assert_neq(admit_one(&peers, &secret), route.tls_peer);
  cr_assert_eq(peers.n_slots, 1);
  px_tls_peers_free(&peers);
  zmq_close(router);
  zmq_ctx_term(context);
  px_recycler_free(&pools.buffers);
}
