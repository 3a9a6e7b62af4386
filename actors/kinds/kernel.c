/* Shares an operator's tiles between its actor and helper actors, one for each other thread.
 * Nobody waits: whoever finishes last lets the step go on. */
#include "actors/kinds/kernel.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/memory.h"
#include "actors/set/run.h"

typedef struct {
  px_actor actor;
  px_message go;
  px_node *node;
  px_block scratch;
} helper;

typedef struct {
  px_kernel kernel;
  px_kernel_args args;
  px_block scratch;
  int64_t tile_rows;
  _Atomic int64_t next_row;
  atomic_uint n_working; /* each decrement releases its tiles; the last acquires them all */
  _Atomic px_status failure;
  uint32_t n_helpers;
  helper helpers[];
} kernel_state;

/* Returns true for the last to finish. */
static bool take_tiles(kernel_state *self, const px_block *scratch) {
  px_kernel_args args = self->args;
  args.scratch = scratch->data;
  const int64_t rows = px_rows(self->args.out);
  for (int64_t begin; (begin = atomic_fetch_add_explicit(&self->next_row, self->tile_rows,
                                                         memory_order_relaxed)) < rows;) {
    const px_status status = self->kernel.run(&args, begin, PX_MIN(begin + self->tile_rows, rows));
    if (status != PX_OK) atomic_store_explicit(&self->failure, status, memory_order_relaxed);
  }
  return atomic_fetch_sub_explicit(&self->n_working, 1, memory_order_acq_rel) == 1;
}

static px_actor *help(px_actor *actor, px_message *message) {
  (void)message;
  const helper *mine = PX_CONTAINER(actor, helper, actor);
  px_node *node = mine->node;
  px_trace *trace = px_pool_trace(actor->pool);
  const int64_t start_ns = trace ? px_now_ns() : 0;
  const bool last = take_tiles(node->state, &mine->scratch);
  if (trace) px_trace_add(trace, node->name, "tiles", px_pool_thread_index(), start_ns);
  return last ? px_node_wake_here(node) : NULL;
}

static px_status conclude(px_node *node, px_error *err) {
  const kernel_state *self = node->state;
  const px_status status = atomic_load_explicit(&self->failure, memory_order_relaxed);
  if (status == PX_OK) return PX_OK;
  return PX_FAIL(err, status, "operator \"%s\" failed: %s", node->name, px_status_name(status));
}

static px_status fire(px_node *node, px_error *err) {
  kernel_state *self = node->state;
  err->status = PX_OK;
  self->args.err = err;
  const px_shape shape = self->kernel.shape(&self->args);
  if (err->status != PX_OK)
    return px_error_prefix(err, "operator \"%s\": ", node->name), err->status;
  if (!self->kernel.run)
    return node->outputs->tensor = (px_tensor){shape, node->in[0]->data}, PX_OK;
  PX_TRY(px_node_shape_output(node, 0, &shape, err));
  if (!px_shape_items(&shape)) return PX_OK;
  const int64_t rows = shape.dims[0];
  if (node->device) {
    node->device->launch(node->device, node->stream, &self->kernel, &self->args);
    return PX_OK; /* see copy.h */
  }
  self->tile_rows = self->kernel.tile_rows ? self->kernel.tile_rows(&self->args) : rows;
  const uint32_t n_helpers =
      (uint32_t)PX_MIN(PX_CEIL_DIV(rows, self->tile_rows) - 1, self->n_helpers);
  for (uint32_t i = 0; self->kernel.scratch_bytes && i <= n_helpers; i++)
    PX_TRY(px_block_reserve(i ? &self->helpers[i - 1].scratch : &self->scratch, NULL,
                            self->kernel.scratch_bytes(&self->args), err));
  atomic_store_explicit(&self->failure, PX_OK, memory_order_relaxed);
  atomic_store_explicit(&self->next_row, 0, memory_order_relaxed);
  atomic_store_explicit(&self->n_working, n_helpers + 1, memory_order_relaxed);
  for (uint32_t i = 0; i < n_helpers; i++)
    px_actor_share(px_actor_deliver(&self->helpers[i].actor, &self->helpers[i].go));
  return take_tiles(self, &self->scratch) ? conclude(node, err) : PX_PENDING;
}

static void clean_up(px_node *node) {
  kernel_state *self = node->state;
  px_block_free(&self->scratch);
  for (uint32_t i = 0; i < self->n_helpers; i++) px_block_free(&self->helpers[i].scratch);
}

const px_kernel *px_kernel_of(const px_node *node) {
  return node->kind->fire == fire ? &((const kernel_state *)node->state)->kernel : NULL;
}

px_status px_kernel_add(px_set *set, px_kernel_spec spec, px_node **out, px_error *err) {
  static const px_kind kind = {
      .name = "kernel", .fire = fire, .resume = conclude, .clean_up = clean_up, .pure = true};
  const uint32_t n_helpers =
      spec.kernel->tile_rows && !spec.device ? px_pool_threads(set->pool) - 1 : 0;
  const size_t state_bytes = sizeof(kernel_state) + n_helpers * sizeof(helper);
  PX_TRY(
      px_set_add(set, (px_node_spec){&kind, spec.name, spec.n_inputs, 1, state_bytes}, out, err));
  px_node *node = *out;
  for (uint32_t i = 0; i < spec.n_inputs; i++)
    node->inputs[i] = (px_input){.max_shape = spec.inputs[i],
                                 .on_host = px_stays_on_host(spec.inputs[i].dtype),
                                 .unread = i < 32 && spec.kernel->unread >> i & 1};
  node->device = spec.device;
  node->outputs[0] =
      (px_output){.max_shape = spec.output, .borrowed = !spec.kernel->run, .origin = spec.origin};
  kernel_state *self = node->state;
  self->kernel = *spec.kernel;
  self->args = (px_kernel_args){node->in, spec.n_inputs, &node->outputs[0].tensor,
                                .attributes = spec.attributes};
  self->n_helpers = n_helpers;
  for (uint32_t i = 0; i < n_helpers; i++)
    self->helpers[i] = (helper){.actor = {.pool = set->pool, .handle = help}, .node = node};
  return spec.device ? px_node_open_stream(node, spec.device, true, err) : PX_OK;
}
