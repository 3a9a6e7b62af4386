/* Authenticates clients in ZeroMQ's handshake.
 *
 * A server holds a list of public keys. On an encrypted link a client proves with CURVE that it has
 * the secret half of one. On a plain link it shows the public half as a token: that is derived from
 * the secret, does not reveal it, and never crosses an encrypted link in the clear. A stranger is
 * turned away before it can send any message.
 *
 * A server's TLS socket takes no key, but only a token that was handed out over CURVE. Nor is such
 * a token good on any other socket. */
#pragma once

#include "comm/net/keys.h"

#include <zmq.h>

typedef struct {
  bool encrypt;
  px_key_pair own;
  px_key server_key; /* for a client: its server's public key */
  uint16_t tls_port; /* for a server that encrypts over TCP; 0 picks a free one */
} px_credentials;

/* For a socket that is not yet bound or connected. Returns false if libzmq refuses an option. */
bool px_handshake_secure(void *socket, bool is_server, const px_credentials *credentials);

/* The same for a socket that carries TLS. `token` is NULL for the server. */
bool px_handshake_secure_tls(void *socket, const char *token);

/* Spends a token. Returns an id for its connection, or 0 to refuse that. */
typedef uint64_t px_token_check(void *context, const px_key *token);

/* That id, for the connection on which a message came to a server's TLS socket. */
uint64_t px_handshake_peer(const zmq_msg_t *message);

/* The ZAP socket, on which libzmq asks whether to admit each client. NULL on failure. */
void *px_handshake_open_zap(void *context);

/* Answers one waiting question. */
void px_handshake_answer(void *zap, const px_key *allowed, size_t n_allowed, px_token_check *check,
                         void *context);
