/* The module for NVIDIA's GPUs: a kernel round each body, and products by cuBLAS.
 *
 * CUDA keeps the current GPU for each thread, and any thread may call here, so each function sets
 * it. A failure stays with its stream, and comes out with the next notice. */
#include "worker/device/bodies.h"
#include "worker/device/module.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <new>
#include <thread>

namespace {

constexpr int64_t block_threads = 256, most_blocks = 1 << 20;

/* cuBLAS repeats its bits only if each stream has a workspace of its own. */
constexpr size_t workspace_bytes = 32 << 20;

struct gpu {
  px_accelerator base; /* first, so that either points at the other */
  int ordinal;
  std::atomic<const char *> last_failure;
};

gpu *current(px_device *device) {
  gpu *self = reinterpret_cast<gpu *>(device);
  cudaSetDevice(self->ordinal);
  return self;
}

} // namespace

struct px_stream {
  px_device *device;
  cudaStream_t queue;
  cublasHandle_t blas; /* from its first product on */
  void *workspace;
  std::atomic<px_status> status;
  std::atomic<unsigned> n_notices; /* still to be delivered */
};

namespace {

void fail(px_stream *stream, px_status status, const char *why) {
  px_status none = PX_OK;
  if (stream->status.compare_exchange_strong(none, status))
    reinterpret_cast<gpu *>(stream->device)->last_failure = why;
}

bool worked(px_stream *stream, cudaError_t error) {
  if (error != cudaSuccess)
    fail(stream, error == cudaErrorMemoryAllocation ? PX_NO_MEMORY : PX_IO,
         cudaGetErrorString(error));
  return error == cudaSuccess;
}

bool worked(px_stream *stream, cublasStatus_t error) {
  if (error != CUBLAS_STATUS_SUCCESS)
    fail(stream, error == CUBLAS_STATUS_ALLOC_FAILED ? PX_NO_MEMORY : PX_IO,
         cublasGetStatusString(error));
  return error == CUBLAS_STATUS_SUCCESS;
}

void *allocate(px_device *device, size_t size_bytes, bool pinned) {
  current(device);
  void *memory = nullptr;
  const cudaError_t error =
      pinned ? cudaMallocHost(&memory, size_bytes) : cudaMalloc(&memory, size_bytes);
  return error == cudaSuccess ? memory : nullptr;
}

void release(px_device *device, void *memory, bool pinned) {
  current(device);
  pinned ? cudaFreeHost(memory) : cudaFree(memory);
}

px_stream *open_stream(px_device *device) {
  gpu *self = current(device);
  px_stream *stream = new (std::nothrow) px_stream();
  const cudaError_t error = stream
                                ? cudaStreamCreateWithFlags(&stream->queue, cudaStreamNonBlocking)
                                : cudaErrorMemoryAllocation;
  if (error == cudaSuccess) return stream->device = device, stream;
  self->last_failure = cudaGetErrorString(error);
  delete stream;
  return nullptr;
}

/* After a failure on the GPU, waiting for the stream may not wait for its callbacks. */
void close_stream(px_stream *stream) {
  current(stream->device);
  cudaStreamSynchronize(stream->queue);
  while (stream->n_notices) std::this_thread::yield();
  if (stream->blas) cublasDestroy(stream->blas);
  if (stream->workspace) cudaFree(stream->workspace);
  cudaStreamDestroy(stream->queue);
  delete stream;
}

void copy(px_stream *stream, void *to, const void *from, size_t size_bytes, bool upload) {
  current(stream->device);
  if (size_bytes)
    worked(stream, cudaMemcpyAsync(to, from, size_bytes,
                                   upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                                   stream->queue));
}

void CUDART_CB deliver(cudaStream_t, cudaError_t error, void *argument) {
  px_notice *notice = static_cast<px_notice *>(argument);
  px_stream *stream = notice->stream;
  if (error != cudaSuccess) fail(stream, PX_IO, "a kernel or a copy went wrong on the GPU");
  notice->done(notice, stream->status);
  stream->n_notices--;
}

/* cudaLaunchHostFunc would never call back after a kernel has failed. */
void notify(px_stream *stream, px_notice *notice) {
  current(stream->device);
  notice->stream = stream;
  stream->n_notices++;
  if (!worked(stream, cudaStreamAddCallback(stream->queue, deliver, notice, 0)))
    deliver(stream->queue, cudaSuccess, notice);
}

const char *explain(px_device *device) {
  const char *why = reinterpret_cast<gpu *>(device)->last_failure;
  return why ? why : "it gives no reason";
}

#define KERNEL(name)                                                                               \
  __global__ void name##_kernel(const __grid_constant__ px_grid grid) {                            \
    for (int64_t item = blockIdx.x * block_threads + threadIdx.x; item < grid.n_items;             \
         item += gridDim.x * block_threads)                                                        \
      px_body_##name(&grid, item);                                                                 \
  }
