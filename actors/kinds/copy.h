/* The copy actor moves a tensor from one device to another; either may be the host. */
#pragma once

#include "actors/set/set.h"

PX_MUST_CHECK px_status px_copy_add(px_set *set, const char *what, px_shape max_shape,
                                    px_device *from, px_device *to, px_node **out, px_error *err);
