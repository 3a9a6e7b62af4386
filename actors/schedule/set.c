/* Builds and frees actor sets. */
#include "actors/schedule/set.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "actors/schedule/run.h"

px_status px_set_new(px_pool *pool, const px_store *store, px_set **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  (*out)->pool = pool;
  (*out)->store = store;
  return PX_OK;
}

static void free_node(px_node *node) {
  if (node->state && node->kind->clean_up) node->kind->clean_up(node);
  free(node->state);
  free(node->inputs);
  free(node->outputs);
  free(node->in);
  free(node);
}

void px_set_free(px_set **set) {
  px_set *self = *set;
  if (!self) return;
  px_run_free(&self->run);
  for (size_t i = 0; i < self->n_nodes; i++) free_node(self->nodes[i]);
  free(self->nodes);
  free(self->arrows);
  free(self);
  *set = NULL;
}

px_status px_set_add(px_set *set, px_node_spec spec, px_node **out, px_error *err) {
  PX_RESERVE(set->nodes, set->node_capacity, set->n_nodes + 1, err);
  PX_ALLOC(*out, 1, err);
  px_node *node = *out;
  *node = (px_node){.id = (uint32_t)set->n_nodes,
                    .kind = spec.kind,
                    .set = set,
                    .n_inputs = spec.n_inputs,
                    .n_outputs = spec.n_outputs};
  set->nodes[set->n_nodes++] = node;
  px_text_copy(node->name, sizeof node->name, px_span_of(spec.name));
  PX_ALLOC(node->inputs, spec.n_inputs, err);
  PX_ALLOC(node->in, spec.n_inputs, err);
  PX_ALLOC(node->outputs, spec.n_outputs, err);
  if (spec.state_bytes && !(node->state = calloc(1, spec.state_bytes)))
    return PX_OUT_OF_MEMORY(err);
  return PX_OK;
}

px_status px_set_add_arrow(px_set *set, px_arrow arrow, px_error *err) {
  PX_RESERVE(set->arrows, set->arrow_capacity, set->n_arrows + 1, err);
  set->arrows[set->n_arrows++] = arrow;
  return PX_OK;
}

px_status px_set_connect(px_port from, const px_node *to, uint32_t slot, px_error *err) {
  return px_set_add_arrow(to->set,
                          (px_arrow){PX_ARROW_DATA, from.node->id, from.output, to->id, slot}, err);
}

px_status px_set_order(const px_node *before, const px_node *after, px_error *err) {
  return px_set_add_arrow(after->set, (px_arrow){PX_ARROW_CONTROL, before->id, 0, after->id, 0},
                          err);
}

px_status px_set_result(px_port from, uint32_t position, px_error *err) {
  /* It points at the output actor once there is one. */
  return px_set_add_arrow(
      from.node->set, (px_arrow){PX_ARROW_RESULT, from.node->id, from.output, 0, position}, err);
}

px_status px_set_route(const px_node *from, const px_node *to, px_error *err) {
  return px_set_add_arrow(to->set, (px_arrow){PX_ARROW_POST, from->id, 0, to->id, 0}, err);
}
