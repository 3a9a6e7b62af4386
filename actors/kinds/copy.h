/* The actors at a device's edge. All of a set's work on a device goes to one stream, in an order
 * that its arrows allow. So an actor there is finished once its work is queued, and the memory plan
 * holds as it does on the host. Only what the host needs is waited for. */
#pragma once

#include "actors/set/set.h"

/* The copy actor moves a tensor from the host to a device or back, through pinned memory. One of
 * `from` and `to` is NULL. */
PX_MUST_CHECK px_status px_copy_add(px_set *set, const char *what, px_shape max_shape,
                                    px_device *from, px_device *to, px_node **out, px_error *err);

/* Adds the actor that waits for the rest of a step's work on a device, and reports its failure. */
PX_MUST_CHECK px_status px_sync_add(px_set *set, px_device *device, px_error *err);
