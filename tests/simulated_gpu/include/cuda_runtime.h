// Lets a .cu file compile as host code. A kernel's threads run one after another, from the last of
// a block to the first. That suits a block's reduction, and no other use of shared memory.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <tuple>

#include "tests/simulated_gpu/memory.h"

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static thread_local

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};
inline thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  namespace simulated = muster::simulated;
  simulated::Stream* stream = simulated::Resolve(config->stream);
  if (stream->gpu != simulated::current_gpu) return cudaErrorInvalidResourceHandle;
  if (config->gridDim.x == 0) return cudaErrorInvalidValue;
  std::tuple<Parameters...> values(arguments...);
  std::apply([&](auto&... value) { (simulated::TranslatePointers(value, stream), ...); }, values);
  return simulated::Launch(stream, [config = *config, kernel, values] {
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) std::apply(kernel, values);
    }
  });
}

template <typename Item>
cudaError_t cudaMalloc(Item** pointer, size_t size) {
  return cudaMalloc(reinterpret_cast<void**>(pointer), size);
}

template <typename Item>
cudaError_t cudaMallocHost(Item** pointer, size_t size) {
  return cudaMallocHost(reinterpret_cast<void**>(pointer), size);
}

using std::isfinite;
inline float __fsqrt_rn(float value) { return std::sqrt(value); }

inline uint16_t __float2bfloat16_rn(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
inline uint16_t __bfloat16_as_ushort(uint16_t value) { return value; }

namespace cub {

template <typename Number, int kThreads>
struct BlockReduce {
  struct TempStorage {
    Number sum;
  };
  // As in CUB, only the block's first thread gets the whole sum.
  Number Sum(Number value) {
    return storage.sum = (threadIdx.x == kThreads - 1 ? 0 : storage.sum) + value;
  }
  TempStorage& storage;
};

}  // namespace cub
