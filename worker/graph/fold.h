/* What can be worked out while a graph is built: shapes, constants, and arithmetic on sizes. */
#pragma once

#include "worker/graph/graph.h"

/* Fills in an operator's probes, and its known items if it may be folded. */
PX_MUST_CHECK px_status px_graph_probe(px_graph *graph, px_graph_node *node, const px_value *inputs,
                                       px_error *err);

/* Adds a constant, or sizes that follow from the batch's, in place of an operator with known items.
 * If they are neither, it adds the operator. */
px_value px_graph_fold(px_graph *graph, px_graph_node *node, const px_value *inputs);
