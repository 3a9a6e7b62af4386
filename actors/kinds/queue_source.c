/* A ring of slots with one reader actor each. Batch b lives in slot b % n_slots. */
#include "actors/kinds/queue_source.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/set/run.h"

#include <string.h>

/* One tensor's way to the device. */
typedef struct {
  px_block pinned, there;
} upload_blocks;

typedef struct {
  px_actor reader;
  px_message go;
  px_node *source;
  uint64_t batch;
  bool full;
  px_error failure;
  px_tensor *tensors;
  upload_blocks *blocks;
  px_notice notice;
} slot;

typedef struct {
  px_queue_spec spec;
  uint32_t n_shown;   /* outputs on the host; one for each tensor on the device may follow */
  bool *uploaded;     /* by tensor */
  px_monitor monitor; /* guards the members below, and each slot's `full` */
  uint64_t n_allowed, n_started, n_released, n_taken;
  bool waiting;
  slot slots[];
} queue;

static slot *slot_of(queue *self, uint64_t batch) {
  return &self->slots[batch % self->spec.n_slots];
}

/* The tensor that an output shows. */
static uint32_t shown_by(const px_queue_spec *spec, uint32_t output) {
  if (output < spec->n_tensors) return output;
  return spec->preview + (output - spec->n_tensors) / spec->n_previews * spec->preview_stride;
}

static void start_readers(queue *self) {
  while (self->n_started < PX_MIN(self->n_allowed, self->n_released + self->spec.n_slots)) {
    slot *next = slot_of(self, self->n_started);
    next->batch = self->n_started++;
    px_actor_send(&next->reader, &next->go);
  }
}

/* Returns the source if this ended its wait. */
static px_actor *mark_full(slot *mine) {
  queue *self = mine->source->state;
  px_lock(&self->monitor);
  mine->full = true;
  const bool wake = self->waiting;
  self->waiting = false;
  px_unlock(&self->monitor);
  return wake ? px_node_wake_here(mine->source) : NULL;
}

static void on_uploaded(px_notice *notice, px_status status) {
  slot *mine = PX_CONTAINER(notice, slot, notice);
  if (status != PX_OK)
    px_device_failure(mine->source->stream_device, status, "copy a batch", &mine->failure);
  px_actor_schedule(mark_full(mine));
}

/* Returns PX_PENDING once the copies are on their way. */
static px_status upload(slot *mine, px_error *err) {
  px_node *source = mine->source;
  const queue *self = source->state;
  px_device *device = source->stream_device;
  for (uint32_t i = 0; i < self->spec.n_tensors; i++) {
    if (!self->uploaded[i]) continue;
    const size_t size = px_shape_bytes(&mine->tensors[i].shape);
    upload_blocks *blocks = &mine->blocks[i];
    PX_TRY(px_block_pin(&blocks->pinned, device, size, err));
    PX_TRY(px_block_reserve(&blocks->there, device, size, err));
    if (size) memcpy(blocks->pinned.data, mine->tensors[i].data, size);
    device->copy(source->stream, blocks->there.data, blocks->pinned.data, size, true);
  }
  mine->notice.done = on_uploaded;
  device->notify(source->stream, &mine->notice);
  return PX_PENDING;
}

static px_actor *read_batch(px_actor *actor, px_message *message) {
  (void)message;
  slot *mine = PX_CONTAINER(actor, slot, reader);
  px_node *source = mine->source;
  queue *self = source->state;
  const int64_t start_ns = px_now_ns();
  px_status status = self->spec.fill(self->spec.context, (uint32_t)(mine - self->slots),
                                     mine->batch, mine->tensors, &mine->failure);
  atomic_fetch_add_explicit(&source->set->reading_ns, px_now_ns() - start_ns, memory_order_relaxed);
  px_trace *trace = px_pool_trace(actor->pool);
  if (trace) px_trace_add(trace, "parse", "reader", px_pool_thread_index(), start_ns);
  mine->failure.status = status;
  if (status == PX_OK && self->spec.device) status = upload(mine, &mine->failure);
  return status == PX_PENDING ? NULL : mark_full(mine);
}

