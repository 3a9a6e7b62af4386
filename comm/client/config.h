/* A client's settings: the addresses of its servers, its job and its rank. */
#pragma once

#include "actors/base/log.h"
#include "comm/net/io.h"

/* A peer that pings but gets nowhere is waited for this many time-outs. */
enum { PX_STALL_TIMEOUTS = 20 };

enum { PX_MAX_REPLICAS = 4 };

typedef struct {
  px_endpoint endpoint;
  px_key key;    /* the server's public key */
  bool embedded; /* in this process, so with no handshake */
  bool encrypt;  /* if not, a plain link is tried first, and then an encrypted one */
} px_server_address;

typedef struct {
  const px_server_address *servers; /* in the order of the partition map */
  uint32_t n_servers;
  px_key_pair keys;
  uint64_t job;
  uint32_t rank, n_workers; /* no workers: a client outside any job, for the status */
  uint32_t timeout_ms;      /* how long either side may be silent */
  uint32_t n_replicas;      /* the copies of each range; 0 counts as 1 */
  bool async;
  uint32_t oldest_version; /* of the protocol; 0 counts as PX_TRAINER_WIRE_VERSION */
  px_log *log;             /* for warnings while it connects; may be NULL */
} px_client_config;

/* An actor's place among those that wait for a client's credit; see px_request_poll_credit. */
typedef struct px_credit_waiter {
  void (*wake)(void *context);
  void *context;
  struct px_credit_waiter *next;
} px_credit_waiter;
