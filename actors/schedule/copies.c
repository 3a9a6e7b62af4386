/* A tensor is copied once to each other device that reads it. The store is in host memory. */
#include "actors/schedule/passes.h"

#include "actors/kinds/copy.h"

/* The copy that an earlier arrow already asked for, if any. */
static px_node *find_copy(const px_set *set, size_t n_own_nodes, const px_arrow *wanted,
                          const px_device *device) {
  PX_EACH_ARROW (arrow, set) {
    if (arrow->type == PX_ARROW_DATA && arrow->to >= n_own_nodes && arrow->from == wanted->from &&
        arrow->output == wanted->output && set->nodes[arrow->to]->device == device)
      return set->nodes[arrow->to];
  }
  return NULL;
}

static px_status copy_along(px_set *set, size_t n_own_nodes, size_t index, px_error *err) {
  const px_arrow arrow = set->arrows[index];
  if (!px_arrow_carries(&arrow)) return PX_OK;
  px_node *from = set->nodes[arrow.from];
  const px_node *to = set->nodes[arrow.to];
  if (from->device == to->device || to->inputs[arrow.slot].unread) return PX_OK;
  px_node *copy = find_copy(set, n_own_nodes, &arrow, to->device);
  if (!copy) {
    PX_TRY(px_copy_add(set, from->name, from->outputs[arrow.output].max_shape, from->device,
                       to->device, &copy, err));
    PX_TRY(px_set_connect((px_port){from, arrow.output}, copy, 0, err));
  }
  set->arrows[index].from = copy->id;
  set->arrows[index].output = 0;
  return PX_OK;
}

static px_status copy_from_store(px_set *set, px_node *reader, uint32_t slot, px_error *err) {
  px_input *input = &reader->inputs[slot];
  if (!reader->device || !input->store_key || input->unread) return PX_OK;
  px_node *copy = NULL;
  PX_TRY(px_copy_add(set, input->store_key, input->max_shape, NULL, reader->device, &copy, err));
  PX_TRY(px_set_read_store_like(copy, reader, slot, err));
  input->store_key = NULL;
  return px_set_connect((px_port){copy, 0}, reader, slot, err);
}

px_status px_set_insert_copies(px_set *set, px_error *err) {
  const size_t n_own_nodes = set->n_nodes, n_own_arrows = set->n_arrows;
  for (size_t i = 0; i < n_own_arrows; i++) PX_TRY(copy_along(set, n_own_nodes, i, err));
  for (size_t i = 0; i < n_own_nodes; i++)
    for (uint32_t slot = 0; slot < set->nodes[i]->n_inputs; slot++)
      PX_TRY(copy_from_store(set, set->nodes[i], slot, err));
  return PX_OK;
}
