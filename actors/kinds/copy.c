/* It stays pending until the device is done, so the memory plan keeps both tensors that long. */
#include "actors/kinds/copy.h"

#include "actors/kinds/memory.h"
#include "actors/set/run.h"

#include <stdio.h>

static px_status fire(px_node *node, px_error *err) {
  const px_tensor *from = node->in[0];
  PX_TRY(px_node_size_output(node, 0, px_rows(from), err));
  node->stream_device->copy(node->stream, node->outputs[0].tensor.data, node->device, from->data,
                            *(px_device **)node->state, px_shape_bytes(&from->shape));
  return px_node_await_stream(node);
}

px_status px_copy_add(px_set *set, const char *what, px_shape max_shape, px_device *from,
                      px_device *to, px_node **out, px_error *err) {
  static const px_kind kind = {.name = "copy", .fire = fire, .pure = true};
  char name[2 * PX_NAME_BYTES];
  snprintf(name, sizeof name, "%s to %s", what, to ? to->name : "host");
  PX_TRY(px_set_add(set, (px_node_spec){&kind, name, 1, 1, sizeof(px_device *)}, out, err));
  px_node *node = *out;
  node->inputs[0].max_shape = node->outputs[0].max_shape = max_shape;
  node->device = to;
  *(px_device **)node->state = from;
  return px_node_open_stream(node, to ? to : from, err);
}
