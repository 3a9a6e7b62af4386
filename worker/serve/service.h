/* The HTTP routes of the Open Inference Protocol for one model, and its /metrics. */
#pragma once

#include "comm/net/prometheus.h"
#include "worker/serve/follower.h"

/* It must not move, and outlives the server that has its handler. */
typedef struct {
  const char *name;
  px_follower *follower;
  size_t max_rows; /* in a request */

  /* Zeroed. */
  _Atomic uint64_t n_replies[600]; /* to inference requests and of refusals, by status */
  _Atomic uint64_t n_rows, n_batches;
  px_key_tally keys;
  px_histogram seconds;
} px_inference_service;

px_http_handler px_inference_service_start(px_inference_service *service);
