/* Reverse-mode differentiation. A value with several users gets the sum of their gradients, added
 * in the graph's order, so the bits are fixed.
 *
 * The gradient of a branch or a loop is another one, whose body repeats the forward body and then
 * goes back through it. So a loop has to keep only what it carried into each iteration. */
#include "actors/base/memory.h"
#include "worker/graph/bodies.h"
#include "worker/ops/tensors.h"

#include <string.h>

static void go_back(px_graph *graph, px_value first, px_value end, px_value *gradients);

static px_value *new_gradients(px_graph *graph, size_t count) {
  px_value *values = px_graph_take(graph, count, sizeof *values);
  return values ? memset(values, 0xff, count * sizeof *values) : NULL;
}

static void accumulate(px_graph *graph, px_value *gradients, px_value value, px_value partial) {
  if (partial == PX_NO_VALUE || !px_graph_at(graph, value)->requires_grad) return;
  px_value *sum = &gradients[value];
  const px_op *op = px_op_of(px_graph_at(graph, partial)->op);
  const px_value both = *sum == PX_NO_VALUE ? partial
                        : op->fuse_sum      ? op->fuse_sum(graph, partial, *sum)
                                            : PX_NO_VALUE;
  *sum = both != PX_NO_VALUE ? both : px_add(graph, *sum, partial);
}

static px_value or_zeros(px_graph *graph, px_value gradient, px_value like) {
  return gradient == PX_NO_VALUE ? px_full_like(graph, like, 0) : gradient;
}

static px_value apply_backward(px_graph *graph, const px_graph_node *node, px_value dy) {
  px_value *inputs = px_graph_take(graph, node->n_inputs + 1, sizeof *inputs);
  if (!inputs) return PX_NO_VALUE;
  memcpy(inputs, node->inputs, node->n_inputs * sizeof *inputs);
  inputs[node->n_inputs] = dy;
  return px_graph_apply(graph, px_op_of(node->op)->backward, node->attributes, inputs,
                        node->n_inputs + 1);
}

static void back_through_operator(px_graph *graph, px_value value, px_value *gradients) {
  const px_graph_node node = graph->nodes[value]; /* the array moves as operators are added */
  const px_op *op = px_op_of(node.op);
  px_backward back = {node.attributes, node.inputs, 0, value, gradients[value], PX_NO_VALUE};
  if (op->backward)
    accumulate(graph, gradients, node.inputs[0], apply_backward(graph, &node, back.dy));
  else if (!op->gradient)
    px_graph_fail(graph, "operator \"%s\" has no gradient", node.name);
  for (; op->gradient && back.input < node.n_inputs; back.input++)
    if (graph->nodes[node.inputs[back.input]].requires_grad)
      accumulate(graph, gradients, node.inputs[back.input], op->gradient(graph, &back));
}

/* tape, iteration -> what it kept of that iteration. */
static px_tensor tape_entry(const px_kernel_args *args) {
  const px_tensor *tape = args->in[0], *iteration = args->in[1];
  return px_tape_entry(tape, *(const int64_t *)iteration->data);
}

static px_shape unstack_shape(const px_kernel_args *args) { return tape_entry(args).shape; }

static px_status run_unstack(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  memcpy(args->out->data, tape_entry(args).data, px_shape_bytes(&args->out->shape));
  return PX_OK;
}

PX_DEFINE_OP(PX_OP_UNSTACK, "unstack", unstack_shape, .run = run_unstack, .sizing = 3);

/* A copy of a body's values, in the body that is open. */
typedef struct {
  px_value first, end; /* the originals */
  px_value copies;     /* of `first` */
  px_value *parts;     /* stand-ins for those of the entrance */
  px_value entrance;
} replay;

static px_value replayed(const replay *self, px_value value) {
  if (value >= self->first) return value - self->first + self->copies;
  return value > self->entrance ? self->parts[value - self->entrance - 1] : value;
}

/* Returns blank gradients for all values so far. */
static px_value *repeat_body(px_graph *graph, replay *self) {
  self->copies = (px_value)graph->n_nodes;
  for (px_value value = self->first; value < self->end; value++) {
    px_graph_node node = *px_graph_at(graph, value);
    px_value *inputs = px_graph_take(graph, node.n_inputs, sizeof *inputs);
    if (!inputs) return NULL;
    for (uint32_t i = 0; i < node.n_inputs; i++) inputs[i] = replayed(self, node.inputs[i]);
    node.name[0] = '\0';
    px_graph_add(graph, node.op ? px_op_of(node.op)->name : "again", node, inputs);
  }
  return new_gradients(graph, graph->n_nodes);
}

