/* The arena and the pool of one set. */
#include "actors/kinds/memory.h"

#include "actors/base/memory.h"
#include "actors/base/recycler.h"

#include <inttypes.h>

typedef struct {
  char *arena;
  size_t arena_bytes;
  px_recycler *pool;
  px_tensor **pooled;
  size_t n_pooled, pooled_capacity;
} manager;

static px_status fire_allocate(px_node *node, px_error *err) {
  manager *self = node->state;
  /* The arena is mapped by the first step, so a set that is only inspected costs nothing. */
  if (!self->arena) self->arena = px_pages_map(self->arena_bytes, true);
  if (self->arena) return PX_OK;
  return PX_FAIL(err, PX_NO_MEMORY,
                 "no memory for a step's %zu MB of tensors\n  Use a smaller batch.",
                 self->arena_bytes >> 20);
}

static px_status fire_free(px_node *node, px_error *err) {
  (void)err;
  const manager *self = node->set->memory->state;
  for (size_t i = 0; i < self->n_pooled; i++) {
    px_recycler_give(self->pooled[i]->data);
    self->pooled[i]->data = NULL;
  }
  return PX_OK;
}

static void clean_up(px_node *node) {
  manager *self = node->state;
  px_pages_unmap(self->arena, self->arena_bytes);
  px_recycler_free(&self->pool);
  free(self->pooled);
}

px_status px_memory_add(px_set *set, px_node **release, px_error *err) {
  static const px_kind allocate = {.name = "memory", .fire = fire_allocate, .clean_up = clean_up};
  static const px_kind give_back = {.name = "memory", .fire = fire_free};
  PX_TRY(px_set_add(set, (px_node_spec){&allocate, "allocate", 0, 0, sizeof(manager)}, &set->memory,
                    err));
  return px_set_add(set, (px_node_spec){&give_back, "free", 0, 0, 0}, release, err);
}

px_status px_memory_reserve(px_set *set, size_t arena_bytes, px_error *err) {
  manager *self = set->memory->state;
  self->arena_bytes = arena_bytes;
  for (size_t i = 0; i < set->n_nodes; i++)
    for (uint32_t j = 0; j < set->nodes[i]->n_outputs; j++) {
      px_output *output = &set->nodes[i]->outputs[j];
      if (output->borrowed || px_output_in_arena(output)) continue;
      PX_RESERVE(self->pooled, self->pooled_capacity, self->n_pooled + 1, err);
      self->pooled[self->n_pooled++] = &output->tensor;
    }
  return px_recycler_new(NULL, &self->pool, err);
}

px_status px_node_size_output(px_node *node, uint32_t output, int64_t rows, px_error *err) {
  const manager *self = node->set->memory->state;
  px_output *out = &node->outputs[output];
  out->tensor.shape = out->plan;
  out->tensor.shape.dims[0] = rows;
  if (!px_output_in_arena(out)) {
    out->tensor.data = px_recycler_take(self->pool, px_shape_bytes(&out->tensor.shape));
    return out->tensor.data ? PX_OK : PX_OUT_OF_MEMORY(err);
  }
  out->tensor.data = self->arena + out->arena_offset;
  if (rows <= out->plan.dims[0]) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "actor \"%s\" would write %" PRId64 " rows, but was planned for %" PRId64,
                 node->name, rows, out->plan.dims[0]);
}
