/* One end of a TLS 1.3 connection whose records the caller carries. OpenSSL does all of it.
 *
 * The ends know each other by a shared secret, and add an X25519 exchange to it. There are no
 * certificates, tickets or early data. Not thread-safe. Every failure is PX_PEER, and is final. */
#pragma once

#include "comm/net/keys.h"

typedef struct px_tls px_tls;

/* The most bytes that one record carries, and the most that it then takes on the wire. */
enum { PX_TLS_RECORD_BYTES = 16384, PX_TLS_WIRE_BYTES = PX_TLS_RECORD_BYTES + 22 };

/* Takes whole records for the other end, PX_TLS_WIRE_BYTES at most. Returns false if it cannot. */
typedef bool px_tls_output(void *context, const void *records, size_t size);

/* Loads OpenSSL's algorithms, once for the process. px_tls_new does so too. Thread-safe. */
PX_MUST_CHECK px_status px_tls_prepare(px_error *err);

PX_MUST_CHECK px_status px_tls_new(bool is_server, const px_key *secret, px_tls_output *output,
                                   void *context, px_tls **out, px_error *err);
void px_tls_free(px_tls **tls);

/* Lends whole records from the other end, until px_tls_read has returned PX_PENDING. */
PX_MUST_CHECK px_status px_tls_feed(px_tls *tls, const void *records, size_t size, px_error *err);

/* Decrypts into `to` from the offset `*n_read` on, and advances that. PX_PENDING: the records ran
 * out before `size`. It also carries the handshake forward, which a client's first call begins. */
PX_MUST_CHECK px_status px_tls_read(px_tls *tls, void *to, size_t size, size_t *n_read,
                                    px_error *err);

/* Whether the handshake is through. */
bool px_tls_is_ready(const px_tls *tls);

/* Writes one record, once the handshake is through. */
PX_MUST_CHECK px_status px_tls_write(px_tls *tls, const void *bytes, size_t size, px_error *err);

/* Tells the other end that this one stops, unless an alert has done so. */
void px_tls_close(px_tls *tls);
