// The part of LibTorch's CUDA API that Muster calls. It stands for several of LibTorch's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include <c10/core/Allocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

#define C10_CUDA_CHECK(call) c10::cuda::Check(call)

namespace c10::cuda {

void Check(cudaError_t error);
void set_device(DeviceIndex gpu, bool force = false);

// Its id is its handle, which is null for a default stream.
class CUDAStream {
 public:
  explicit CUDAStream(Stream stream) : stream_(stream) {}

  cudaStream_t stream() const { return reinterpret_cast<cudaStream_t>(stream_.id()); }
  operator cudaStream_t() const { return stream(); }
  operator Stream() const { return stream_; }
  Device device() const { return stream_.device(); }
  DeviceIndex device_index() const { return stream_.device_index(); }
  void synchronize() const { stream_.synchronize(); }

 private:
  Stream stream_;
};

CUDAStream getCurrentCUDAStream(DeviceIndex gpu = -1);
void setCurrentCUDAStream(CUDAStream stream);
CUDAStream getStreamFromPool(bool isHighPriority, DeviceIndex gpu);
CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex gpu);

using CUDAStreamGuard = StreamGuard;
struct CUDAGuard {
  explicit CUDAGuard(DeviceIndex gpu) : guard(Device(kCUDA, gpu)) {}
  DeviceGuard guard;
};

namespace CUDACachingAllocator {
void emptyCache();
void beginAllocateToPool(DeviceIndex gpu, MempoolId_t pool,
                         const std::function<bool(cudaStream_t)>& filter);
void endAllocateToPool(DeviceIndex gpu, MempoolId_t pool);
void releasePool(DeviceIndex gpu, MempoolId_t pool);
}  // namespace CUDACachingAllocator

}  // namespace c10::cuda

namespace at::cuda {
c10::MempoolId_t graph_pool_handle();
}  // namespace at::cuda
