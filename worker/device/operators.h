/* A device that runs the operators of built-in models, and the dense weights' update. */
#pragma once

#include "worker/device/module.h"
#include "worker/graph/graph.h"

/* Loads the module of this name, and opens the device that comes at this turn among the host's. */
PX_MUST_CHECK px_status px_accelerator_open(const char *name, uint32_t turn, px_accelerator **out,
                                            px_error *err);

/* The second half of that, for a device that is open already. It is the caller's to close even
 * after a failure. */
PX_MUST_CHECK px_status px_accelerator_adopt(px_accelerator *self, px_error *err);
void px_accelerator_close(px_accelerator **self);

/* The attributes of px_update_kernel. The state lies block by block, as in the servers' rows. */
typedef struct {
  const px_step_rule *rule; /* read at the launch */
  float *weights, *state;
  int64_t state_floats;
} px_device_update;

/* For a device alone: the packed gradient -> i64 (PX_UPDATE_OUTCOMES, 1), whose highest item is
 * the worst px_update_outcome. */
extern const px_kernel px_update_kernel;
