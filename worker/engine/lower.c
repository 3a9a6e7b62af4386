/* One kernel actor for each operator, between the exchange's recv and send. A body becomes a set of
 * its own. */
#include "worker/engine/lower.h"

#include "actors/base/memory.h"
#include "actors/kinds/queue_source.h"
#include "worker/engine/dense_actors.h"
#include "worker/graph/bodies.h"
#include "worker/ops/tensors.h"

static px_value settled_gradient(px_graph *graph, px_value value, px_value gradient) {
  if (gradient == PX_NO_VALUE) gradient = px_full_like(graph, value, 0);
  const bool by_keys = px_op_of(px_graph_at(graph, gradient)->op)->takes_unbounded;
  return graph->nodes[value].kind == PX_VALUE_TABLE && !by_keys
             ? PX_APPLY(graph, PX_OP_VIEW_AS, gradient, value)
             : gradient;
}

px_status px_graph_add_gradients(px_graph *graph, px_value loss, px_gradients *gradients,
                                 px_error *err) {
  const size_t n_forward = graph->n_nodes;
  px_value *by_value = NULL;
  PX_TAKE(&graph->heap, by_value, n_forward, err);
  PX_TRY(px_graph_differentiate(graph, loss, by_value, err));
  uint32_t n_weights = 0;
  for (px_value value = 0; value < n_forward; value++) {
    const px_graph_node node = graph->nodes[value];
    if (node.kind == PX_VALUE_TABLE && !node.averaged)
      gradients->tables[node.index] = settled_gradient(graph, value, by_value[value]);
    if (node.kind == PX_VALUE_WEIGHT)
      by_value[n_weights++] = settled_gradient(graph, value, by_value[value]);
  }
  const px_attributes blocks = {.pack = {px_dense_blocks(graph), PX_DENSE_BLOCK}};
  gradients->dense = px_graph_apply(graph, PX_OP_PACK, blocks, by_value, n_weights);
  return px_graph_check(graph, err);
}

typedef struct {
  const px_graph *graph;
  const px_lowering *lowering;
  px_exchange exchange;
  uint32_t n_exchanged;
  px_value pushed[PX_MAX_TABLES]; /* the gradient of each table of the exchange */
  const px_value *dense;          /* the gradients that make up the dense one */
  px_port *ports;                 /* by value; none for what is in the store */
  px_heap heap;
} lowerer;

/* Only training moves the dense weights in its steps; scoring reads those that the worker has. */
static bool exchanges_dense(const px_lowering *lowering) {
  return lowering->gradients && !px_params_owns_dense(lowering->params);
}

static px_status add_exchange(lowerer *self, px_error *err) {
  const px_lowering *lowering = self->lowering;
  const px_gradients *gradients = lowering->gradients;
  px_table_io tables[PX_MAX_TABLES];
  if (exchanges_dense(lowering)) {
    self->pushed[self->n_exchanged] = gradients->dense;
    tables[self->n_exchanged++] = px_params_dense_io(lowering->params);
  }
  for (px_value value = 0; value < self->graph->n_nodes; value++) {
    const px_graph_node *node = &self->graph->nodes[value];
    if (node->kind != PX_VALUE_TABLE) continue;
    if (gradients) self->pushed[self->n_exchanged] = gradients->tables[node->index];
    self->ports[value].output = self->n_exchanged; /* of the recv actor */
    px_table_io *io = &tables[self->n_exchanged++];
    *io = px_params_table_io(lowering->params, node);
    io->bf16 = gradients && !node->averaged && lowering->params->optimizer.bf16_wire;
    io->keys = (px_port){lowering->source, self->graph->nodes[node->inputs[0]].index};
    io->next_keys = (px_port){lowering->source,
                              lowering->next_keys + (node->index - 1) * (lowering->staleness + 1)};
    io->most_keys = node->shape.dims[0];
  }
  const px_exchange_spec spec = {lowering->client,    tables,
                                 self->n_exchanged,   gradients != NULL,
                                 lowering->staleness, px_lr_factor};
  return px_exchange_add(lowering->source->set, spec, &self->exchange, err);
}

static px_status feed(const lowerer *self, px_node *to, uint32_t slot, px_value value,
                      px_error *err) {
  const px_graph_node *from = &self->graph->nodes[value];
  to->inputs[slot].max_shape = from->shape;
  px_port port = self->ports[value];
  if (port.node == self->lowering->source && px_input_device(to, slot) &&
      !to->inputs[slot].unread) {
    port = px_queue_source_upload(port.node, port.output);
    port.node->outputs[port.output].name = from->name;
  }
  if (port.node) return px_set_connect(port, to, slot, err);
  to->inputs[slot].store_key = from->name;
  const bool pulled = from->kind == PX_VALUE_WEIGHT && exchanges_dense(self->lowering);
  return pulled ? px_set_order(self->exchange.recv, to, err) : PX_OK;
}

/* Asks the device whether it has the operator. A view stays with its input, and the bodies of
 * branches and loops on the host. */
