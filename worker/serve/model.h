/* A model that is being served: a worker of its own, its tables on the servers, and its lanes.
 *
 * Checkpoints of changes are applied to it in place, while it answers. Anything else makes a new
 * one beside it. One thread opens, changes and closes it; any may score with it. */
#pragma once

#include "worker/serve/outputs.h"

typedef struct {
  const char *from, *name;
  px_cluster_spec cluster;
  px_data_options reading;
  px_files items; /* if there are any, rows are queries, and get their `top` best items */
  uint32_t top;
  bool waits;         /* for the run's first checkpoint */
  px_key_tally *keys; /* of requests, over all versions */
} px_serving_spec;

typedef struct {
  px_worker worker;
  /* Its manifest is the one that was opened. Its parameters and item vectors are where the next
   * version is prepared. */
  px_scorer scorer;
  px_served_inputs inputs;
  px_served_outputs outputs;
  px_params params; /* those that the lanes read, like `item_vectors` */
  float *item_vectors;
  px_lanes *lanes;
  px_saved_base version;
  bool is_stuck;    /* it serves `version`, but can take no more changes */
  uint32_t n_users; /* the follower's */
} px_served_model;

/* Loads the newest checkpoint of a run, or one that is named. */
PX_MUST_CHECK px_status px_served_model_open(const px_serving_spec *spec, const char *from,
                                             const atomic_bool *cancelled, px_served_model **out,
                                             px_error *err);

/* Whether an open checkpoint builds on the model's version, so that it can be applied. */
bool px_served_model_can_apply(const px_served_model *self, const px_restore *checkpoint);

/* Switches to that checkpoint. After a failure the model still serves one whole version, unless
 * px_served_model_check says otherwise. */
PX_MUST_CHECK px_status px_served_model_apply(px_served_model *self, px_restore *checkpoint,
                                              px_error *err);

/* Fails if it can score no more, as when it has lost a server. */
PX_MUST_CHECK px_status px_served_model_check(px_served_model *self, px_error *err);

void px_served_model_close(px_served_model **model);
