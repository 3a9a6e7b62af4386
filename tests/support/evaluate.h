/* Runs a graph's operators one by one, without actors. */
#pragma once

#include "worker/ops/ops.h"

/* Computes `values[value]` from those of the node's inputs, in memory that the caller frees. Where
 * the operator may be cut into tiles, each row is one. */
void evaluate(const px_graph *graph, px_value value, px_tensor *values);
