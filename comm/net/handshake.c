/* Security options, and the ZAP handler (ZeroMQ RFC 27). */
#include "comm/net/handshake.h"

#include <czmq.h>

/* ZMQ_ZAP_ENFORCE_DOMAIN. Without it, CURVE accepts any client while no handler is running. */
enum { ENFORCE_DOMAIN = 93 };

static bool set_text(void *socket, int option, const char *text) {
  return zmq_setsockopt(socket, option, text, strlen(text)) == 0;
}

static bool set_int(void *socket, int option, int value) {
  return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

bool px_handshake_secure(void *socket, bool is_server, const px_credentials *credentials) {
  const px_key_pair *own = &credentials->own;
  if (is_server) {
    set_int(socket, ENFORCE_DOMAIN, 1); /* not in every build, so ZAP starts before any bind */
    if (!set_text(socket, ZMQ_ZAP_DOMAIN, "paramux")) return false;
    if (!credentials->encrypt) return set_int(socket, ZMQ_PLAIN_SERVER, 1);
    return set_int(socket, ZMQ_CURVE_SERVER, 1) &&
           set_text(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.text);
  }
  if (!credentials->encrypt)
    return set_text(socket, ZMQ_PLAIN_USERNAME, "paramux") &&
           set_text(socket, ZMQ_PLAIN_PASSWORD, own->public_key.text);
  return set_text(socket, ZMQ_CURVE_SERVERKEY, credentials->server_key.text) &&
         set_text(socket, ZMQ_CURVE_PUBLICKEY, own->public_key.text) &&
         set_text(socket, ZMQ_CURVE_SECRETKEY, own->secret_key.text);
}

void *px_handshake_open_zap(void *context) {
  void *zap = zmq_socket(context, ZMQ_REP);
  if (zap && set_int(zap, ZMQ_LINGER, 0) && zmq_bind(zap, "inproc://zeromq.zap.01") == 0)
    return zap;
  if (zap) zmq_close(zap);
  return NULL;
}

/* Takes the same time wherever the keys differ. */
static bool same_key(const px_key *a, const px_key *b) {
  volatile int difference = 0;
  for (size_t i = 0; i < sizeof a->text; i++) difference |= a->text[i] ^ b->text[i];
  return difference == 0;
}

void px_handshake_answer(void *zap, const px_key *allowed, size_t n_allowed) {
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
  bool known = false;
  for (size_t i = 0; i < n_allowed; i++) known |= same_key(&shown, &allowed[i]);

  zstr_sendm(zap, "1.0");
  zframe_send(&frames[1], zap, ZFRAME_MORE | ZFRAME_REUSE);
  zstr_sendx(zap, known ? "200" : "400", known ? "OK" : "unknown key", "", "", NULL);
  zmsg_destroy(&question);
}
