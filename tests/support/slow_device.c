/* See slow_device.h. A device address is the real one moved by a fixed distance. */
#include "tests/support/slow_device.h"

#include "actors/base/system.h"
#include "actors/kinds/kernel.h"
#include "tests/support/check.h"

#include <sys/mman.h>

enum { MEMORY_BYTES = 16 << 20, MAX_STREAMS = 256, MAX_WORK = 64, MAX_INPUTS = 8 };

typedef struct {
  void *to;
  const void *from;
  const px_device *to_device, *from_device;
  size_t size;
  const px_kernel *kernel;
  const px_kernel_args *args;
  px_stream_done *done;
  void *context;
} work;

typedef struct slow_device slow_device;

struct px_stream {
  slow_device *device;
  work queue[MAX_WORK];
  size_t n_added, n_done;
  px_status status;
};

struct slow_device {
  px_device interface;
  char *real, *fenced;
  size_t used_bytes;
  px_monitor monitor;
  px_thread thread;
  bool stopping;
  dice order;
  uint64_t fail_at;
  _Atomic uint64_t n_operations;
  slow_device_counts counts;
  px_stream *streams[MAX_STREAMS];
  uint32_t n_streams;
};

static slow_device *self_of(const px_device *device) {
  return PX_CONTAINER(device, slow_device, interface);
}

static bool should_fail(slow_device *self) { return ++self->n_operations == self->fail_at; }

/* NULL if the address is not on that device. */
static void *reach(const px_device *device, const void *address) {
  if (!device) return (void *)address;
  const slow_device *self = self_of(device);
  const size_t offset = (uintptr_t)address - (uintptr_t)self->fenced;
  return offset < MEMORY_BYTES ? self->real + offset : NULL;
}

static px_status run_kernel(slow_device *self, const work *job) {
  px_tensor tensors[MAX_INPUTS],
      out = {job->args->out->shape, reach(&self->interface, job->args->out->data)};
  const px_tensor *in[MAX_INPUTS] = {NULL};
  for (uint32_t i = 0; i < job->args->n_in; i++) {
    if (!job->args->in[i]) continue;
    tensors[i] =
        (px_tensor){job->args->in[i]->shape, reach(&self->interface, job->args->in[i]->data)};
    in[i] = &tensors[i];
  }
  return job->kernel->run(
      &(px_kernel_args){in, job->args->n_in, &out, .attributes = job->args->attributes}, 0,
      px_rows(&out));
}

static px_status run_copy(const work *job) {
  void *to = reach(job->to_device, job->to);
  const void *from = reach(job->from_device, job->from);
  if (!job->size) return PX_OK;
  if (!to || !from) return PX_INTERNAL;
  memcpy(to, from, job->size);
  return PX_OK;
}

static void run_work(px_stream *stream, const work *job) {
  slow_device *self = stream->device;
  if (job->done) {
    job->done(job->context, stream->status);
    stream->status = PX_OK;
    return;
  }
  ++*(job->kernel ? &self->counts.n_launches : &self->counts.n_copies);
  const px_status status = should_fail(self) ? PX_IO
                           : job->kernel     ? run_kernel(self, job)
                                             : run_copy(job);
  if (stream->status == PX_OK) stream->status = status;
}

static void *serve(void *argument) {
  slow_device *self = argument;
  px_lock(&self->monitor);
  while (!self->stopping) {
    px_stream *stream = NULL;
    for (uint32_t i = 0, start = roll(&self->order, MAX_STREAMS); i < self->n_streams && !stream;
         i++) {
      stream = self->streams[(start + i) % self->n_streams];
      if (stream->n_done == stream->n_added) stream = NULL;
    }
    if (!stream) {
      px_wait(&self->monitor);
      continue;
    }
    const work job = stream->queue[stream->n_done % MAX_WORK];
    px_unlock(&self->monitor);
    run_work(stream, &job);
    px_lock(&self->monitor);
    stream->n_done++;
    px_notify(&self->monitor);
  }
  px_unlock(&self->monitor);
  return NULL;
}

static void add_work(px_stream *stream, work job) {
  px_lock(&stream->device->monitor);
  if (stream->n_added - stream->n_done == MAX_WORK) abort();
  stream->queue[stream->n_added++ % MAX_WORK] = job;
  px_notify(&stream->device->monitor);
  px_unlock(&stream->device->monitor);
}

static void copy(px_stream *stream, void *to, const px_device *to_device, const void *from,
                 const px_device *from_device, size_t size_bytes) {
  add_work(stream, (work){to, from, to_device, from_device, .size = size_bytes});
}

static void launch(px_stream *stream, const px_kernel *kernel, const px_kernel_args *args) {
  add_work(stream, (work){.kernel = kernel, .args = args});
}

static void notify(px_stream *stream, px_stream_done *done, void *context) {
  add_work(stream, (work){.done = done, .context = context});
}

static void *allocate(px_device *device, size_t size_bytes) {
  slow_device *self = self_of(device);
  if (should_fail(self)) return NULL;
  px_lock(&self->monitor);
  char *memory = self->fenced + self->used_bytes;
  self->used_bytes += PX_ROUND_UP(size_bytes, PX_CACHE_LINE);
  if (self->used_bytes > MEMORY_BYTES) abort();
  self->counts.n_live_blocks++;
  px_unlock(&self->monitor);
  return memory;
}

static void release(px_device *device, void *memory) {
  slow_device *self = self_of(device);
  if (!reach(device, memory)) abort();
  px_lock(&self->monitor);
  self->counts.n_live_blocks--;
  px_unlock(&self->monitor);
}

static px_stream *open_stream(px_device *device) {
  slow_device *self = self_of(device);
  px_stream *stream = must_alloc(1, sizeof *stream);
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

px_device *slow_device_new(const char *name, uint64_t seed, uint64_t fail_at) {
  slow_device *self = must_alloc(1, sizeof *self);
  self->interface =
      (px_device){name, allocate, release, open_stream, close_stream, copy, launch, notify};
  self->real = px_pages_map(MEMORY_BYTES, false);
  self->fenced = mmap(NULL, MEMORY_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  self->order.seed = seed;
  self->fail_at = fail_at;
  px_monitor_init(&self->monitor);
  px_error err;
  if (px_thread_start(&self->thread, "device", serve, self, &err) != PX_OK) abort();
  return &self->interface;
}

slow_device_counts slow_device_free(px_device *device, bool *failed) {
  slow_device *self = self_of(device);
  px_lock(&self->monitor);
  self->stopping = true;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
  px_thread_join(&self->thread);
  const slow_device_counts counts = self->counts;
  *failed = self->fail_at && self->n_operations >= self->fail_at;
  px_monitor_destroy(&self->monitor);
  px_pages_unmap(self->real, MEMORY_BYTES);
  munmap(self->fenced, MEMORY_BYTES);
  free(self);
  return counts;
}
