/* The slices, their update, and their way to the servers and back. dense_actors.c runs a step. */
#include "worker/engine/dense_optimizer.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"
#include "worker/graph/dense_layout.h"

/* A slice of 128 KB is worth a message of its own. */
enum { MIN_SLICE_BLOCKS = 128, MAX_BUCKETS = 16 };

px_block_range px_dense_slice(const px_dense_optimizer *self, uint32_t bucket, uint32_t first_rank,
                              uint32_t end_rank) {
  const size_t n_ranks = self->of.group->size, n_slices = self->n_buckets * n_ranks;
  return (px_block_range){(bucket * n_ranks + first_rank) * self->of.n_blocks / n_slices,
                          (bucket * n_ranks + end_rank) * self->of.n_blocks / n_slices};
}

static px_block_range own_slice(const px_dense_optimizer *self, uint32_t bucket) {
  return px_dense_slice(self, bucket, self->of.group->rank, self->of.group->rank + 1);
}

/* The gradient, the received ones and the rows' weights, all of which MPI sees, are one mapping. */
static size_t lendable_bytes(const px_dense_optimizer *self) {
  const size_t n_ranks = self->of.group->size;
  return (self->of.n_blocks + (n_ranks - 1) * self->n_owned) * PX_DENSE_BLOCK * sizeof(float) +
         n_ranks * sizeof(double);
}

static size_t weight_bytes(const px_dense_optimizer *self) {
  return self->of.n_blocks * PX_DENSE_BLOCK * sizeof(float);
}

static size_t state_bytes(const px_dense_optimizer *self) {
  return self->n_owned * self->state_floats * sizeof(float);
}

static px_status reserve_on_device(px_dense_optimizer *self, px_error *err) {
  PX_TRY(px_block_reserve(&self->device_weights, self->of.device, weight_bytes(self), err));
  PX_TRY(px_block_reserve(&self->device_state, self->of.device, state_bytes(self), err));
  self->device_update =
      (px_device_update){&self->rule.step, (void *)self->device_weights.data,
                         (void *)self->device_state.data, (int64_t)self->state_floats};
  return PX_OK;
}

px_status px_dense_optimizer_open(px_dense_optimizer *self, px_dense_vector of, px_error *err) {
  const size_t n_ranks = of.group->size, worth = of.n_blocks / (MIN_SLICE_BLOCKS * n_ranks);
  self->of = of;
  self->kernels = PX_SIMD_PICK(px_optimizers);
  self->n_buckets = (uint32_t)PX_MAX(PX_MIN(worth, MAX_BUCKETS), 1);
  self->state_floats = px_table_spec_values(&of.table->spec) - PX_DENSE_BLOCK;
  PX_ALLOC(self->owned, of.n_blocks / n_ranks + self->n_buckets, err);
  for (uint32_t bucket = 0; bucket < self->n_buckets; bucket++)
    for (px_block_range left = own_slice(self, bucket); left.first < left.end; left.first++)
      self->owned[self->n_owned++] = left.first;
  self->state = px_pages_map(state_bytes(self), true);
  self->gradient = px_pages_map(lendable_bytes(self), true);
  if (!self->state || !self->gradient)
    return PX_FAIL(err, PX_NO_MEMORY, "no memory for the optimizer of %zu MB of dense weights",
                   weight_bytes(self) >> 20);
  self->received = self->gradient + of.n_blocks * PX_DENSE_BLOCK;
  self->row_weights = (void *)(self->received + (n_ranks - 1) * self->n_owned * PX_DENSE_BLOCK);
  return of.device ? reserve_on_device(self, err) : PX_OK;
}

void px_dense_optimizer_close(px_dense_optimizer *self) {
  if (self->gradient && !self->is_lent) px_pages_unmap(self->gradient, lendable_bytes(self));
  px_pages_unmap(self->state, state_bytes(self));
  px_block_free(&self->device_weights);
  px_block_free(&self->device_state);
  free(self->owned);
}

float *px_dense_received(const px_dense_optimizer *self, uint32_t rank, size_t place) {
  const size_t other = rank - (rank > self->of.group->rank);
  return self->received + (other * self->n_owned + place) * PX_DENSE_BLOCK;
}

px_update_outcome px_dense_optimizer_update(const px_dense_optimizer *self, size_t place) {
  const px_optimizer_kernels *kernels = self->kernels;
  const size_t offset = self->owned[place] * PX_DENSE_BLOCK;
  const float *gradient = NULL;
  float sum[PX_DENSE_BLOCK];
  for (uint32_t rank = 0; rank < self->of.group->size; rank++) {
    const float *term = rank == self->of.group->rank ? self->gradient + offset
                                                     : px_dense_received(self, rank, place);
    if (gradient) kernels->add(sum, gradient, term, PX_DENSE_BLOCK);
    gradient = gradient ? sum : term;
  }
  if (kernels->update_apart(&self->rule, gradient, self->of.weights + offset,
                            self->state + place * self->state_floats))
    return PX_UPDATED;
  return px_floats_finite(gradient, PX_DENSE_BLOCK) ? PX_UPDATE_OVERFLOWED : PX_GRADIENT_NOT_FINITE;
}