static px_status place(lowerer *self, const px_set *set, const px_graph_node *op,
                       px_kernel_spec *spec, px_error *err) {
  px_device *device = self->lowering->device;
  if (!device || set->caller) return PX_OK;
  if (!spec->kernel->run) {
    const px_port viewed = self->ports[*op->inputs];
    spec->device =
        viewed.node ? px_port_device(viewed)
                    : px_store_find(set->store, self->graph->nodes[*op->inputs].name, NULL).device;
    return PX_OK;
  }
  px_tensor *tensors = NULL;
  const px_tensor **in = NULL;
  PX_TAKE(&self->heap, tensors, op->n_inputs, err);
  PX_TAKE(&self->heap, in, op->n_inputs, err);
  for (uint32_t i = 0; i < op->n_inputs; i++)
    tensors[i].shape = spec->inputs[i], in[i] = &tensors[i];
  const px_kernel_args args = {in, op->n_inputs, &(px_tensor){op->shape, NULL}, .attributes = op};
  if (device->has(spec->kernel, &args)) spec->device = device;
  return PX_OK;
}

static px_status add_kernel(lowerer *self, px_set *set, px_value value, px_error *err) {
  const px_graph_node *op = &self->graph->nodes[value];
  px_shape *shapes = NULL;
  PX_TAKE(&self->heap, shapes, op->n_inputs, err);
  for (uint32_t i = 0; i < op->n_inputs; i++) shapes[i] = self->graph->nodes[op->inputs[i]].shape;
  const px_kernel kernel = px_op_kernel(op->op);
  px_kernel_spec spec = {&kernel, op->name, op, op->n_inputs, shapes, .output = op->shape};
  PX_TRY(place(self, set, op, &spec, err));
  const px_port viewed = kernel.run ? (px_port){0} : self->ports[op->inputs[0]];
  if (viewed.node) spec.origin = &viewed.node->outputs[viewed.output];
  if (spec.origin && spec.origin->origin) spec.origin = spec.origin->origin;
  PX_TRY(px_kernel_add(set, spec, &self->ports[value].node, err));
  for (uint32_t i = 0; i < op->n_inputs; i++)
    PX_TRY(feed(self, self->ports[value].node, i, op->inputs[i], err));
  return PX_OK;
}

static void name_output(lowerer *self, px_value value, px_port port) {
  self->ports[value] = port;
  port.node->outputs[port.output].name = self->graph->nodes[value].name;
  port.node->outputs[port.output].max_shape = self->graph->nodes[value].shape;
}

static px_status add_stacks(lowerer *self, const px_graph_node *loop, const px_body *body,
                            px_value exit, px_error *err) {
  const uint32_t n_carried = loop->attributes.control.n_results,
                 n_scans = loop->attributes.control.n_scans;
  for (uint32_t i = 0; i < n_scans + (loop->attributes.control.keeps_tape ? n_carried : 0); i++) {
    const px_value kept = i < n_scans ? self->graph->nodes[exit].inputs[1 + n_carried + i]
                                      : px_part_of(px_body_entrance(self->graph, exit),
                                                   PX_LOOP_CONTROLS + i - n_scans);
    px_node *stack = NULL;
    PX_TRY(px_stack_add(body, i, i < n_scans, self->graph->nodes[kept].shape, &stack, err));
    PX_TRY(feed(self, stack, 0, kept, err));
  }
  return PX_OK;
}

static px_status add_values(lowerer *self, px_set *set, px_value first, px_value end,
                            px_error *err);

/* Inside the body, the entrance stands in for what it captures. */
static px_status add_body(lowerer *self, const px_graph_node *call, px_node *caller, px_value exit,
                          px_error *err) {
  const px_value entrance = px_body_entrance(self->graph, exit);
  uint32_t n_captured = 0;
  const px_value *captures = px_body_captures(self->graph, &self->heap, exit, &n_captured);
  if (!captures) return PX_OUT_OF_MEMORY(err);
  px_port *outside = NULL;
  PX_TAKE(&self->heap, outside, n_captured, err);
  px_body body;
  PX_TRY(px_body_add(caller, n_captured, &body, err));
  self->ports[entrance].node = body.entrance;
  for (uint32_t i = 0; i < n_captured; i++) {
    PX_TRY(feed(self, body.gather, i, captures[i], err));
    outside[i] = self->ports[captures[i]];
    name_output(self, captures[i],
                (px_port){body.entrance, body.entrance->n_outputs - n_captured + i});
  }
  PX_TRY(add_values(self, body.set, entrance + 1, exit, err));
  for (uint32_t i = 0; i < body.exit->n_inputs; i++)
    PX_TRY(feed(self, body.exit, i, self->graph->nodes[exit].inputs[i], err));
  if (call->kind == PX_VALUE_LOOP) PX_TRY(add_stacks(self, call, &body, exit, err));
  for (uint32_t i = 0; i < n_captured; i++) self->ports[captures[i]] = outside[i];
  return PX_OK;
}

