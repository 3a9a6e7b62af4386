/* What libparamux-http.so gives http.c: the functions of libmicrohttpd, and one of GnuTLS. */
#pragma once

#include <microhttpd.h>

typedef struct {
  const char *version;
  __typeof__(MHD_start_daemon) *start_daemon;
  __typeof__(MHD_stop_daemon) *stop_daemon;
  __typeof__(MHD_add_connection) *add_connection;
  __typeof__(MHD_get_connection_info) *get_connection_info;
  __typeof__(MHD_lookup_connection_value) *lookup_connection_value;
  __typeof__(MHD_create_response_from_buffer_with_free_callback) *create_response;
  __typeof__(MHD_add_response_header) *add_response_header;
  __typeof__(MHD_queue_response) *queue_response;
  __typeof__(MHD_destroy_response) *destroy_response;
  __typeof__(MHD_get_reason_phrase_for) *get_reason_phrase_for;
  /* Writes a few bytes past libmicrohttpd, through the connection's TLS if it has any. */
  void (*send)(struct MHD_Connection *connection, const char *bytes, size_t size);
} px_http_functions;