typedef struct {
  px_dense_optimizer *self;
  px_block_range slice;
  size_t first_place;
} slice_reader;

static px_status take_state(void *context, size_t n_rows, const void *keys, const void *rows,
                            px_error *err) {
  (void)err;
  const slice_reader *reader = context;
  const px_dense_optimizer *self = reader->self;
  const size_t row_bytes = (PX_DENSE_BLOCK + self->state_floats) * sizeof(float);
  for (size_t i = 0; i < n_rows; i++) {
    uint64_t key;
    memcpy(&key, (const char *)keys + i * sizeof key, sizeof key);
    const size_t block = px_block_of_key(key, self->of.n_blocks);
    if (block < reader->slice.first || block >= reader->slice.end) continue;
    memcpy(self->state + (reader->first_place + block - reader->slice.first) * self->state_floats,
           (const char *)rows + i * row_bytes + PX_DENSE_BLOCK * sizeof(float),
           self->state_floats * sizeof(float));
  }
  return PX_OK;
}

px_status px_dense_optimizer_load(px_dense_optimizer *self, px_client *client, px_error *err) {
  slice_reader reader = {.self = self};
  for (uint32_t bucket = 0; bucket < self->n_buckets; bucket++) {
    const px_block_range slice = reader.slice = own_slice(self, bucket);
    if (slice.first == slice.end) continue;
    const px_scan scan = {&self->of.table->spec, px_partition_of(self->of.keys[slice.first]),
                          .end_partition = px_partition_of(self->of.keys[slice.end - 1]) + 1};
    PX_TRY(px_scan_table(client, scan, take_state, &reader, err));
    reader.first_place += slice.end - slice.first;
  }
  self->rule.n_steps = self->fetched_steps = self->of.table->n_steps;
  self->is_loaded = true;
  if (!self->of.device) return PX_OK;
  PX_TRY(px_block_upload(&self->device_weights, self->of.device, self->of.weights,
                         weight_bytes(self), err));
  return px_block_upload(&self->device_state, self->of.device, self->state, state_bytes(self), err);
}

px_status px_dense_optimizer_fetch(px_dense_optimizer *self, px_error *err) {
  px_device *device = self->of.device;
  if (!device || self->fetched_steps == self->rule.n_steps) return PX_OK;
  PX_TRY(px_device_copy(device, self->of.weights, self->device_weights.data, weight_bytes(self),
                        false, err));
  PX_TRY(
      px_device_copy(device, self->state, self->device_state.data, state_bytes(self), false, err));
  self->fetched_steps = self->rule.n_steps;
  return PX_OK;
}

/* `rows` has room for a message. */
static px_status set_slices(const px_dense_optimizer *self, px_client *client, float *rows,
                            px_error *err) {
  const size_t stride = PX_DENSE_BLOCK + self->state_floats,
               most = PX_MAX_PAYLOAD_BYTES / (stride * sizeof(float) + sizeof(uint64_t));
  for (size_t place = 0, count; place < self->n_owned; place += count) {
    const size_t first = self->owned[place];
    for (count = 0;
         count < PX_MIN(most, self->n_owned - place) && self->owned[place + count] == first + count;
         count++) {
      memcpy(rows + count * stride, self->of.weights + (first + count) * PX_DENSE_BLOCK,
             PX_DENSE_BLOCK * sizeof *rows);
      memcpy(rows + count * stride + PX_DENSE_BLOCK,
             self->state + (place + count) * self->state_floats, self->state_floats * sizeof *rows);
    }
    const px_transfer set = {{.op = PX_OP_SET, .table = self->of.table->spec.id, .state = true},
                             (uint32_t)stride,
                             count,
                             self->of.keys + first,
                             .values = rows};
    PX_TRY(px_request_run(client, &(px_request_spec){.transfers = &set, .n_transfers = 1}, err));
    PX_TRY(px_group_at_work(self->of.group, err));
  }
  return px_group_done(self->of.group, err);
}

/* Clearing tells the table its steps, with which the new rows are then stamped as changed. */
px_status px_dense_optimizer_store(px_dense_optimizer *self, px_client *client, px_error *err) {
  PX_TRY(px_dense_optimizer_fetch(self, err));
  px_wire_op clear = {PX_OP_CLEAR, self->of.table->spec.id, .steps = self->rule.n_steps};
  if (self->of.group->rank == 0) PX_TRY(px_ask(client, PX_EVERY_SERVER, &clear, err));
  PX_TRY(px_group_agree(self->of.group, PX_OK, err));
  float *rows = NULL;
  PX_ALLOC(rows, PX_MAX_PAYLOAD_BYTES / sizeof *rows, err);
  const px_status status = set_slices(self, client, rows, err);
  free(rows);
  return status;
}
