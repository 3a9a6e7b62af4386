/* OpenSSL's set-up, and a BIO that reads from and writes to the caller's memory. */
#include "comm/net/tls.h"

#include "actors/base/memory.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <zmq.h>

/* AES-GCM is safe for about 2^24 records under one key (RFC 8446, 5.5), and OpenSSL does not count
 * them. A new key costs so little that it is taken far sooner, and so is not a rare event. */
enum { RECORDS_A_KEY = 1 << 14 };

static const unsigned char identity[] = {'p', 'a', 'r', 'a', 'm', 'u', 'x'};

struct px_tls {
  SSL *ssl;
  SSL_SESSION *secret; /* OpenSSL's form of a pre-shared key */
  px_tls_output *output;
  void *context;
  const char *input;
  size_t input_bytes;
  uint32_t n_records; /* written under the present key */
  bool ready, failed;
};

/* Made once, and never changed or freed. The library context is our own, so the providers that
 * other code in the process has chosen, or unloads at exit, are nothing to us. */
static struct {
  OSSL_LIB_CTX *library;
  SSL_CTX *settings;
  BIO_METHOD *transport;
  bool usable;
} shared;

static int read_input(BIO *bio, char *to, size_t size, size_t *n_read) {
  px_tls *tls = BIO_get_data(bio);
  BIO_clear_retry_flags(bio);
  if (!(*n_read = PX_MIN(size, tls->input_bytes))) {
    BIO_set_retry_read(bio);
    return 0;
  }
  memcpy(to, tls->input, *n_read);
  tls->input += *n_read;
  tls->input_bytes -= *n_read;
  return 1;
}

static int write_output(BIO *bio, const char *records, size_t size, size_t *n_written) {
  px_tls *tls = BIO_get_data(bio);
  BIO_clear_retry_flags(bio);
  *n_written = size <= PX_TLS_WIRE_BYTES && tls->output(tls->context, records, size) ? size : 0;
  return *n_written > 0;
}

static long control(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static int find_secret(SSL *ssl, const unsigned char *name, size_t size, SSL_SESSION **out) {
  const px_tls *tls = SSL_get_app_data(ssl);
  const bool known = size == sizeof identity && memcmp(name, identity, size) == 0;
  *out = known && SSL_SESSION_up_ref(tls->secret) ? tls->secret : NULL;
  return *out != NULL;
}

static int use_secret(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *size,
                      SSL_SESSION **out) {
  (void)digest; /* there is one cipher suite, and so one digest */
  *name = identity;
  *size = sizeof identity;
  return find_secret(ssl, identity, sizeof identity, out);
}

static void make_shared(void) {
  /* OpenSSL would clean up at exit, under the feet of an I/O thread that nobody has stopped. */
  if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) || !(shared.library = OSSL_LIB_CTX_new()))
    return;
  SSL_CTX *settings = shared.settings = SSL_CTX_new_ex(shared.library, NULL, TLS_method());
  BIO_METHOD *transport = shared.transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "paramux");
  if (!settings || !transport) return;
  /* The system's configuration may have set any option. */
  SSL_CTX_clear_options(settings, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_psk_use_session_callback(settings, use_secret);
  SSL_CTX_set_psk_find_session_callback(settings, find_secret);
  shared.usable =
      SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) &&
      SSL_CTX_set_max_proto_version(settings, TLS1_3_VERSION) &&
      SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256") &&
      SSL_CTX_set1_groups_list(settings, "X25519") && SSL_CTX_set_num_tickets(settings, 0) &&
      SSL_CTX_set_block_padding(settings, 0) && BIO_meth_set_read_ex(transport, read_input) &&
      BIO_meth_set_write_ex(transport, write_output) && BIO_meth_set_ctrl(transport, control);
}

/* It empties the thread's queue of errors, which other users of OpenSSL would take for theirs. */
static px_status failure(const char *otherwise, px_error *err) {
  const char *reason = ERR_reason_error_string(ERR_peek_error());
  px_error_set(err, PX_PEER, "%s", reason ? reason : otherwise);
  ERR_clear_error();
  return PX_PEER;
}

px_status px_tls_prepare(px_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_shared);
  if (shared.usable) return PX_OK;
  failure("it lacks TLS 1.3 with AES-GCM and X25519", err);
  return px_error_prefix(err, "cannot start OpenSSL: ");
}

