/* Keeps the served model at the newest whole checkpoint of a run. Whatever goes wrong with a later
 * one, the last good version goes on serving, and the later one is tried again. */
#pragma once

#include "worker/serve/model.h"

typedef struct px_follower px_follower;

/* `spec` and `log` must outlive it. */
PX_MUST_CHECK px_status px_follower_new(const px_serving_spec *spec, px_log *log, px_follower **out,
                                        px_error *err);

/* Starts a thread, which has the log to itself. It loads the first version and then follows. */
PX_MUST_CHECK px_status px_follower_start(px_follower *self, px_error *err);

/* How the first load went; PX_PENDING until it is over. */
PX_MUST_CHECK px_status px_follower_outcome(px_follower *self, px_error *err);

/* Has it load the newest checkpoint anew, with the items, also if that is a step back. */
void px_follower_reload(px_follower *self);

/* The model, which stays open until it is given back; or NULL while none works. */
px_served_model *px_follower_take(px_follower *self);
void px_follower_give_back(px_follower *self, px_served_model **model);

typedef struct {
  bool is_ready;
  uint64_t version;
  double saved_at_s; /* when that checkpoint was written, since the epoch */
  uint64_t n_loads, n_applied, n_failures;
} px_following;

px_following px_follower_state(px_follower *self);

/* Once nobody has the model. */
void px_follower_free(px_follower **follower);
