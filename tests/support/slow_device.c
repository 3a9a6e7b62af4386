/* See slow_device.h. A device address is the real one with a bit set that no real one has. Blocks
 * come from malloc, so that a sanitizer sees a kernel leave one. */
#include "tests/support/slow_device.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/kernel.h"
#include "comm/wire/row_type.h"
#include "worker/device/bodies.h"

#include <stdio.h>

enum { MAX_STREAMS = 256, MAX_WORK = 64, MAX_INPUTS = 8 };

static const uintptr_t fence = (uintptr_t)1 << 54;

typedef struct {
  enum { COPY, KERNEL, GRID, PRODUCT, NOTICE } kind;
  union {
    struct {
      void *to;
      const void *from;
      size_t size;
      bool upload;
    } copy;
    struct {
      const px_kernel *kernel;
      const px_kernel_args *args;
    } call;
    px_grid grid;
    px_product product;
    px_notice *notice;
  };
} work;

typedef struct slow_device slow_device;

struct px_stream {
  slow_device *device;
  work queue[MAX_WORK];
  size_t n_added, n_done;
  px_status status;
};

struct slow_device {
  px_accelerator base;
  px_monitor monitor;
  px_thread thread;
  bool stopping, was_handed_host_memory;
  uint64_t seed, n_drawn, fail_at;
  const char *fault;
  size_t free_bytes;
  _Atomic uint64_t n_operations;
  slow_device_counts counts;
  px_stream *streams[MAX_STREAMS];
  uint32_t n_streams;
};

static slow_device *self_of(const px_device *device) {
  return PX_CONTAINER(device, slow_device, base.device);
}

static bool should_fail(slow_device *self) { return ++self->n_operations == self->fail_at; }

static uint64_t draw(slow_device *self) { return px_random(self->seed, self->n_drawn++); }

// NOLINTNEXTLINE(performance-no-int-to-ptr): the bit is what makes it a device's.
static void *flip(const void *address) { return (void *)((uintptr_t)address ^ fence); }

static void *reach(slow_device *self, const void *address) {
  self->was_handed_host_memory |= address && !((uintptr_t)address & fence);
  return address ? flip(address) : NULL;
}

static px_status run_kernel(slow_device *self, const px_kernel *kernel,
                            const px_kernel_args *args) {
  px_tensor tensors[MAX_INPUTS], out = {args->out->shape, reach(self, args->out->data)};
  const px_tensor *in[MAX_INPUTS] = {NULL};
  for (uint32_t i = 0; i < args->n_in; i++) {
    if (kernel->unread >> i & 1) continue;
    tensors[i] = (px_tensor){args->in[i]->shape, reach(self, args->in[i]->data)};
    in[i] = &tensors[i];
  }
  if (self->was_handed_host_memory) return PX_OK;
  return kernel->run(&(px_kernel_args){in, args->n_in, &out, .attributes = args->attributes}, 0,
                     px_rows(&out));
}

/* The items go round in steps of a prime, from a random one on. */
static void run_grid(slow_device *self, px_grid grid) {
#define FUNCTION(name) px_body_##name,
#define NAME(name) #name,
  static void (*const bodies[])(const px_grid *, int64_t) = {PX_EACH_BODY(FUNCTION)};
  static const char *const names[] = {PX_EACH_BODY(NAME)};
  grid.out = reach(self, grid.out);
  for (size_t i = 0; i < PX_GRID_INPUTS; i++) grid.in[i] = reach(self, grid.in[i]);
  for (size_t i = 0; i < grid.sweep.count; i++) grid.sweep.at[i] = reach(self, grid.sweep.at[i]);
  grid.update.weights = reach(self, grid.update.weights);
  grid.update.state = reach(self, grid.update.state);
  if (self->was_handed_host_memory) return;
  const int64_t count = grid.n_items, step = INT64_C(2147483647) % count;
  int64_t item = (int64_t)(draw(self) % (uint64_t)count);
  for (int64_t n_run = strcmp(self->fault, names[grid.body]) == 0 ? (count + 1) / 2 : 0;
       n_run < count; n_run++) {
    bodies[grid.body](&grid, item);
    item = item + step < count ? item + step : item + step - count;
  }
}

