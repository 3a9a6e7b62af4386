/* Walks an ONNX graph's nodes. Names are a stack, so those of an If or Loop body go when it ends.
 */
#include "worker/models/onnx/translator.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <string.h>

static uint64_t hash_of(const char *name) { return px_hash_bytes(name, strlen(name), 0); }

void px_translator_bind(px_translator *self, const char *name, px_typed typed) {
  if (self->n_names == self->capacity) {
    px_named *more = px_graph_take(self->graph, 2 * self->capacity + 64, sizeof *more);
    if (!more) return;
    if (self->names) memcpy(more, self->names, self->n_names * sizeof *more);
    self->names = more;
    self->capacity = 2 * self->capacity + 64;
  }
  if (px_graph_is_float(self->graph, typed.value)) typed.type = PX_ONNX_FLOAT;
  self->names[self->n_names++] = (px_named){name, hash_of(name), typed};
}

static px_typed find_among(const px_translator *self, const char *name, size_t first, size_t end) {
  const uint64_t hash = hash_of(name);
  while (end-- > first)
    if (self->names[end].hash == hash && strcmp(self->names[end].name, name) == 0)
      return self->names[end].typed;
  return (px_typed){PX_NO_VALUE, 0};
}

px_typed px_translator_find(const px_translator *self, const char *name) {
  return find_among(self, name, 0, self->n_names);
}

px_typed px_translator_constant(px_translator *self, const px_onnx_tensor *tensor) {
  px_graph *graph = self->graph;
  px_tensor read;
  if (graph->failure.status != PX_OK ||
      px_onnx_tensor_read(&graph->heap, tensor, &read, &graph->failure) != PX_OK)
    return (px_typed){PX_NO_VALUE, 0};
  return (px_typed){px_graph_tensor(graph, read.shape, read.data), tensor->data_type};
}

static px_typed require(const px_translator *self, const px_onnx_graph *graph, const char *name) {
  const px_typed found = px_translator_find(self, name);
  if (found.value != PX_NO_VALUE) return found;
  if (px_onnx_producer(graph, name))
    px_graph_fail(self->graph,
                  "\"%s\" is used before it is made: the graph has a cycle, or is out of order",
                  name);
  else
    px_graph_fail(self->graph, "nothing makes \"%s\"", name);
  return found;
}

static void add_node(px_translator *self, const px_onnx_graph *graph, const px_onnx_node *node) {
  const px_operator *entry = self->find_operator(node);
  px_typed *inputs = px_graph_take(self->graph, node->n_input + 1, sizeof *inputs),
           *outputs = px_graph_take(self->graph, node->n_output + 1, sizeof *outputs);
  if (!inputs || !outputs) return;
  if (!entry || !node->n_output || node->n_input < entry->least_inputs ||
      node->n_input > entry->most_inputs) {
    px_graph_fail(self->graph, "it cannot take %zu inputs and give %zu outputs", node->n_input,
                  node->n_output);
    return;
  }
  for (size_t i = 0; i < node->n_input; i++)
    inputs[i] = *node->input[i] || i < entry->least_inputs ? require(self, graph, node->input[i])
                                                           : (px_typed){PX_NO_VALUE, 0};
  for (size_t i = 0; i < node->n_output; i++)
    outputs[i] = (px_typed){PX_NO_VALUE, entry->gives ? entry->gives : inputs->type};
  if (self->graph->failure.status != PX_OK) return;
  self->graph->origin = *node->name ? node->name : node->output[0];
  outputs->value = entry->translate(
      &(px_node_in){self, self->graph, graph, node, entry->function, inputs, outputs});
  for (size_t i = 0; i < node->n_output; i++) {
    if (!*node->output[i]) continue;
    if (outputs[i].value == PX_NO_VALUE)
      px_graph_fail(self->graph, "its output %zu is not supported", i + 1);
    px_translator_bind(self, node->output[i], outputs[i]);
  }
}

px_typed *px_translator_add(px_translator *self, const px_onnx_graph *graph, size_t n_bound) {
  const size_t end = self->n_names;
  if (self->graph->failure.status != PX_OK) return NULL;
  for (size_t i = 0; i < graph->n_initializer; i++)
    if (find_among(self, graph->initializer[i]->name, end - n_bound, end).value == PX_NO_VALUE)
      px_translator_bind(self, graph->initializer[i]->name,
                         px_translator_constant(self, graph->initializer[i]));
  for (size_t i = 0; self->graph->failure.status == PX_OK && i < graph->n_node; i++) {
    const px_onnx_node *node = graph->node[i];
    add_node(self, graph, node);
    if (self->graph->failure.status == PX_OK || self->blamed) continue;
    self->blamed = true;
    px_error_prefix(&self->graph->failure, "%.40s \"%.100s\": ", node->op_type,
                    *node->name || !node->n_output ? node->name : node->output[0]);
  }
  self->graph->origin = NULL;
  px_typed *outputs = px_graph_take(self->graph, graph->n_output, sizeof *outputs);
  for (size_t i = 0; outputs && i < graph->n_output; i++)
    outputs[i] = require(self, graph, graph->output[i]->name);
  return self->graph->failure.status == PX_OK ? outputs : NULL;
}

float px_float_attribute(const px_node_in *in, const char *name, float fallback) {
  const px_onnx_attribute *found = px_onnx_attribute_of(in->node, name);
  return found ? found->f : fallback;
}

uint32_t px_enum_attribute(const px_node_in *in, const char *name, const char *const *choices) {
  const px_onnx_attribute *found = px_onnx_attribute_of(in->node, name);
  if (!found || !found->s.len) return 0;
  const px_span text = {(const char *)found->s.data, found->s.len};
  for (uint32_t i = 0; choices[i]; i++)
    if (px_span_is(text, choices[i])) return i;
  px_graph_fail(in->graph, "its %s cannot be \"%.*s\"", name, PX_SPAN_ARGS(text));
  return 0;
}

px_value px_list_input(const px_node_in *in, size_t input, const char *name) {
  const px_onnx_attribute *found = px_onnx_attribute_of(in->node, name);
  return found ? px_integers(in->graph, found->ints, found->n_ints) : px_input_at(in, input);
}

px_value px_translator_gather(const px_node_in *in, px_value x, px_value indices, int64_t axis) {
  const px_translator *self = in->translator;
  const px_value rows = self->look_up && (axis == 0 || axis == -2)
                            ? self->look_up(self->context, x, indices)
                            : PX_NO_VALUE;
  return rows != PX_NO_VALUE ? rows : px_gather(in->graph, x, indices, axis);
}
