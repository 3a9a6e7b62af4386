/* Work along axes that are known while the graph is built, for the translators to share. */
#pragma once

#include "worker/ops/tensors.h"

/* 0, 1, ... for each place of x along `axis`. */
px_value px_places_along(px_graph *graph, px_value x, int64_t axis);

/* Axis i of the result is the axis order[i] of x. Adds nothing if no axis moves. */
px_value px_permute(px_graph *graph, px_value x, const int64_t *order, size_t count);

/* As torch.gather: the result has the shape of `indices`, which must be known, and each index
 * replaces the item's own place along `axis`. */
px_value px_take_along(px_graph *graph, px_value x, px_value indices, int64_t axis);
