/* libparamux-http.so: the one place that links libmicrohttpd, and with it GnuTLS. */
#include "comm/net/http_module.h"

#include <gnutls/gnutls.h>

static void send_directly(struct MHD_Connection *connection, const char *bytes, size_t size) {
  const union MHD_ConnectionInfo *tls =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
  if (tls)
    gnutls_record_send(tls->tls_session, bytes, size);
  else
    send(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd, bytes,
         size, MSG_NOSIGNAL);
}

__attribute__((visibility("default"))) const px_http_functions px_http_module = {
    .version = PX_VERSION,
    .start_daemon = MHD_start_daemon,
    .stop_daemon = MHD_stop_daemon,
    .add_connection = MHD_add_connection,
    .get_connection_info = MHD_get_connection_info,
    .lookup_connection_value = MHD_lookup_connection_value,
    .create_response = MHD_create_response_from_buffer_with_free_callback,
    .add_response_header = MHD_add_response_header,
    .queue_response = MHD_queue_response,
    .destroy_response = MHD_destroy_response,
    .get_reason_phrase_for = MHD_get_reason_phrase_for,
    .send = send_directly,
};
