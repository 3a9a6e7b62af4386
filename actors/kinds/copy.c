/* A copy's pinned block is its own, and is free again when the step has ended. */
#include "actors/kinds/copy.h"

#include "actors/kinds/memory.h"
#include "actors/set/run.h"

#include <stdio.h>
#include <string.h>

static px_status upload(px_node *node, px_error *err) {
  const px_tensor *from = node->in[0];
  const size_t size = px_shape_bytes(&from->shape);
  px_block *pinned = node->state;
  PX_TRY(px_node_shape_output(node, 0, &from->shape, err));
  if (!size) return PX_OK;
  PX_TRY(px_block_pin(pinned, node->device, size, err));
  memcpy(pinned->data, from->data, size);
  node->device->copy(node->stream, node->outputs[0].tensor.data, pinned->data, size, true);
  return PX_OK;
}

static px_status download(px_node *node, px_error *err) {
  const px_tensor *from = node->in[0];
  const size_t size = px_shape_bytes(&from->shape);
  px_block *pinned = node->state;
  PX_TRY(px_block_pin(pinned, node->stream_device, size, err));
  node->outputs[0].tensor = (px_tensor){from->shape, pinned->data};
  if (!size) return PX_OK;
  node->stream_device->copy(node->stream, pinned->data, from->data, size, false);
  return px_node_await_stream(node);
}

static void clean_up(px_node *node) { px_block_free(node->state); }

px_status px_copy_add(px_set *set, const char *what, px_shape max_shape, px_device *from,
                      px_device *to, px_node **out, px_error *err) {
  static const px_kind up = {.name = "copy", .fire = upload, .clean_up = clean_up, .pure = true},
                       down = {
                           .name = "copy", .fire = download, .clean_up = clean_up, .pure = true};
  char name[2 * PX_NAME_BYTES];
  snprintf(name, sizeof name, "%s to %s", what, to ? to->name : "host");
  PX_TRY(px_set_add(set, (px_node_spec){to ? &up : &down, name, 1, 1, sizeof(px_block)}, out, err));
  px_node *node = *out;
  node->inputs[0].max_shape = node->outputs[0].max_shape = max_shape;
  node->outputs[0].borrowed = !to;
  node->device = to;
  return px_node_open_stream(node, to ? to : from, true, err);
}

static px_status await_stream(px_node *node, px_error *err) {
  (void)err;
  return px_node_await_stream(node);
}

px_status px_sync_add(px_set *set, px_device *device, px_error *err) {
  static const px_kind kind = {.name = "sync", .fire = await_stream};
  px_node *sync = NULL;
  PX_TRY(px_set_add(set, (px_node_spec){&kind, device->name, 0, 0, 0}, &sync, err));
  for (size_t i = 0; i < sync->id; i++)
    if (set->nodes[i]->shares_stream && set->nodes[i]->stream_device == device)
      PX_TRY(px_set_order(set->nodes[i], sync, err));
  return px_node_open_stream(sync, device, true, err);
}
