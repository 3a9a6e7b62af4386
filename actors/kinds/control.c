/* The switch owns the state of a call. It, the entrance, the stacks and the exit take turns with
 * it, in the order of their messages. Results are copied out of the body's arena, into one of two
 * blocks each, as an iteration's result may be another's old value. */
#include "actors/kinds/control.h"

#include "actors/base/memory.h"
#include "actors/set/run.h"

#include <inttypes.h>
#include <string.h>

/* A tape is each entry's shape and bytes, then their offsets, then their count. */
typedef struct {
  bool scan;
  px_shape max_shape, shape; /* of an entry */
  char *bytes;
  uint64_t *offsets;
  size_t size, capacity, offset_capacity;
} stack;

typedef struct {
  px_switch_spec spec;
  const px_node *gathers[PX_MAX_BODIES];
  int64_t iteration, n_trips, going;
  px_block *blocks;
  size_t side; /* which of each pair holds the current values */
  stack *stacks;
} call;

static call *call_of(const px_node *inner) { return inner->set->caller->state; }

static px_tensor scalar_at(int64_t *value) { return (px_tensor){px_scalar(PX_I64), value}; }

static px_status read_scalar(const px_node *caller, const px_tensor *tensor, int64_t *value,
                             px_error *err) {
  if (px_items(tensor) != 1)
    return PX_FAIL(err, PX_INVALID,
                   "\"%s\": a condition or a trip count must be one item, but is %s", caller->name,
                   PX_SHAPE_TEXT(&tensor->shape));
  *value = *(const int64_t *)tensor->data;
  return PX_OK;
}

static px_status keep_results(px_node *caller, const px_tensor *const *results, px_error *err) {
  call *self = caller->state;
  self->side ^= 1;
  for (size_t i = 0; i < self->spec.n_results; i++) {
    px_block *block = &self->blocks[2 * i + self->side];
    const size_t size = px_shape_bytes(&results[i]->shape);
    PX_TRY(px_block_reserve(block, NULL, size, err));
    if (size) memcpy(block->data, results[i]->data, size);
    caller->outputs[i].tensor = (px_tensor){results[i]->shape, block->data};
  }
  return PX_OK;
}

static px_status push_bytes(stack *self, const void *bytes, size_t size, px_error *err) {
  PX_RESERVE(self->bytes, self->capacity, self->size + size + sizeof(uint64_t), err);
  if (size) memcpy(self->bytes + self->size, bytes, size);
  self->size = self->scan ? self->size + size : PX_ROUND_UP(self->size + size, sizeof(uint64_t));
  return PX_OK;
}

static px_status close_stack(stack *self, int64_t count, px_tensor *out, px_error *err) {
  if (!self->scan) {
    PX_TRY(push_bytes(self, self->offsets, (size_t)count * sizeof(uint64_t), err));
    PX_TRY(push_bytes(self, &count, sizeof count, err));
    *out = (px_tensor){px_vector(PX_U64, (int64_t)(self->size / sizeof(uint64_t))), self->bytes};
    return PX_OK;
  }
  PX_TRY(push_bytes(self, NULL, 0, err));
  const px_shape *entry = count ? &self->shape : &self->max_shape;
  if (entry->rank == PX_MAX_RANK)
    return PX_FAIL(err, PX_INVALID, "a loop's output would have more than %d axes", PX_MAX_RANK);
  *out = (px_tensor){{entry->dtype, entry->rank + 1, {count}}, self->bytes};
  memcpy(out->shape.dims + 1, entry->dims, entry->rank * sizeof(int64_t));
  return PX_OK;
}

static px_status end_call(px_node *node, px_error *err) {
  call *self = node->state;
  if (!self->spec.loops) return PX_OK;
  px_output *outputs = node->outputs + self->spec.n_results;
  outputs->tensor = scalar_at(&self->iteration);
  for (uint32_t i = 0; i < self->spec.n_stacks; i++)
    PX_TRY(close_stack(&self->stacks[i], self->iteration, &outputs[1 + i].tensor, err));
  return PX_OK;
}

static bool lacks_input(const px_node *node) {
  for (uint32_t i = 0; node && i < node->n_inputs; i++)
    if (px_is_absent(&node->in[i]->shape)) return true;
  return false;
}

static bool goes_on(const call *self) { return self->going && self->iteration < self->n_trips; }

