// The CUDA counterparts of cpu_kernels.h. All pointers are to memory of the current device, at
// any alignment. A call queues its work on `stream` and returns the status of the launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "worker/kernels/blend.h"
#include "worker/kernels/update_rule.h"

namespace muster::kernels {

// One optimizer step, with the arithmetic of FusedUpdate.
cudaError_t CudaFusedUpdate(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                            const float* gradient, cudaStream_t stream);

// With the arithmetic of FusedBlend.
cudaError_t CudaFusedBlend(const Blend& blend, int64_t size, cudaStream_t stream);

// Sets `*flag` to 1 if any value is not finite, and otherwise leaves it.
cudaError_t CudaFlagNonFinite(const float* values, int64_t size, float* flag, cudaStream_t stream);

}  // namespace muster::kernels