/* Appends those of a body's captures that require a gradient and are not listed yet. */
static px_value *add_captured(px_graph *graph, px_value exit, const px_value *listed,
                              uint32_t *count) {
  uint32_t n_captures = 0;
  const px_value *captures = px_body_captures(graph, &graph->heap, exit, &n_captures);
  px_value *all = px_graph_take(graph, *count + n_captures, sizeof *all);
  if (!captures || !all) return px_graph_fail(graph, "out of memory"), NULL;
  for (uint32_t i = 0; i < *count; i++) all[i] = listed[i];
  for (const px_value *value = captures; value < PX_END(captures, n_captures); value++) {
    uint32_t i = 0;
    while (i < *count && all[i] != *value) i++;
    if (i == *count && graph->nodes[*value].requires_grad) all[(*count)++] = *value;
  }
  return all;
}

static void back_through_branch(px_graph *graph, px_value branch, px_value *gradients) {
  const px_graph_node node = graph->nodes[branch];
  uint32_t count = 0;
  const px_value *captured = add_captured(graph, node.inputs[1], NULL, &count);
  if (captured) captured = add_captured(graph, node.inputs[2], captured, &count);
  px_value *results = new_gradients(graph, count), exits[2];
  if (!captured || !results) return;
  for (size_t side = 0; side < 2; side++) {
    const px_value exit = node.inputs[1 + side], forward = px_body_entrance(graph, exit),
                   entrance = px_body_enter(graph);
    replay body = {forward + 1, exit, .parts = results, .entrance = forward};
    px_value *inner = repeat_body(graph, &body);
    if (!inner) return;
    const px_value end = (px_value)graph->n_nodes;
    for (uint32_t i = 0; i < node.attributes.control.n_results; i++)
      accumulate(graph, inner, replayed(&body, graph->nodes[exit].inputs[i]),
                 gradients[px_part_of(branch, i)]);
    go_back(graph, body.copies, end, inner);
    for (uint32_t i = 0; i < count; i++)
      results[i] = or_zeros(graph, inner[captured[i]], captured[i]);
    exits[side] = px_body_leave(graph, entrance, results, count);
  }
  const px_value back = px_graph_branch(graph, node.inputs[0], exits[0], exits[1]);
  for (uint32_t i = 0; i < count; i++)
    accumulate(graph, gradients, captured[i],
               px_shaped_like(graph, px_part_of(back, i), captured[i]));
}

/* A loop on its way back. It carries the gradient of each carried value, and then a sum for each
 * captured one that requires a gradient. Integers have a zero in that place. */
typedef struct {
  px_value loop, exit;
  uint32_t n_carried, n_scans, n_captured;
  const px_value *captured;
  px_value *inputs; /* of the backward loop */
} reversal;

static void restore_iteration(px_graph *graph, const reversal *self, px_value entrance,
                              px_value *parts) {
  const px_value last = px_subtract(graph, self->inputs[0], px_integer(graph, 1)),
                 forward = px_body_entrance(graph, self->exit);
  parts[0] = px_subtract(graph, last, px_part_of(entrance, 0));
  parts[1] = self->inputs[1];
  for (uint32_t i = 0; i < self->n_carried; i++) {
    px_graph_node entry = *px_graph_at(graph, px_part_of(forward, PX_LOOP_CONTROLS + i));
    entry.kind = PX_VALUE_OP;
    entry.op = PX_OP_UNSTACK;
    entry.name[0] = '\0';
    entry.n_inputs = 2;
    const px_value from[] = {px_part_of(self->loop, self->n_carried + 1 + self->n_scans + i),
                             parts[0]};
    parts[PX_LOOP_CONTROLS + i] = px_graph_add(graph, "unstack", entry, from);
  }
}