static px_status fire_switch(px_node *node, px_error *err) {
  call *self = node->state;
  if (lacks_input(node) || lacks_input(self->gathers[0]) || lacks_input(self->gathers[1])) {
    for (px_output *output = node->outputs; output < node->outputs + node->n_outputs; output++)
      output->tensor = (px_tensor){px_absent(output->max_shape.dtype), NULL};
    return PX_OK;
  }
  self->iteration = 0;
  PX_TRY(read_scalar(node, node->in[self->spec.loops], &self->going, err));
  if (self->spec.loops) {
    PX_TRY(read_scalar(node, node->in[0], &self->n_trips, err));
    PX_TRY(keep_results(node, node->in + PX_LOOP_CONTROLS, err));
    for (uint32_t i = 0; i < self->spec.n_stacks; i++) self->stacks[i].size = 0;
    if (!goes_on(self)) return end_call(node, err);
  }
  px_run_start_step(node->bodies[!self->going]);
  return PX_PENDING;
}

static px_status fire_entrance(px_node *node, px_error *err) {
  (void)err;
  const px_node *caller = node->set->caller;
  call *self = caller->state;
  const px_node *gather = self->gathers[caller->bodies[0] != node->set];
  px_output *output = node->outputs;
  node->set->step = caller->set->step;
  if (self->spec.loops) {
    output++->tensor = scalar_at(&self->iteration);
    output++->tensor = scalar_at(&self->going);
    for (uint32_t i = 0; i < self->spec.n_results; i++)
      output++->tensor = caller->outputs[i].tensor;
  }
  for (uint32_t i = 0; i < gather->n_inputs; i++) output++->tensor = *gather->in[i];
  return PX_OK;
}

static px_status fire_exit(px_node *node, px_error *err) {
  px_node *caller = node->set->caller;
  call *self = caller->state;
  /* The results may be views of the iteration and the condition, so those change last. */
  int64_t going = 0;
  if (self->spec.loops) PX_TRY(read_scalar(caller, node->in[0], &going, err));
  PX_TRY(keep_results(caller, node->in + self->spec.loops, err));
  self->iteration++;
  self->going = going;
  if (!goes_on(self)) return px_node_wake(caller), PX_OK;
  if (self->iteration == PX_MAX_TRIPS)
    return PX_FAIL(err, PX_INVALID, "\"%s\" has not ended after %d iterations, which is the limit",
                   caller->name, PX_MAX_TRIPS);
  px_run_start_step(node->set);
  return PX_OK;
}

static px_status fire_stack(px_node *node, px_error *err) {
  const call *loop = call_of(node);
  stack *self = *(stack **)node->state;
  const px_tensor *entry = node->in[0];
  if (self->scan && loop->iteration && !px_shape_equal(&entry->shape, &self->shape))
    return PX_FAIL(err, PX_INVALID,
                   "\"%s\": an output is %s in iteration %" PRId64 ", but was %s before",
                   node->set->caller->name, PX_SHAPE_TEXT(&entry->shape), loop->iteration,
                   PX_SHAPE_TEXT(&self->shape));
  self->shape = entry->shape;
  if (!self->scan) {
    PX_RESERVE(self->offsets, self->offset_capacity, (size_t)loop->iteration + 1, err);
    self->offsets[loop->iteration] = self->size;
    PX_TRY(push_bytes(self, &entry->shape, sizeof entry->shape, err));
  }
  return push_bytes(self, entry->data, px_shape_bytes(&entry->shape), err);
}

px_tensor px_tape_entry(const px_tensor *tape, int64_t iteration) {
  const int64_t *count = (const int64_t *)tape->data + px_rows(tape) - 1;
  px_shape *shape = (px_shape *)(void *)((char *)tape->data + count[iteration - *count]);
  return (px_tensor){*shape, shape + 1};
}

