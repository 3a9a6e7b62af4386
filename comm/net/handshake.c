/* Security options, and the ZAP handler (ZeroMQ RFC 27). */
#include "comm/net/handshake.h"

#include <czmq.h>
#include <inttypes.h>

/* ZMQ_ZAP_ENFORCE_DOMAIN. Without it, CURVE accepts any client while no handler is running. */
enum { ENFORCE_DOMAIN = 93 };

static const char key_domain[] = "paramux", token_domain[] = "paramux-tls";

static bool set_text(void *socket, int option, const char *text) {
  return zmq_setsockopt(socket, option, text, strlen(text)) == 0;
}

static bool set_int(void *socket, int option, int value) {
  return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

static bool set_domain(void *socket, const char *domain) {
  set_int(socket, ENFORCE_DOMAIN, 1); /* not in every build, so ZAP starts before any bind */
  return set_text(socket, ZMQ_ZAP_DOMAIN, domain);
}

static bool set_password(void *socket, const char *password) {
  return set_text(socket, ZMQ_PLAIN_USERNAME, "paramux") &&
         set_text(socket, ZMQ_PLAIN_PASSWORD, password);
}

bool px_handshake_secure(void *socket, bool is_server, const px_credentials *credentials) {
  const px_key_pair *own = &credentials->own;
  if (is_server) {
    if (!set_domain(socket, key_domain)) return false;
    if (!credentials->encrypt) return set_int(socket, ZMQ_PLAIN_SERVER, 1);
    return set_int(socket, ZMQ_CURVE_SERVER, 1) &&
           set_text(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.text);
  }
  if (!credentials->encrypt) return set_password(socket, own->public_key.text);
  return set_text(socket, ZMQ_CURVE_SERVERKEY, credentials->server_key.text) &&
         set_text(socket, ZMQ_CURVE_PUBLICKEY, own->public_key.text) &&
         set_text(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.text);
}

bool px_handshake_secure_tls(void *socket, const char *token) {
  return token ? set_password(socket, token)
               : set_domain(socket, token_domain) && set_int(socket, ZMQ_PLAIN_SERVER, 1);
}

/* ZeroMQ lists the handler's properties before the client's own, and keeps the first of a name. */
uint64_t px_handshake_peer(const zmq_msg_t *message) {
  const char *user = zmq_msg_gets(message, "User-Id");
  return user ? strtoull(user, NULL, 10) : 0;
}

void *px_handshake_open_zap(void *context) {
  void *zap = zmq_socket(context, ZMQ_REP);
  if (zap && set_int(zap, ZMQ_LINGER, 0) && zmq_bind(zap, "inproc://zeromq.zap.01") == 0)
    return zap;
  if (zap) zmq_close(zap);
  return NULL;
}

void px_handshake_answer(void *zap, const px_key *allowed, size_t n_allowed, px_token_check *check,
                         void *context) {
  zmsg_t *question = zmsg_recv(zap);
  if (!question) return;
  /* Version, request id, domain, address, identity, mechanism, credentials. The last frame is a raw
   * key for CURVE and the password for PLAIN. */
  zframe_t *frames[8] = {zmsg_first(question)};
  for (size_t i = 1; i < 8 && frames[i - 1]; i++) frames[i] = zmsg_next(question);
  px_key shown = {""};
  if (frames[7] && zframe_streq(frames[5], "PLAIN") &&
      zframe_size(frames[7]) == sizeof shown.text - 1)
    memcpy(shown.text, zframe_data(frames[7]), sizeof shown.text - 1);
  else if (frames[6] && zframe_streq(frames[5], "CURVE") && zframe_size(frames[6]) == 32)
    zmq_z85_encode(shown.text, zframe_data(frames[6]), 32);
  const bool is_token = frames[2] && zframe_streq(frames[2], token_domain);
  const uint64_t peer = is_token ? check(context, &shown) : 0;
  bool known = peer != 0;
  for (size_t i = 0; i < n_allowed && !is_token; i++) known |= px_key_equal(&shown, &allowed[i]);
  char user[24];
  snprintf(user, sizeof user, "%" PRIu64, peer);

  zstr_sendm(zap, "1.0");
  zframe_send(&frames[1], zap, ZFRAME_MORE | ZFRAME_REUSE);
  zstr_sendx(zap, known ? "200" : "400", known ? "OK" : "unknown key", user, "", NULL);
  zmsg_destroy(&question);
}
