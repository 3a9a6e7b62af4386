/* Keeps the served model at the newest whole checkpoint of a run. Whatever goes wrong with a later
 * one, the last good version goes on serving, and the later one is tried again. */
#pragma once

#include "worker/serve/model.h"

typedef struct px_follower px_follower;

/* `spec` and `log` must outlive it. It has no model yet. */
PX_MUST_CHECK px_status px_follower_new(const px_serving_spec *spec, px_log *log, px_follower **out,
                                        px_error *err);

/* Loads the first version. While a run has no checkpoint yet, it waits. */
PX_MUST_CHECK px_status px_follower_load(px_follower *follower, px_error *err);

/* Follows on a thread of its own, which then has the log to itself. */
PX_MUST_CHECK px_status px_follower_start(px_follower *follower, px_error *err);

/* Has it load the model anew, with its items. */
void px_follower_reload(px_follower *follower);

/* The model, which stays open until it is given back; or NULL while none works. */
px_served_model *px_follower_take(px_follower *follower);
void px_follower_give_back(px_follower *follower, px_served_model **model);

typedef struct {
  bool is_ready;
  uint64_t version;
  double saved_at_s; /* when that checkpoint was written, since the epoch */
  uint64_t n_loads, n_applied, n_failures;
} px_following;

px_following px_follower_state(px_follower *follower);

/* Once nobody has the model. */
void px_follower_free(px_follower **follower);
