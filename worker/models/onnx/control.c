/* The ONNX operators that have bodies. */
#include "actors/base/hash.h"
#include "worker/graph/bodies.h"
#include "worker/models/onnx/bags.h"

static const px_onnx_graph *body_of(const px_node_in *in, const char *name, size_t n_inputs,
                                    size_t least_outputs) {
  const px_onnx_attribute *found = px_onnx_attribute_of(in->node, name);
  if (in->translator->depth == PX_MAX_NESTING)
    return px_graph_fail(in->graph, "bodies are nested more than %d deep", PX_MAX_NESTING), NULL;
  if (found && found->g && found->g->n_input == n_inputs && found->g->n_output >= least_outputs)
    return found->g;
  return px_graph_fail(in->graph, "its %s is missing, or has the wrong number of inputs or outputs",
                       name),
         NULL;
}

/* Adds the nodes, with these values for the body's inputs. Returns its outputs, or NULL. */
static px_typed *add_inside(const px_node_in *in, const px_onnx_graph *body, const px_typed *inputs,
                            bool nested) {
  px_translator *self = in->translator;
  const size_t n_outside = self->n_names;
  const char *origin = in->graph->origin;
  for (size_t i = 0; inputs && i < body->n_input; i++)
    px_translator_bind(self, body->input[i]->name, inputs[i]);
  self->depth += nested;
  px_typed *outputs = px_translator_add(self, body, body->n_input);
  self->depth -= nested;
  self->n_names = n_outside;
  in->graph->origin = origin;
  return outputs;
}

static px_value leave(px_graph *graph, px_value entrance, const px_typed *results, size_t count) {
  px_value *values = results ? px_graph_take(graph, count, sizeof *values) : NULL;
  for (size_t i = 0; values && i < count; i++) values[i] = results[i].value;
  return values ? px_body_leave(graph, entrance, values, (uint32_t)count) : PX_NO_VALUE;
}

/* With a constant condition only one side is added, as the other need not fit the shapes. */
static px_value branch(const px_node_in *in) {
  const size_t count = in->node->n_output;
  const px_onnx_graph *sides[] = {body_of(in, "then_branch", 0, count),
                                  body_of(in, "else_branch", 0, count)};
  if (!sides[0] || !sides[1]) return PX_NO_VALUE;
  double truth = 0;
  const bool settled = px_constant_number(in->graph, px_input_at(in, 0), &truth);
  const px_typed *results = settled ? add_inside(in, sides[truth == 0], NULL, false) : NULL;
  px_value exits[2], whole = PX_NO_VALUE;
  for (size_t side = 0; !settled && side < 2; side++) {
    const px_value entrance = px_body_enter(in->graph);
    exits[side] =
        leave(in->graph, entrance, results = add_inside(in, sides[side], NULL, true), count);
  }
  if (!settled) whole = px_graph_branch(in->graph, px_input_at(in, 0), exits[0], exits[1]);
  for (uint32_t i = 0; results && i < count; i++)
    in->outputs[i] = (px_typed){settled ? results[i].value : px_part_of(whole, i), results[i].type};
  return in->outputs->value;
}

/* Returns its outputs, or NULL. */
static px_typed *add_loop_body(const px_node_in *in, const px_onnx_graph *body,
                               const px_value *inputs, bool reshapes, px_value *entrance) {
  px_graph *graph = in->graph;
  px_translator *self = in->translator;
  px_typed *parts = px_graph_take(graph, body->n_input, sizeof *parts);
  *entrance = px_body_enter_loop(graph, inputs + PX_LOOP_CONTROLS, reshapes,
                                 (uint32_t)body->n_input - PX_LOOP_CONTROLS);
  if (!parts) return NULL;
  for (uint32_t i = 0; i < body->n_input; i++)
    parts[i] = (px_typed){px_part_of(*entrance, i), i == 0   ? PX_ONNX_INT64
                                                    : i == 1 ? PX_ONNX_BOOL
                                                             : in->inputs[i].type};
  const px_value rng_seed = self->rng_seed;
  if (self->purpose == PX_TO_TRAIN) /* each iteration drops other items */
    self->rng_seed = px_multiply(graph, px_add(graph, rng_seed, parts->value),
                                 px_integer(graph, (int64_t)(PX_GOLDEN >> 1 | 1)));
  px_typed *results = add_inside(in, body, parts, true);
  self->rng_seed = rng_seed;
  if (results && px_input_at(in, 1) == PX_NO_VALUE) results->value = inputs[1];
  return results;
}

/* The body is first added as if the carried values kept their shapes. */
static px_value loop(const px_node_in *in) {
  px_graph *graph = in->graph;
  const size_t n_inputs =
                   in->node->n_input > PX_LOOP_CONTROLS ? in->node->n_input : PX_LOOP_CONTROLS,
               n_carried = n_inputs - PX_LOOP_CONTROLS;
  const px_onnx_graph *body = body_of(
      in, "body", n_inputs, 1 + (n_carried > in->node->n_output ? n_carried : in->node->n_output));
  px_value *inputs = px_graph_take(graph, n_inputs, sizeof *inputs), entrance;
  if (!body || !inputs) return PX_NO_VALUE;
  for (size_t i = 0; i < n_inputs; i++)
    if ((inputs[i] = px_input_at(in, i)) == PX_NO_VALUE)
      inputs[i] = i < PX_LOOP_CONTROLS ? px_integer(graph, i ? 1 : INT64_MAX)
                                       : px_graph_fail(graph, "it lacks an input");
  const px_typed *results = add_loop_body(in, body, inputs, false, &entrance);
  bool reshapes = false;
  for (size_t i = 0; results && i < n_carried; i++) {
    const px_value first = inputs[PX_LOOP_CONTROLS + i];
    reshapes |= px_graph_knows_shape(graph, first) &&
                !px_graph_same_shape(graph, first, results[1 + i].value);
  }
  if (reshapes) {
    graph->n_nodes = entrance;
    results = add_loop_body(in, body, inputs, true, &entrance);
  }
  const px_value whole = px_graph_loop(graph, inputs, (uint32_t)n_inputs,
                                       leave(graph, entrance, results, body->n_output));
  for (uint32_t i = 0; results && i < in->node->n_output; i++)
    in->outputs[i] = (px_typed){px_part_of(whole, i + (i >= n_carried)), results[1 + i].type};
  return in->outputs->value;
}

const px_operator px_control_operators[] = {
    {"If", branch, 1, 1, "then_branch,else_branch", .note = "Bodies nest up to 8 deep."},
    {"Loop", loop, 0, PX_MANY_INPUTS, "body",
     .note = "Up to 1,000,000 iterations. PyTorch's EmbeddingBag becomes one pooled lookup."},
    {PX_BAG, px_bag_translate, 2, PX_BAG_INPUTS, "mean", .own = true},
    {0},
};
