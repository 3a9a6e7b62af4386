/* Authenticates clients in ZeroMQ's handshake.
 *
 * A server holds a list of public keys. On an encrypted link a client proves with CURVE that it has
 * the secret half of one. On a plain link it shows the public half as a token: that is derived from
 * the secret, does not reveal it, and never crosses an encrypted link in the clear. A stranger is
 * turned away before it can send any message. */
#pragma once

#include "comm/net/keys.h"

typedef struct {
  bool encrypt;
  px_key_pair own;
  px_key server_key; /* for a client: its server's public key */
} px_credentials;

/* For a socket that is not yet bound or connected. Returns false if libzmq refuses an option. */
bool px_handshake_secure(void *socket, bool is_server, const px_credentials *credentials);

/* The ZAP socket, on which libzmq asks whether to admit each client. NULL on failure. */
void *px_handshake_open_zap(void *context);

/* Answers one waiting question. */
void px_handshake_answer(void *zap, const px_key *allowed, size_t n_allowed);