static px_status add_switch(lowerer *self, px_set *set, px_value value, px_error *err) {
  const px_graph_node *call = &self->graph->nodes[value];
  const px_attributes *given = &call->attributes;
  const uint32_t n_results = given->control.n_results,
                 n_tapes = given->control.keeps_tape ? n_results : 0;
  const px_switch_spec spec = {call->name, call->kind == PX_VALUE_LOOP, n_results,
                               given->control.n_scans + n_tapes};
  PX_TRY(px_switch_add(set, spec, &self->ports[value].node, err));
  px_node *node = self->ports[value].node;
  for (uint32_t i = 0; i < call->n_inputs; i++)
    PX_TRY(i < node->n_inputs ? feed(self, node, i, call->inputs[i], err)
                              : add_body(self, call, node, call->inputs[i], err));
  return PX_OK;
}

static px_status add_values(lowerer *self, px_set *set, px_value first, px_value end,
                            px_error *err) {
  for (px_value value = first; value < end; value++) {
    const px_graph_node *node = &self->graph->nodes[value];
    px_node *whole = node->kind == PX_VALUE_PART ? self->ports[node->inputs[0]].node : NULL;
    if (node->kind == PX_VALUE_INPUT)
      name_output(self, value, (px_port){self->lowering->source, node->index});
    if (node->kind == PX_VALUE_TABLE) self->ports[value].node = self->exchange.recv;
    if (node->kind == PX_VALUE_OP) PX_TRY(add_kernel(self, set, value, err));
    if (node->kind == PX_VALUE_BRANCH || node->kind == PX_VALUE_LOOP)
      PX_TRY(add_switch(self, set, value, err));
    if (whole && node->index < whole->n_outputs)
      name_output(self, value, (px_port){whole, node->index});
    if (node->kind == PX_VALUE_ENTRANCE) value += node->index; /* its switch adds it */
  }
  return PX_OK;
}

static px_status feed_dense(void *context, px_node *to, uint32_t slot, uint32_t gradient,
                            px_error *err) {
  const lowerer *self = context;
  return feed(self, to, slot, self->dense[gradient], err);
}

/* The buckets pack their own gradients, each as soon as it can. Whatever reads a weight leads to
 * one of them, to the push or to a result, unless nothing needs it. */
static px_status add_dense_update(lowerer *self, px_error *err) {
  const px_lowering *lowering = self->lowering;
  const px_graph_node *whole = &self->graph->nodes[lowering->gradients->dense];
  px_set *set = lowering->source->set;
  px_params *params = lowering->params;
  const bool is_packed =
      whole->kind == PX_VALUE_OP && whole->op == PX_OP_PACK && !params->local.of.device;
  const uint32_t count = is_packed ? whole->n_inputs : 1;
  const size_t n_earlier = set->n_nodes;
  self->dense = is_packed ? whole->inputs : &lowering->gradients->dense;
  px_shape *shapes = NULL;
  PX_TAKE(&self->heap, shapes, count, err);
  for (uint32_t i = 0; i < count; i++) shapes[i] = self->graph->nodes[self->dense[i]].shape;
  const px_dense_step step = {&params->local,
                              params->optimizer.dense_lr,
                              &params->optimizer.schedule,
                              self->ports[lowering->row_weights],
                              shapes,
                              count,
                              feed_dense,
                              self};
  px_node *recv = NULL;
  PX_TRY(px_dense_actors_add(set, &step, &recv, err));
  for (size_t i = 0; i < n_earlier; i++)
    if (lowering->runs_unneeded || !set->nodes[i]->kind->pure)
      PX_TRY(px_set_order(set->nodes[i], recv, err));
  for (uint32_t i = 0; i < lowering->n_results; i++)
    PX_TRY(px_set_order(self->ports[lowering->results[i]].node, recv, err));
  return PX_OK;
}

static px_status lower(lowerer *self, px_error *err) {
  const px_graph *graph = self->graph;
  const px_lowering *lowering = self->lowering;
  PX_TAKE(&self->heap, self->ports, graph->n_nodes, err);
  if (graph->n_tables || exchanges_dense(lowering)) PX_TRY(add_exchange(self, err));
  PX_TRY(add_values(self, lowering->source->set, 0, (px_value)graph->n_nodes, err));
  for (uint32_t i = 0; i < lowering->n_results; i++)
    PX_TRY(px_set_result(self->ports[lowering->results[i]], i, err));
  if (!lowering->gradients) return PX_OK;
  px_port gradients[PX_MAX_TABLES];
  for (uint32_t i = 0; i < self->n_exchanged; i++) gradients[i] = self->ports[self->pushed[i]];
  if (self->n_exchanged)
    PX_TRY(
        px_exchange_add_push(&self->exchange, gradients, self->ports[lowering->row_weights], err));
  return exchanges_dense(lowering) ? PX_OK : add_dense_update(self, err);
}

px_status px_graph_lower(const px_graph *graph, const px_lowering *lowering, px_error *err) {
  PX_TRY(px_graph_check(graph, err));
  lowerer self = {.graph = graph, .lowering = lowering};
  const px_status status = lower(&self, err);
  px_heap_free(&self.heap);
  return status;
}
