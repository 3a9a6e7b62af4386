/* A first-in, first-out list of borrowed tensors. */
#include "actors/kinds/host_source.h"

#include "actors/base/memory.h"

typedef struct {
  px_tensor *tensors;
  size_t n_taken, count, capacity;
} host_queue;

static px_status fire(px_node *node, px_error *err) {
  host_queue *self = node->state;
  if (self->n_taken == self->count)
    return PX_FAIL(err, PX_INVALID, "actor \"%s\" was handed fewer inputs than the loop has steps",
                   node->name);
  for (uint32_t i = 0; i < node->n_outputs; i++)
    node->outputs[i].tensor = self->tensors[self->n_taken++];
  if (self->n_taken == self->count) self->n_taken = self->count = 0;
  return PX_OK;
}

static void clean_up(px_node *node) { free(((host_queue *)node->state)->tensors); }

px_status px_host_source_add(px_set *set, const px_shape *max_shapes, uint32_t n_outputs,
                             px_node **out, px_error *err) {
  static const px_kind kind = {.name = "host-queue source", .fire = fire, .clean_up = clean_up};
  PX_TRY(
      px_set_add(set, (px_node_spec){&kind, "inputs", 0, n_outputs, sizeof(host_queue)}, out, err));
  for (uint32_t i = 0; i < n_outputs; i++)
    (*out)->outputs[i] = (px_output){.max_shape = max_shapes[i], .borrowed = true};
  return PX_OK;
}

px_status px_host_source_push(px_node *source, const px_tensor *tensors, px_error *err) {
  host_queue *self = source->state;
  for (uint32_t i = 0; i < source->n_outputs; i++) {
    const px_shape *max_shape = &source->outputs[i].max_shape;
    px_shape allowed = *max_shape;
    if (max_shape->dims[0] == PX_UNBOUNDED || px_rows(&tensors[i]) < max_shape->dims[0])
      allowed.dims[0] = px_rows(&tensors[i]);
    if (px_shape_equal(&allowed, &tensors[i].shape)) continue;
    return PX_FAIL(err, PX_INVALID, "input %u is %s, but must fit %s", i,
                   PX_SHAPE_TEXT(&tensors[i].shape), PX_SHAPE_TEXT(max_shape));
  }
  PX_RESERVE(self->tensors, self->capacity, self->count + source->n_outputs, err);
  for (uint32_t i = 0; i < source->n_outputs; i++) self->tensors[self->count++] = tensors[i];
  return PX_OK;
}
