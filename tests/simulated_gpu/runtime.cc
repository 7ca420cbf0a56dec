// CUDA's runtime API on the simulated GPUs.
#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "tests/simulated_gpu/memory.h"

// NOLINTNEXTLINE(google-build-using-namespace)
using namespace muster::simulated;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorECCUncorrectable:
      return "uncorrectable ECC error encountered";
    case cudaErrorAssert:
      return "device-side assert triggered";
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureInvalidated:
      return "operation not permitted when stream is capturing";
    default:
      return "invalid argument";
  }
}

cudaError_t cudaGetLastError() { return StickyError(current_gpu); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13'000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* /*properties*/, int gpu) {
  return gpu >= 0 && gpu < kGpus ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (const cudaError_t error = cudaGetDeviceProperties(nullptr, gpu)) return error;
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return SynchronizeGpu(current_gpu); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = Capacity();
  *free = Capacity() - BytesReserved(current_gpu);
  return StickyError(current_gpu);
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  *pointer = Allocate(Resolve(nullptr), size);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, size_t size) {
  *pointer = Allocate(nullptr, size);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  const cudaError_t error = cudaDeviceSynchronize();
  Free(pointer);
  EmptyCache();
  return error;
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemset(void* pointer, int value, size_t size) {
  Stream* stream = Resolve(nullptr);
  return Launch(stream, [=, bytes = Access(pointer, size, stream)] { memset(bytes, value, size); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind /*kind*/) {
  Stream* stream = Resolve(nullptr);
  if (IsOnDevice(to)) to = Access(to, size, stream);
  if (IsOnDevice(from)) from = Access(from, size, stream);
  if (size > 0) Launch(stream, [=] { memcpy(to, from, size); });
  return Synchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = NewStream(current_gpu);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Synchronize(stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (const cudaError_t error = StickyError(Resolve(stream)->gpu)) return error;
  return IsReached(End(Resolve(stream))) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream == nullptr || stream->capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  if (const cudaError_t error = StickyError(stream->gpu)) return error;
  stream->capture = new Graph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::unique_ptr<Graph> captured(std::exchange(stream->capture, nullptr));
  if (captured == nullptr || captured->invalid) return cudaErrorStreamCaptureInvalidated;
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  WaitAsAllocation();
  *executable = new Graph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Work& work : executable->work) Launch(Resolve(stream), work);
  return StickyError(Resolve(stream)->gpu);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}
