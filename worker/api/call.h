/* A connection's pulls, pushes and sets in flight. */
#pragma once

#include "comm/client/operations.h"
#include "worker/api/boundary.h"

typedef struct {
  px_client *client;
  pid_t owner;
  px_call *in_flight[PX_CREDITS]; /* by their number modulo the credits, as requests are */
  uint64_t n_started;
  uint64_t n_unreported_overflows; /* pushes whose failure no wait has returned */
  px_call *all;                    /* a list of those that are not freed */
} px_calls;

/* One round trip. Keys may come in any order, and either transfer may be of PX_OP_NONE. */
typedef struct {
  px_transfer write, pull;
  double weight; /* of a push */
} px_call_spec;

/* Starts a call. If `out` is NULL it also waits for it. */
PX_MUST_CHECK px_status px_call_run(px_calls *calls, const px_call_spec *spec, px_call **out,
                                    px_error *err);

/* Waits for every call in flight. Whatever makes requests of its own does this first, so that there
 * are credits for it. */
PX_MUST_CHECK px_status px_calls_settle(px_calls *calls, px_error *err);

/* The same, but writes no more rows, and also fails for an overflow that no wait has returned. */
PX_MUST_CHECK px_status px_calls_close(px_calls *calls, px_error *err);

/* After px_process_stop. */
void px_calls_free(px_calls *calls);
