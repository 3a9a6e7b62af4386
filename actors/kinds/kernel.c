/* Shares an operator's tiles between its actor and helper actors, one for each other thread.
 * Nobody waits: whoever finishes last lets the step go on. */
#include "actors/kinds/kernel.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/memory.h"
#include "actors/schedule/run.h"

typedef struct {
  px_actor actor;
  px_message go;
  px_node *node;
} helper;

typedef struct {
  const px_kernel *kernel;
  px_call call;
  int64_t tile_rows;
  _Atomic int64_t next_row;
  atomic_uint n_working; /* each decrement releases its tiles; the last acquires them all */
  _Atomic px_status failure;
  uint32_t n_helpers;
  helper helpers[];
} kernel_state;

/* Returns true for the last to finish. */
static bool take_tiles(kernel_state *self) {
  const int64_t rows = px_rows(self->call.out);
  for (int64_t begin; (begin = atomic_fetch_add_explicit(&self->next_row, self->tile_rows,
                                                         memory_order_relaxed)) < rows;) {
    const px_status status =
        self->kernel->run(&self->call, begin, PX_MIN(begin + self->tile_rows, rows));
    if (status != PX_OK) atomic_store_explicit(&self->failure, status, memory_order_relaxed);
  }
  return atomic_fetch_sub_explicit(&self->n_working, 1, memory_order_acq_rel) == 1;
}

static px_actor *help(px_actor *actor, px_message *message) {
  (void)message;
  px_node *node = PX_CONTAINER(actor, helper, actor)->node;
  px_trace *trace = px_pool_trace(actor->pool);
  const int64_t start_ns = trace ? px_now_ns() : 0;
  const bool last = take_tiles(node->state);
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
  const int64_t rows = self->kernel->shape(&self->call).dims[0];
  PX_TRY(px_node_size_output(node, 0, rows, err));
  if (rows == 0) return PX_OK;
  if (node->device) {
    node->device->launch(node->stream, self->kernel, &self->call);
    return px_node_await_stream(node);
  }
  self->tile_rows = self->kernel->tile_rows ? self->kernel->tile_rows(&self->call) : rows;
  const uint32_t n_helpers =
      (uint32_t)PX_MIN(PX_CEIL_DIV(rows, self->tile_rows) - 1, self->n_helpers);
  atomic_store_explicit(&self->next_row, 0, memory_order_relaxed);
  atomic_store_explicit(&self->n_working, n_helpers + 1, memory_order_relaxed);
  for (uint32_t i = 0; i < n_helpers; i++)
    px_actor_send(&self->helpers[i].actor, &self->helpers[i].go);
  return take_tiles(self) ? conclude(node, err) : PX_PENDING;
}

px_status px_kernel_add(px_set *set, px_kernel_spec spec, px_node **out, px_error *err) {
  static const px_kind kind = {.name = "kernel", .fire = fire, .resume = conclude, .pure = true};
  const uint32_t n_helpers =
      spec.kernel->tile_rows && !spec.device ? px_pool_threads(set->pool) - 1 : 0;
  const size_t state_bytes = sizeof(kernel_state) + n_helpers * sizeof(helper);
  PX_TRY(
      px_set_add(set, (px_node_spec){&kind, spec.name, spec.n_inputs, 1, state_bytes}, out, err));
  px_node *node = *out;
  for (uint32_t i = 0; i < spec.n_inputs; i++)
    node->inputs[i] = (px_input){.plan = spec.inputs[i], .unread = i < 32 && spec.unread >> i & 1};
  node->device = spec.device;
  node->outputs[0].plan = spec.output;
  kernel_state *self = node->state;
  self->kernel = spec.kernel;
  self->call = (px_call){node->in, spec.n_inputs, &node->outputs[0].tensor, spec.attributes};
  self->n_helpers = n_helpers;
  for (uint32_t i = 0; i < n_helpers; i++)
    self->helpers[i] = (helper){.actor = {.pool = set->pool, .handle = help}, .node = node};
  return spec.device ? px_node_open_stream(node, spec.device, err) : PX_OK;
}
