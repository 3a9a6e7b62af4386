/* Branches and loops in a graph.
 *
 * A body is the values from an entrance to an exit, and may use any value before it. The exit's
 * inputs are the body's results, and its `index` is the distance back to the entrance; the entrance
 * has that distance too. An entrance, a branch or a loop has several outputs, in the order of
 * actors/kinds/control.h. Each is a part, whose `index` says which, and they follow it directly. */
#pragma once

#include "actors/kinds/control.h"
#include "worker/graph/graph.h"

/* Opens a branch's body. */
px_value px_body_enter(px_graph *graph);

/* Opens a loop's body. Its parts are the iteration, the condition, and `count` values with the
 * types of `carried`. They have those shapes too, unless it `reshapes` them. */
px_value px_body_enter_loop(px_graph *graph, const px_value *carried, bool reshapes,
                            uint32_t count);

/* A loop's results are the next condition, the carried values, and then what it scans. */
px_value px_body_leave(px_graph *graph, px_value entrance, const px_value *results, uint32_t count);

px_value px_graph_branch(px_graph *graph, px_value condition, px_value then_exit,
                         px_value else_exit);

/* `inputs` are the most trips, the first condition and the values to carry. After its scans a loop
 * has a tape for each of those values: what it was in every iteration, if `keeps_tape` is set. */
px_value px_graph_loop(px_graph *graph, const px_value *inputs, uint32_t n_inputs, px_value exit);

static inline px_value px_part_of(px_value whole, uint32_t index) {
  return whole == PX_NO_VALUE ? whole : whole + 1 + index;
}

static inline px_value px_body_entrance(const px_graph *graph, px_value exit) {
  return exit - graph->nodes[exit].index;
}

/* Lists the values from outside that a body uses, constants apart. NULL after a failure. */
px_value *px_body_captures(const px_graph *graph, px_heap *heap, px_value exit, uint32_t *count);