static float operand(const float *x, int64_t stride, bool transposed, int64_t row, int64_t column,
                     bool bf16) {
  float value = transposed ? x[column * stride + row] : x[row * stride + column];
  const uint32_t rounded = px_bf16_narrow(px_bits_of(value), 0x8000) << 16;
  if (bf16) memcpy(&value, &rounded, sizeof value);
  return value;
}

static void run_product(slow_device *self, px_product it) {
  const float *a = reach(self, it.a), *b = reach(self, it.b);
  float *c = reach(self, it.c);
  const int64_t n_terms = it.k - (strcmp(self->fault, "product") == 0);
  for (int64_t row = 0; row < it.m && !self->was_handed_host_memory; row++)
    for (int64_t column = 0; column < it.n; column++) {
      float sum = 0;
      for (int64_t k = 0; k < n_terms; k++)
        sum += operand(a, it.a_stride, it.a_transposed, row, k, it.bf16) *
               operand(b, it.b_stride, it.b_transposed, k, column, it.bf16);
      c[row * it.n + column] = sum;
    }
}

static void run_copy(slow_device *self, const work *job) {
  if (!job->copy.size) return;
  void *to = job->copy.upload ? reach(self, job->copy.to) : job->copy.to;
  const void *from = job->copy.upload ? job->copy.from : reach(self, job->copy.from);
  if (to && from && !self->was_handed_host_memory) memcpy(to, from, job->copy.size);
}

/* After a failure a stream does nothing more, as a GPU's. */
static void run_work(px_stream *stream, const work *job) {
  slow_device *self = stream->device;
  if (job->kind == NOTICE) {
    job->notice->done(job->notice, stream->status);
    return;
  }
  ++*(job->kind == COPY ? &self->counts.n_copies : &self->counts.n_launches);
  if (should_fail(self)) stream->status = PX_IO;
  if (stream->status != PX_OK) return;
  if (job->kind == KERNEL) stream->status = run_kernel(self, job->call.kernel, job->call.args);
  if (job->kind == GRID) run_grid(self, job->grid);
  if (job->kind == PRODUCT) run_product(self, job->product);
  if (job->kind == COPY) run_copy(self, job);
  if (self->was_handed_host_memory) stream->status = PX_INTERNAL;
}

static void *serve(void *argument) {
  slow_device *self = argument;
  px_lock(&self->monitor);
  while (!self->stopping) {
    px_stream *stream = NULL;
    for (uint64_t i = 0, start = draw(self) >> 1; i < self->n_streams && !stream; i++) {
      stream = self->streams[(start + i) % self->n_streams];
      if (stream->n_done == stream->n_added) stream = NULL;
    }
    if (!stream) {
      px_wait(&self->monitor);
      continue;
    }
    px_unlock(&self->monitor);
    run_work(stream, &stream->queue[stream->n_done % MAX_WORK]);
    px_lock(&self->monitor);
    stream->n_done++;
    px_notify(&self->monitor);
  }
  px_unlock(&self->monitor);
  return NULL;
}

static void add_work(px_stream *stream, const work *job) {
  px_monitor *monitor = &stream->device->monitor;
  px_lock(monitor);
  while (stream->n_added - stream->n_done == MAX_WORK) px_wait(monitor);
  stream->queue[stream->n_added++ % MAX_WORK] = *job;
  px_notify(monitor);
  px_unlock(monitor);
}

static void copy(px_stream *stream, void *to, const void *from, size_t size_bytes, bool upload) {
  add_work(stream, &(work){COPY, .copy = {to, from, size_bytes, upload}});
}

static void launch(px_device *device, px_stream *stream, const px_kernel *kernel,
                   const px_kernel_args *args) {
  (void)device;
  add_work(stream, &(work){KERNEL, .call = {kernel, args}});
}

static void run(px_stream *stream, const px_grid *grid) {
  add_work(stream, &(work){GRID, .grid = *grid});
}

