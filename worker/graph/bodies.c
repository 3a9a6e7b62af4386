/* Adds the nodes of control flow, and works out the shapes of their parts. */
#include "worker/graph/bodies.h"

#include "actors/base/memory.h"
#include <string.h>

static px_value add_whole(px_graph *graph, const char *stem, px_graph_node node,
                          const px_value *inputs) {
  node.shape = px_unknown(PX_F32);
  for (uint32_t i = 0; i < node.n_inputs; i++)
    if (inputs[i] >= graph->n_nodes) return px_graph_fail(graph, "it lacks an input");
  return px_graph_add(graph, stem, node, inputs);
}

static void add_part(px_graph *graph, px_value whole, px_graph_node part) {
  part.kind = PX_VALUE_PART;
  part.index = (uint32_t)graph->n_nodes - whole - 1;
  part.n_inputs = 1;
  px_graph_add(graph, "part", part, &whole);
}

static px_graph_node shaped_like(const px_graph *graph, px_value value, bool known) {
  const px_graph_node *like = px_graph_at(graph, value);
  px_graph_node part = {.shape = px_unknown(like->shape.dtype)};
  if (known) memcpy(part.probes, like->probes, sizeof part.probes);
  return part;
}

px_value px_body_enter(px_graph *graph) {
  return add_whole(graph, "entrance", (px_graph_node){.kind = PX_VALUE_ENTRANCE}, NULL);
}

px_value px_body_enter_loop(px_graph *graph, const px_value *carried, bool reshapes,
                            uint32_t count) {
  const px_value entrance = px_body_enter(graph);
  for (size_t i = 0; i < PX_LOOP_CONTROLS; i++)
    add_part(graph, entrance, (px_graph_node){.shape = px_scalar(PX_I64)});
  for (uint32_t i = 0; i < count; i++) {
    px_graph_node part = shaped_like(graph, carried[i], !reshapes);
    part.requires_grad = true; /* it may from the second iteration on */
    add_part(graph, entrance, part);
  }
  return entrance;
}

px_value px_body_leave(px_graph *graph, px_value entrance, const px_value *results,
                       uint32_t count) {
  if (graph->failure.status != PX_OK) return PX_NO_VALUE;
  const uint32_t distance = graph->nodes[entrance].index = (uint32_t)graph->n_nodes - entrance;
  return add_whole(graph, "exit",
                   (px_graph_node){.kind = PX_VALUE_EXIT, .index = distance, .n_inputs = count},
                   results);
}

px_value px_graph_branch(px_graph *graph, px_value condition, px_value then_exit,
                         px_value else_exit) {
  const px_graph_node a = *px_graph_at(graph, then_exit), b = *px_graph_at(graph, else_exit);
  if (a.n_inputs != b.n_inputs)
    return px_graph_fail(graph, "its branches give different numbers of results");
  if (px_graph_is_float(graph, condition)) return px_graph_fail(graph, "its condition is no bool");
  const px_value branch = add_whole(graph, "branch",
                                    (px_graph_node){.kind = PX_VALUE_BRANCH,
                                                    .attributes.control.n_results = a.n_inputs,
                                                    .n_inputs = 3},
                                    (const px_value[]){condition, then_exit, else_exit});
  for (uint32_t i = 0; i < a.n_inputs; i++) {
    if (px_graph_is_float(graph, a.inputs[i]) != px_graph_is_float(graph, b.inputs[i]))
      return px_graph_fail(graph, "its branches give result %u in different types", i);
    add_part(graph, branch,
             shaped_like(graph, a.inputs[i], px_graph_same_shape(graph, a.inputs[i], b.inputs[i])));
  }
  return branch;
}

px_value px_graph_loop(px_graph *graph, const px_value *inputs, uint32_t n_inputs, px_value exit) {
  px_value *all = px_graph_take(graph, n_inputs + 1, sizeof *all);
  if (!all || exit == PX_NO_VALUE) return PX_NO_VALUE;
  memcpy(all, inputs, n_inputs * sizeof *all);
  all[n_inputs] = exit;
  const px_graph_node body = graph->nodes[exit];
  const uint32_t n_carried = n_inputs - PX_LOOP_CONTROLS, n_scans = body.n_inputs - 1 - n_carried;
  if (px_graph_is_float(graph, inputs[0]) || px_graph_is_float(graph, inputs[1]) ||
      px_graph_is_float(graph, body.inputs[0]))
    return px_graph_fail(graph, "its trip count or its condition is a float");
  const px_value entrance = px_body_entrance(graph, exit),
                 loop = add_whole(graph, "loop",
                                  (px_graph_node){.kind = PX_VALUE_LOOP,
                                                  .attributes.control = {n_carried, n_scans, false},
                                                  .n_inputs = n_inputs + 1},
                                  all);
  for (uint32_t i = 0; i < n_carried; i++) {
    if (px_graph_is_float(graph, body.inputs[1 + i]) !=
        px_graph_is_float(graph, inputs[PX_LOOP_CONTROLS + i]))
      return px_graph_fail(graph, "its body changes the type of carried value %u", i);
    add_part(graph, loop, shaped_like(graph, px_part_of(entrance, PX_LOOP_CONTROLS + i), true));
  }
  add_part(graph, loop, (px_graph_node){.shape = px_scalar(PX_I64)});
  for (uint32_t i = 0; i < n_scans; i++)
    add_part(graph, loop, shaped_like(graph, body.inputs[1 + n_carried + i], false));
  for (uint32_t i = 0; i < n_carried; i++)
    add_part(graph, loop, (px_graph_node){.shape = px_unknown(PX_U64)});
  return loop;
}

px_value *px_body_captures(const px_graph *graph, px_heap *heap, px_value exit, uint32_t *count) {
  const px_value entrance = px_body_entrance(graph, exit);
  size_t n_uses = 0;
  for (px_value value = entrance; value <= exit; value++) n_uses += graph->nodes[value].n_inputs;
  px_value *captures = px_heap_take(heap, n_uses, sizeof *captures);
  *count = 0;
  for (const px_graph_node *node = graph->nodes + entrance; captures && node <= graph->nodes + exit;
       node++)
    for (const px_value *input = node->inputs; input < PX_END(node->inputs, node->n_inputs);
         input++) {
      if (*input >= entrance || graph->nodes[*input].kind == PX_VALUE_CONSTANT) continue;
      uint32_t i = 0;
      while (i < *count && captures[i] != *input) i++;
      if (i == *count) captures[(*count)++] = *input;
    }
  return captures;
}
