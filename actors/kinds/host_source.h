/* The host-queue source: an actor that gives each step input tensors from the caller's memory. */
#pragma once

#include "actors/set/set.h"

PX_MUST_CHECK px_status px_host_source_add(px_set *set, const px_shape *max_shapes,
                                           uint32_t n_outputs, px_node **out, px_error *err);

/* Queues one step's tensors, one for each output. Only between loops. Their data is not copied and
 * must stay as it is until the loop that takes it is over. */
PX_MUST_CHECK px_status px_host_source_push(px_node *source, const px_tensor *tensors,
                                            px_error *err);