static px_value reverse_body(px_graph *graph, const reversal *self, const px_value *gradients) {
  const uint32_t count = self->n_carried + self->n_captured,
                 n_parts = PX_LOOP_CONTROLS + self->n_carried;
  px_value *parts = new_gradients(graph, n_parts), *results = new_gradients(graph, 1 + count);
  if (!parts || !results) return PX_NO_VALUE;
  const px_value forward = px_body_entrance(graph, self->exit),
                 *given = graph->nodes[self->exit].inputs + 1,
                 entrance =
                     px_body_enter_loop(graph, self->inputs + PX_LOOP_CONTROLS, false, count),
                 carried = px_part_of(entrance, PX_LOOP_CONTROLS);
  restore_iteration(graph, self, entrance, parts);
  replay body = {px_part_of(forward, n_parts), self->exit, .parts = parts, .entrance = forward};
  px_value *inner = repeat_body(graph, &body);
  if (!inner) return PX_NO_VALUE;
  const px_value end = (px_value)graph->n_nodes;
  for (uint32_t i = 0; i < self->n_carried + self->n_scans; i++) {
    const px_value result = replayed(&body, given[i]),
                   dy =
                       i < self->n_carried ? carried + i : gradients[px_part_of(self->loop, i + 1)];
    if (dy == PX_NO_VALUE || !px_graph_at(graph, result)->requires_grad) continue;
    const px_value mine = i < self->n_carried ? dy : px_gather(graph, dy, parts[0], 0);
    accumulate(graph, inner, result, px_shaped_like(graph, mine, result));
  }
  for (uint32_t i = 0; i < self->n_captured; i++)
    accumulate(graph, inner, self->captured[i], carried + self->n_carried + i);
  go_back(graph, body.copies, end, inner);
  results[0] = self->inputs[1];
  for (uint32_t i = 0; i < count; i++) {
    const px_value value =
        i < self->n_carried ? parts[PX_LOOP_CONTROLS + i] : self->captured[i - self->n_carried];
    results[1 + i] =
        px_graph_is_float(graph, value) ? or_zeros(graph, inner[value], value) : carried + i;
  }
  return px_body_leave(graph, entrance, results, 1 + count);
}

static void back_through_loop(px_graph *graph, px_value loop, px_value *gradients) {
  graph->nodes[loop].attributes.control.keeps_tape = true;
  const px_graph_node node = graph->nodes[loop];
  reversal self = {loop, node.inputs[node.n_inputs - 1], node.attributes.control.n_results,
                   .n_scans = node.attributes.control.n_scans};
  self.captured = add_captured(graph, self.exit, NULL, &self.n_captured);
  const uint32_t count = self.n_carried + self.n_captured;
  self.inputs = new_gradients(graph, PX_LOOP_CONTROLS + count);
  if (!self.captured || !self.inputs) return;
  self.inputs[0] = px_part_of(loop, self.n_carried);
  self.inputs[1] = px_integer(graph, 1);
  px_value *starts = self.inputs + PX_LOOP_CONTROLS;
  for (uint32_t i = 0; i < self.n_carried; i++) {
    const px_value last = px_part_of(loop, i);
    starts[i] = px_graph_is_float(graph, last) ? or_zeros(graph, gradients[last], last)
                                               : px_integer(graph, 0);
    if (!px_graph_knows_shape(graph, last)) starts[i] = px_forget_shape(graph, starts[i]);
  }
  for (uint32_t i = 0; i < self.n_captured; i++)
    starts[self.n_carried + i] = px_full_like(graph, self.captured[i], 0);
  const px_value back = px_graph_loop(graph, self.inputs, PX_LOOP_CONTROLS + count,
                                      reverse_body(graph, &self, gradients));
  for (uint32_t i = 0; i < count; i++) {
    const px_value value =
        i < self.n_carried ? node.inputs[PX_LOOP_CONTROLS + i] : self.captured[i - self.n_carried];
    if (px_graph_at(graph, value)->requires_grad)
      accumulate(graph, gradients, value, px_shaped_like(graph, px_part_of(back, i), value));
  }
}

static void go_back(px_graph *graph, px_value first, px_value end, px_value *gradients) {
  for (px_value value = end; graph->failure.status == PX_OK && value-- > first;) {
    const px_graph_node *node = &graph->nodes[value];
    const px_value_kind kind = node->kind;
    if (kind == PX_VALUE_EXIT) value = px_body_entrance(graph, value);
    if (gradients[value] == PX_NO_VALUE) continue;
    if (kind == PX_VALUE_PART) gradients[node->inputs[0]] = value; /* only marks its whole */
    if (kind == PX_VALUE_OP) back_through_operator(graph, value, gradients);
    if (kind == PX_VALUE_BRANCH) back_through_branch(graph, value, gradients);
    if (kind == PX_VALUE_LOOP) back_through_loop(graph, value, gradients);
  }
}

px_status px_graph_differentiate(px_graph *graph, px_value loss, px_value *gradients,
                                 px_error *err) {
  PX_TRY(px_graph_check(graph, err));
  memset(gradients, 0xff, graph->n_nodes * sizeof *gradients);
  graph->origin = NULL;
  accumulate(graph, gradients, loss, px_full_like(graph, loss, 1));
  go_back(graph, 0, loss + 1, gradients);
  return px_graph_check(graph, err);
}
