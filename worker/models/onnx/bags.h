/* PyTorch writes an EmbeddingBag as a loop over the bags. Here it becomes one node again. */
#pragma once

#include "worker/models/onnx/translator.h"

#define PX_BAG "EmbeddingBag"

/* Of that node: rows, the bags' starts, their number, and perhaps their ends and the rows' indices.
 * Without ends, a bag ends where the next starts. */
enum { PX_BAG_ROWS, PX_BAG_STARTS, PX_BAG_COUNT, PX_BAG_ENDS, PX_BAG_INDICES, PX_BAG_INPUTS };

/* Replaces such loops in the graph itself, not in its bodies. */
PX_MUST_CHECK px_status px_bags_recognise(px_heap *heap, px_onnx_graph *graph, px_error *err);

px_value px_bag_translate(const px_node_in *in);