static px_status take(px_node *node, px_error *err) {
  queue *self = node->state;
  const uint64_t now = self->n_taken,
                 last = now + PX_MIN(self->spec.n_previews, node->set->step.n_after);
  px_lock(&self->monitor);
  if (self->n_released < now) slot_of(self, self->n_released++)->full = false;
  start_readers(self);
  uint64_t batch = now; /* ends on the first that is missing or has failed, or else on the last */
  while (batch < last && slot_of(self, batch)->full &&
         slot_of(self, batch)->failure.status == PX_OK)
    batch++;
  const bool ready = slot_of(self, batch)->full;
  self->waiting = !ready;
  self->n_taken += ready;
  px_unlock(&self->monitor);
  if (!ready) return PX_PENDING;

  const px_error *failure = &slot_of(self, batch)->failure;
  if (failure->status != PX_OK) return (*err = *failure).status;
  for (uint32_t i = 0; i < self->spec.n_tensors; i++)
    node->outputs[i].tensor = slot_of(self, now)->tensors[i];
  for (uint32_t i = 0; i < node->n_outputs - self->n_shown; i++)
    node->outputs[self->n_shown + i].tensor =
        (px_tensor){node->outputs[i].tensor.shape, slot_of(self, now)->blocks[i].there.data};
  for (uint32_t i = self->spec.n_tensors; i < self->n_shown; i++) {
    const uint64_t later = now + 1 + (i - self->spec.n_tensors) % self->spec.n_previews;
    node->outputs[i].tensor = slot_of(self, PX_MIN(later, last))->tensors[shown_by(&self->spec, i)];
    if (later > last) node->outputs[i].tensor.shape.dims[0] = 0;
  }
  return PX_OK;
}

static void clean_up(px_node *node) {
  queue *self = node->state;
  for (uint32_t i = 0; i < self->spec.n_slots; i++) {
    for (uint32_t j = 0; self->slots[i].blocks && j < self->spec.n_tensors; j++) {
      px_block_free(&self->slots[i].blocks[j].pinned);
      px_block_free(&self->slots[i].blocks[j].there);
    }
    free(self->slots[i].blocks);
    free(self->slots[i].tensors);
  }
  free(self->uploaded);
  px_monitor_destroy(&self->monitor);
}

px_status px_queue_source_add(px_set *set, px_queue_spec spec, px_node **out, px_error *err) {
  static const px_kind kind = {.name = "device-queue source",
                               .fire = take,
                               .resume = take,
                               .clean_up = clean_up,
                               .waits = PX_FOR_INPUT};
  uint32_t n_outputs = spec.n_tensors;
  while (spec.n_previews && shown_by(&spec, n_outputs) < spec.n_tensors) n_outputs++;
  const size_t state_bytes = sizeof(queue) + spec.n_slots * sizeof(slot);
  PX_TRY(px_set_add(set,
                    (px_node_spec){&kind, "batches", 0,
                                   n_outputs + (spec.device ? spec.n_tensors : 0), state_bytes},
                    out, err));
  px_node *node = *out;
  queue *self = node->state;
  self->spec = spec;
  self->n_shown = n_outputs;
  px_monitor_init(&self->monitor);
  PX_ALLOC(self->uploaded, spec.n_tensors, err);
  for (uint32_t i = n_outputs; i < node->n_outputs; i++)
    node->outputs[i] = (px_output){"upload", spec.max_shapes[i - n_outputs], .borrowed = true,
                                   .uploaded_to = spec.device};
  for (uint32_t i = 0; i < n_outputs; i++)
    node->outputs[i] =
        (px_output){.max_shape = spec.max_shapes[shown_by(&spec, i)], .borrowed = true};
  for (uint32_t i = 0; i < spec.n_slots; i++) {
    self->slots[i].reader = (px_actor){.pool = set->pool, .handle = read_batch, .background = true};
    self->slots[i].source = node;
    PX_ALLOC(self->slots[i].tensors, spec.n_tensors, err);
    PX_ALLOC(self->slots[i].blocks, spec.n_tensors, err);
  }
  return spec.device ? px_node_open_stream(node, spec.device, false, err) : PX_OK;
}

px_port px_queue_source_upload(px_node *source, uint32_t tensor) {
  const queue *self = source->state;
  self->uploaded[tensor] = true;
  return (px_port){source, self->n_shown + tensor};
}

void px_queue_source_allow(px_node *source, uint64_t end) {
  queue *self = source->state;
  px_lock(&self->monitor);
  self->n_allowed = end;
  start_readers(self);
  px_unlock(&self->monitor);
}