static bool set_secret(px_tls *tls, const px_key *secret) {
  const SSL_CIPHER *suite = SSL_CIPHER_find(tls->ssl, (const unsigned char[]){0x13, 0x01});
  uint8_t bytes[32];
  const bool set = suite && strlen(secret->text) == PX_KEY_TEXT_BYTES - 1 &&
                   zmq_z85_decode(bytes, secret->text) && (tls->secret = SSL_SESSION_new()) &&
                   SSL_SESSION_set1_master_key(tls->secret, bytes, sizeof bytes) &&
                   SSL_SESSION_set_cipher(tls->secret, suite) &&
                   SSL_SESSION_set_protocol_version(tls->secret, TLS1_3_VERSION);
  OPENSSL_cleanse(bytes, sizeof bytes);
  return set;
}

px_status px_tls_new(bool is_server, const px_key *secret, px_tls_output *output, void *context,
                     px_tls **out, px_error *err) {
  PX_TRY(px_tls_prepare(err));
  PX_ALLOC(*out, 1, err);
  px_tls *tls = *out;
  *tls = (px_tls){.ssl = SSL_new(shared.settings), .output = output, .context = context};
  BIO *bio = tls->ssl && SSL_set_app_data(tls->ssl, tls) && set_secret(tls, secret)
                 ? BIO_new_ex(shared.library, shared.transport)
                 : NULL;
  if (!bio) {
    px_tls_free(out);
    return failure("the secret is not 32 bytes in Z85", err);
  }
  BIO_set_data(bio, tls);
  BIO_set_init(bio, 1);
  SSL_set_bio(tls->ssl, bio, bio);
  /* No authority is trusted, so a server that shows a certificate in place of the secret fails. */
  SSL_set_verify(tls->ssl, is_server ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
  (is_server ? SSL_set_accept_state : SSL_set_connect_state)(tls->ssl);
  return PX_OK;
}

void px_tls_free(px_tls **tls) {
  if (!*tls) return;
  SSL_free((*tls)->ssl);
  SSL_SESSION_free((*tls)->secret);
  free(*tls);
  *tls = NULL;
}

/* OpenSSL would wait for the rest of a record, and so leave its loss to a time-out. */
px_status px_tls_feed(px_tls *tls, const void *records, size_t size, px_error *err) {
  const uint8_t *bytes = records;
  size_t at = 0;
  while (at + SSL3_RT_HEADER_LENGTH <= size) /* a record's header ends with its length */
    at += SSL3_RT_HEADER_LENGTH + ((size_t)bytes[at + 3] << 8 | bytes[at + 4]);
  if (at != size) return PX_FAIL(err, PX_PEER, "a record is cut short");
  tls->input = records;
  tls->input_bytes = size;
  return PX_OK;
}

px_status px_tls_read(px_tls *tls, void *to, size_t size, size_t *n_read, px_error *err) {
  ERR_clear_error(); /* SSL_get_error goes by the queue */
  size_t n_more = 0;
  while (*n_read < size && SSL_read_ex(tls->ssl, (char *)to + *n_read, size - *n_read, &n_more))
    *n_read += n_more;
  if (*n_read < size && SSL_get_error(tls->ssl, 0) != SSL_ERROR_WANT_READ) {
    tls->failed = true;
    return failure("the other end got a bad record, and stopped", err);
  }
  tls->ready |= SSL_is_init_finished(tls->ssl) && SSL_session_reused(tls->ssl);
  return *n_read < size ? PX_PENDING : PX_OK;
}

bool px_tls_is_ready(const px_tls *tls) { return tls->ready; }

px_status px_tls_write(px_tls *tls, const void *bytes, size_t size, px_error *err) {
  const bool renews = ++tls->n_records == RECORDS_A_KEY;
  if (renews) tls->n_records = 0;
  tls->failed |= !tls->ready ||
                 (renews && !SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) ||
                 !SSL_write_ex(tls->ssl, bytes, size, &(size_t){0});
  return tls->failed ? failure("a record could not be sent", err) : PX_OK;
}

void px_tls_close(px_tls *tls) {
  if (tls->ready && !tls->failed && SSL_shutdown(tls->ssl) < 0) ERR_clear_error();
  tls->failed = true;
}