PX_EACH_BODY(KERNEL)

void run(px_stream *stream, const px_grid *grid) {
#define ADDRESS(name) reinterpret_cast<const void *>(name##_kernel),
  static const void *const kernels[PX_BODIES] = {PX_EACH_BODY(ADDRESS)};
  current(stream->device);
  const int64_t n_blocks =
      std::min((grid->n_items + block_threads - 1) / block_threads, most_blocks);
  void *arguments[] = {const_cast<px_grid *>(grid)};
  worked(stream, cudaLaunchKernel(kernels[grid->body], dim3(static_cast<unsigned>(n_blocks)),
                                  dim3(block_threads), arguments, 0, stream->queue));
}

/* Setting the stream resets the workspace, so that comes first. */
bool start_blas(px_stream *stream) {
  if (!stream->workspace && cudaMalloc(&stream->workspace, workspace_bytes) != cudaSuccess)
    return fail(stream, PX_NO_MEMORY, "out of memory: cuBLAS needs 33554432 more bytes"), false;
  return worked(stream, cublasCreate(&stream->blas)) &&
         worked(stream, cublasSetStream(stream->blas, stream->queue)) &&
         worked(stream, cublasSetWorkspace(stream->blas, stream->workspace, workspace_bytes));
}

/* cuBLAS goes by columns, so it sees each matrix transposed, and computes c' = b' a'. */
void multiply(px_stream *stream, const px_product *it) {
  current(stream->device);
  if (stream->status != PX_OK || (!stream->blas && !start_blas(stream))) return;
  const float one = 1, zero = 0;
  worked(stream, cublasGemmEx(stream->blas, it->b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                              it->a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, static_cast<int>(it->n),
                              static_cast<int>(it->m), static_cast<int>(it->k), &one, it->b,
                              CUDA_R_32F, static_cast<int>(it->b_stride), it->a, CUDA_R_32F,
                              static_cast<int>(it->a_stride), &zero, it->c, CUDA_R_32F,
                              static_cast<int>(it->n),
                              it->bf16 ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F,
                              CUBLAS_GEMM_DEFAULT));
}

void close_gpu(px_accelerator *self) { delete reinterpret_cast<gpu *>(self); }

/* Returns how many GPUs there are, or 0 and the reason. */
int count_gpus(char *why, size_t why_bytes) {
  int driver = 0, count = 0;
  cudaDriverGetVersion(&driver);
  const cudaError_t error = driver ? cudaGetDeviceCount(&count) : cudaSuccess;
  if (!driver)
    snprintf(why, why_bytes, "this host has no NVIDIA driver\n  libcuda.so.1 was not found.");
  else if (error == cudaErrorInsufficientDriver)
    snprintf(why, why_bytes,
             "the NVIDIA driver is too old: it is for CUDA %d.%d, and this build for %d\n  Upgrade "
             "it, or build with that toolkit.",
             driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  else if (error != cudaSuccess || !count)
    snprintf(why, why_bytes,
             "the driver finds no GPU: %s\n  Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
             cudaGetErrorString(error));
  return error == cudaSuccess ? count : 0;
}

px_accelerator *open_gpu(uint32_t turn, char *why, size_t why_bytes) {
  const int count = count_gpus(why, why_bytes);
  if (!count) return nullptr;
  const int ordinal = static_cast<int>(turn % static_cast<uint32_t>(count));
  cudaDeviceProp properties;
  cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  if (error == cudaSuccess) error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = cudaFree(nullptr); /* makes its context now */
  gpu *self = error == cudaSuccess ? new (std::nothrow) gpu() : nullptr;
  if (!self) {
    snprintf(why, why_bytes, "GPU %d cannot be used: %s", ordinal, cudaGetErrorString(error));
    return nullptr;
  }
  self->ordinal = ordinal;
  self->base.device = {"cuda", allocate, release, open_stream, close_stream,
                       copy,   notify,   explain, nullptr,     nullptr};
  self->base.run = run;
  self->base.multiply = multiply;
  self->base.close = close_gpu;
  snprintf(self->base.description, sizeof self->base.description,
           "GPU %d of %d, %.80s with %zu MB, CUDA %d.%d", ordinal, count, properties.name,
           properties.totalGlobalMem >> 20, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  return &self->base;
}

} // namespace

extern "C" __attribute__((visibility("default")))
const px_device_module px_cuda_module = {PX_VERSION, open_gpu};
