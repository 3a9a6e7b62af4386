/* A region is a device's arena, or the block of one output that has no maximum size. */
#include "actors/kinds/memory.h"

#include "actors/base/memory.h"

typedef struct {
  px_block block;
  px_device *device;
  bool is_arena;
  size_t planned_bytes;
} region;

typedef struct {
  region *regions;
  size_t n_regions, capacity;
} manager;

static px_status fire_allocate(px_node *node, px_error *err) {
  const manager *self = node->state;
  for (region *it = self->regions; it < self->regions + self->n_regions; it++)
    if (it->is_arena) PX_TRY(px_block_reserve(&it->block, it->device, it->planned_bytes, err));
  return PX_OK;
}

static void clean_up(px_node *node) {
  const manager *self = node->state;
  for (size_t i = 0; i < self->n_regions; i++) px_block_free(&self->regions[i].block);
  free(self->regions);
}

px_status px_memory_add(px_set *set, px_error *err) {
  static const px_kind kind = {.name = "memory", .fire = fire_allocate, .clean_up = clean_up};
  return px_set_add(set, (px_node_spec){&kind, "allocate", 0, 0, sizeof(manager)}, &set->memory,
                    err);
}

static px_status assign_region(manager *self, px_device *device, px_output *output, px_error *err) {
  const bool in_arena = px_output_in_arena(output);
  size_t i = in_arena ? 0 : self->n_regions;
  while (i < self->n_regions && !(self->regions[i].is_arena && self->regions[i].device == device))
    i++;
  PX_RESERVE(self->regions, self->capacity, i + 1, err);
  if (i == self->n_regions)
    self->regions[self->n_regions++] = (region){.device = device, .is_arena = in_arena};
  output->region = i;
  const size_t end = in_arena ? output->arena_offset +
                                    PX_ROUND_UP(px_shape_bytes(&output->max_shape), PX_CACHE_LINE)
                              : 0;
  self->regions[i].planned_bytes = PX_MAX(self->regions[i].planned_bytes, end);
  return PX_OK;
}

px_status px_memory_adopt_plan(px_set *set, px_error *err) {
  for (size_t i = 0; i < set->n_nodes; i++)
    for (px_output *output = set->nodes[i]->outputs;
         output < set->nodes[i]->outputs + set->nodes[i]->n_outputs; output++)
      if (!output->borrowed)
        PX_TRY(assign_region(set->memory->state, set->nodes[i]->device, output, err));
  return PX_OK;
}

size_t px_memory_arena_bytes(const px_set *set) {
  const manager *self = set->memory ? set->memory->state : NULL;
  size_t total = 0;
  for (size_t i = 0; self && i < self->n_regions; i++) total += self->regions[i].planned_bytes;
  return total;
}

px_status px_node_shape_output(px_node *node, uint32_t output, const px_shape *shape,
                               px_error *err) {
  px_output *out = &node->outputs[output];
  region *home = &((manager *)node->set->memory->state)->regions[out->region];
  if (home->is_arena && px_shape_bytes(shape) > px_shape_bytes(&out->max_shape))
    return PX_FAIL(err, PX_INVALID, "actor \"%s\" would write %s, but was planned for %s",
                   node->name, PX_SHAPE_TEXT(shape), PX_SHAPE_TEXT(&out->max_shape));
  out->tensor.shape = *shape;
  if (!home->is_arena)
    PX_TRY(px_block_reserve(&home->block, home->device, px_shape_bytes(shape), err));
  out->tensor.data = home->block.data + out->arena_offset;
  return PX_OK;
}

px_status px_node_size_output(px_node *node, uint32_t output, int64_t rows, px_error *err) {
  px_shape shape = node->outputs[output].max_shape;
  shape.dims[0] = rows;
  return px_node_shape_output(node, output, &shape, err);
}
