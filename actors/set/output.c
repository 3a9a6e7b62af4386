/* Copies each step's results out of the arena before the step ends. */
#include "actors/set/output.h"

#include "actors/base/memory.h"

#include <string.h>

void px_results_free(px_results *results) {
  for (uint32_t i = 0; i < results->count; i++) free(results->tensors[i].data);
  free(results->tensors);
  free(results->capacities_bytes);
  *results = (px_results){0};
}

static px_status fire(px_node *node, px_error *err) {
  px_results *results = node->state;
  if (results->count != node->n_inputs) { /* the buffers that were handed in do not fit */
    px_results_free(results);
    PX_ALLOC(results->tensors, node->n_inputs, err);
    PX_ALLOC(results->capacities_bytes, node->n_inputs, err);
    results->count = node->n_inputs;
  }
  for (uint32_t i = 0; i < results->count; i++) {
    px_tensor *gathered = &results->tensors[i];
    if (node->set->step.first) {
      gathered->shape = node->in[i]->shape;
      gathered->shape.dims[0] = 0;
    }
    const size_t used = px_shape_bytes(&gathered->shape),
                 more = px_shape_bytes(&node->in[i]->shape);
    char *bytes = gathered->data;
    PX_RESERVE(bytes, results->capacities_bytes[i], used + more, err);
    if (more) memcpy(bytes + used, node->in[i]->data, more);
    gathered->data = bytes;
    gathered->shape.dims[0] += px_rows(node->in[i]);
  }
  return PX_OK;
}

static void clean_up(px_node *node) { px_results_free(node->state); }

px_status px_output_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "output", .fire = fire, .clean_up = clean_up};
  uint32_t n_positions = 0;
  for (size_t i = 0; i < set->n_arrows; i++)
    if (set->arrows[i].type == PX_ARROW_RESULT)
      n_positions = PX_MAX(n_positions, set->arrows[i].slot + 1);
  PX_TRY(px_set_add(set, (px_node_spec){&kind, "output", n_positions, 0, sizeof(px_results)},
                    &set->output, err));
  for (size_t i = 0; i < set->n_arrows; i++) {
    px_arrow *arrow = &set->arrows[i];
    if (arrow->type != PX_ARROW_RESULT) continue;
    arrow->to = set->output->id;
    set->output->inputs[arrow->slot].max_shape =
        set->nodes[arrow->from]->outputs[arrow->output].max_shape;
  }
  return PX_OK;
}

void px_output_hand_over(px_node *output, px_results *results) {
  const px_results spare = *results;
  *results = *(px_results *)output->state;
  *(px_results *)output->state = spare;
}
