/* A tensor is copied once to each other place that reads it. From one device to another it goes by
 * way of the host. */
#include "actors/schedule/passes.h"

#include "actors/kinds/copy.h"

#include <string.h>

static bool is_copy_to(const px_node *node, size_t n_own_nodes, const px_device *device) {
  return node->id >= n_own_nodes && node->device == device;
}

/* Moves `port` on to a copy of it, which an earlier arrow may have asked for. */
static px_status copy_port(px_set *set, size_t n_own_nodes, px_port *port, px_device *to,
                           px_error *err) {
  PX_EACH_ARROW (arrow, set) {
    if (arrow->type == PX_ARROW_DATA && arrow->from == port->node->id &&
        arrow->output == port->output && is_copy_to(set->nodes[arrow->to], n_own_nodes, to))
      return *port = (px_port){set->nodes[arrow->to], 0}, PX_OK;
  }
  px_node *copy = NULL;
  PX_TRY(px_copy_add(set, px_output_name(port->node, port->output),
                     port->node->outputs[port->output].max_shape, px_port_device(*port), to, &copy,
                     err));
  PX_TRY(px_set_connect(*port, copy, 0, err));
  *port = (px_port){copy, 0};
  return PX_OK;
}

static px_status copy_along(px_set *set, size_t n_own_nodes, size_t index, px_error *err) {
  const px_arrow arrow = set->arrows[index];
  if (!px_arrow_carries(&arrow) || set->nodes[arrow.to]->inputs[arrow.slot].unread) return PX_OK;
  px_device *wanted = px_input_device(set->nodes[arrow.to], arrow.slot);
  px_port port = {set->nodes[arrow.from], arrow.output};
  while (px_port_device(port) != wanted)
    PX_TRY(copy_port(set, n_own_nodes, &port, px_port_device(port) ? NULL : wanted, err));
  set->arrows[index].from = port.node->id;
  set->arrows[index].output = port.output;
  return PX_OK;
}

/* All readers of a stored tensor come after its writer, so the first one's order serves them all.
 */
static px_status copy_from_store(px_set *set, size_t n_own_nodes, px_node *reader, uint32_t slot,
                                 px_error *err) {
  px_input *input = &reader->inputs[slot];
  if (!input->store_key || input->unread) return PX_OK;
  px_device *wanted = px_input_device(reader, slot),
            *home = px_store_find(set->store, input->store_key, wanted).device;
  if (home == wanted) return PX_OK;
  px_node *copy = NULL;
  for (size_t i = n_own_nodes; i < set->n_nodes && !copy; i++) {
    const char *key = set->nodes[i]->inputs[0].store_key;
    if (key && strcmp(key, input->store_key) == 0 && set->nodes[i]->device == wanted)
      copy = set->nodes[i];
  }
  if (!copy) {
    PX_TRY(px_copy_add(set, input->store_key, input->max_shape, home, wanted, &copy, err));
    PX_TRY(px_set_read_store_like(copy, reader, slot, err));
    copy->inputs[0].on_host = !home;
  }
  input->store_key = NULL;
  return px_set_connect((px_port){copy, 0}, reader, slot, err);
}

static bool is_first_on_its_stream(const px_set *set, const px_node *node) {
  for (size_t i = 0; i < node->id; i++)
    if (set->nodes[i]->stream == node->stream) return false;
  return node->shares_stream;
}

px_status px_set_insert_copies(px_set *set, size_t first_watch, px_error *err) {
  const size_t n_own_nodes = set->n_nodes, n_own_arrows = set->n_arrows;
  for (size_t i = 0; i < n_own_arrows; i++) PX_TRY(copy_along(set, n_own_nodes, i, err));
  for (size_t i = 0; i < n_own_nodes; i++) {
    px_node *reader = set->nodes[(first_watch + i) % n_own_nodes];
    for (uint32_t slot = 0; slot < reader->n_inputs; slot++)
      PX_TRY(copy_from_store(set, n_own_nodes, reader, slot, err));
  }
  for (size_t i = 0, count = set->n_nodes; i < count; i++)
    if (is_first_on_its_stream(set, set->nodes[i]))
      PX_TRY(px_sync_add(set, set->nodes[i]->stream_device, err));
  return PX_OK;
}