static px_status check_switch(const px_node *node, px_error *err) {
  const call *self = node->state;
  uint32_t depth = 1;
  for (const px_set *set = node->set; set->caller; set = set->caller->set) depth++;
  if (depth > PX_MAX_NESTING)
    return PX_FAIL(err, PX_INVALID, "\"%s\" is nested more than %d deep", node->name,
                   PX_MAX_NESTING);
  for (uint32_t i = 0; i <= self->spec.loops; i++)
    if (node->inputs[i].max_shape.dtype != PX_I64)
      return PX_FAIL(err, PX_INVALID, "input %u of \"%s\" must be an integer", i, node->name);
  for (uint32_t branch = 0; branch < 2U - self->spec.loops; branch++) {
    if (!node->bodies[branch])
      return PX_FAIL(err, PX_INVALID, "\"%s\" lacks body %u", node->name, branch);
    const px_input *results = node->bodies[branch]->output->inputs + self->spec.loops;
    for (uint32_t i = 0; i < self->spec.n_results; i++)
      if (results[i].max_shape.dtype != node->outputs[i].max_shape.dtype)
        return PX_FAIL(err, PX_INVALID, "body %u of \"%s\" gives result %u in another type", branch,
                       node->name, i);
  }
  return PX_OK;
}

static void clean_up(px_node *node) {
  call *self = node->state;
  for (size_t i = 0; self->blocks && i < 2 * (size_t)self->spec.n_results; i++)
    px_block_free(&self->blocks[i]);
  for (size_t i = 0; self->stacks && i < self->spec.n_stacks; i++) {
    free(self->stacks[i].bytes);
    free(self->stacks[i].offsets);
  }
  free(self->blocks);
  free(self->stacks);
}

px_status px_switch_add(px_set *set, px_switch_spec spec, px_node **out, px_error *err) {
  static const px_kind kind = {.name = "switch",
                               .fire = fire_switch,
                               .resume = end_call,
                               .clean_up = clean_up,
                               .check = check_switch,
                               .pure = true};
  PX_TRY(px_set_add(set,
                    (px_node_spec){&kind, spec.name,
                                   spec.loops ? PX_LOOP_CONTROLS + spec.n_results : 1,
                                   spec.n_results + spec.loops + spec.n_stacks, sizeof(call)},
                    out, err));
  call *self = (*out)->state;
  self->spec = spec;
  for (uint32_t i = 0; i < (*out)->n_outputs; i++) (*out)->outputs[i].borrowed = true;
  PX_ALLOC(self->blocks, 2 * (size_t)spec.n_results, err);
  PX_ALLOC(self->stacks, spec.n_stacks, err);
  return PX_OK;
}

px_status px_body_add(px_node *caller, uint32_t n_captured, px_body *out, px_error *err) {
  static const px_kind gather = {.name = "gather", .pure = true},
                       entrance = {.name = "entrance", .fire = fire_entrance},
                       leave = {.name = "exit", .fire = fire_exit};
  call *self = caller->state;
  const uint32_t branch = caller->bodies[0] != NULL,
                 n_own = self->spec.loops ? PX_LOOP_CONTROLS + self->spec.n_results : 0;
  char name[2 * PX_NAME_BYTES];
  snprintf(name, sizeof name, "body %u of %s", branch, caller->name);
  PX_TRY(
      px_set_add(caller->set, (px_node_spec){&gather, name, n_captured, 0, 0}, &out->gather, err));
  self->gathers[branch] = out->gather;
  PX_TRY(px_set_bind(out->gather, caller, err));
  PX_TRY(px_set_new(caller->set->pool, caller->set->store, &caller->bodies[branch], err));
  px_set *set = out->set = caller->bodies[branch];
  set->caller = caller;
  set->repeats = self->spec.loops;
  PX_TRY(px_set_add(set, (px_node_spec){&entrance, "entrance", 0, n_own + n_captured, 0},
                    &set->prepare, err));
  PX_TRY(px_set_add(set,
                    (px_node_spec){&leave, "exit", self->spec.loops + self->spec.n_results, 0, 0},
                    &set->output, err));
  out->entrance = set->prepare;
  out->exit = set->output;
  for (uint32_t i = 0; i < out->entrance->n_outputs; i++) out->entrance->outputs[i].borrowed = true;
  return PX_OK;
}

px_status px_stack_add(const px_body *body, uint32_t index, bool scan, px_shape max_shape,
                       px_node **out, px_error *err) {
  static const px_kind kind = {.name = "stack", .fire = fire_stack};
  char name[32];
  snprintf(name, sizeof name, "%s.%u", scan ? "scan" : "tape", index);
  PX_TRY(px_set_add(body->set, (px_node_spec){&kind, name, 1, 0, sizeof(void *)}, out, err));
  stack *self = *(stack **)(*out)->state = &call_of(*out)->stacks[index];
  self->scan = scan;
  self->max_shape = max_shape;
  return PX_OK;
}