static void multiply(px_stream *stream, const px_product *product) {
  add_work(stream, &(work){PRODUCT, .product = *product});
}

static void notify(px_stream *stream, px_notice *notice) {
  add_work(stream, &(work){NOTICE, .notice = notice});
}

static const char *explain(px_device *device) {
  return self_of(device)->fail_at ? "a failure was planted" : "it was handed the host's memory";
}

/* Freed memory is not given back to the limit. */
static void *allocate(px_device *device, size_t size_bytes, bool pinned) {
  slow_device *self = self_of(device);
  const size_t taken = pinned ? 0 : size_bytes;
  px_lock(&self->monitor);
  void *memory =
      (pinned || !should_fail(self)) && taken <= self->free_bytes ? malloc(size_bytes) : NULL;
  self->free_bytes -= memory ? taken : 0;
  self->counts.n_live_blocks += memory != NULL;
  px_unlock(&self->monitor);
  return memory && !pinned ? flip(memory) : memory;
}

static void release(px_device *device, void *memory, bool pinned) {
  slow_device *self = self_of(device);
  free(pinned ? memory : flip(memory));
  px_lock(&self->monitor);
  self->counts.n_live_blocks--;
  px_unlock(&self->monitor);
}

static px_stream *open_stream(px_device *device) {
  slow_device *self = self_of(device);
  px_stream *stream = calloc(1, sizeof *stream);
  if (!stream) return NULL;
  stream->device = self;
  px_lock(&self->monitor);
  self->streams[self->n_streams++] = stream;
  px_unlock(&self->monitor);
  return stream;
}

static void close_stream(px_stream *stream) {
  slow_device *self = stream->device;
  px_lock(&self->monitor);
  while (stream->n_done < stream->n_added) px_wait(&self->monitor);
  uint32_t i = 0;
  while (self->streams[i] != stream) i++;
  self->streams[i] = self->streams[--self->n_streams];
  px_unlock(&self->monitor);
  free(stream);
}

static void close_device(px_accelerator *base) {
  slow_device *self = self_of(&base->device);
  px_lock(&self->monitor);
  self->stopping = true;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
  px_thread_join(&self->thread);
  px_monitor_destroy(&self->monitor);
  free(self);
}

px_accelerator *slow_device_new(const char *name, uint64_t seed, uint64_t fail_at) {
  slow_device *self = calloc(1, sizeof *self);
  if (!self) abort();
  self->base = (px_accelerator){
      {name, allocate, release, open_stream, close_stream, copy, notify, explain, NULL, launch},
      .run = run,
      multiply,
      close_device};
  self->seed = seed;
  self->fail_at = fail_at;
  self->fault = "";
  self->free_bytes = SIZE_MAX;
  px_monitor_init(&self->monitor);
  px_error err;
  if (px_thread_start(&self->thread, "device", serve, self, &err) != PX_OK) abort();
  return &self->base;
}

slow_device_counts slow_device_count(const px_accelerator *device, bool *failed) {
  slow_device *self = self_of(&device->device);
  px_lock(&self->monitor);
  const slow_device_counts counts = self->counts;
  px_unlock(&self->monitor);
  *failed = self->fail_at && self->n_operations >= self->fail_at;
  return counts;
}

/* Each opening shuffles in another way. */
static px_accelerator *open_device(uint32_t turn, char *why, size_t why_bytes) {
  const char *fault = getenv("PARAMUX_TEST_FAULT");
  if (fault && strcmp(fault, "turn") == 0 && turn > 1)
    return snprintf(why, why_bytes, "there is no device %u", turn), NULL;
  px_accelerator *base = slow_device_new("test", (uint64_t)px_now_ns(), 0);
  slow_device *self = self_of(&base->device);
  px_lock(&self->monitor);
  if (fault) self->fault = fault;
  if (fault && *fault >= '1' && *fault <= '9') self->free_bytes = strtoull(fault, NULL, 10);
  px_unlock(&self->monitor);
  snprintf(base->description, sizeof base->description, "simulated device %u", turn);
  return base;
}

__attribute__((visibility("default")))
const px_device_module px_test_module = {PX_VERSION, open_device};
