// The CUDA counterparts of cpu_kernels.h. All pointers are to memory of the current device, at
// any alignment. A call queues its work on `stream` and returns the status of the launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "worker/kernels/blend.h"
#include "worker/kernels/step_decision.h"
#include "worker/kernels/update_rule.h"

namespace muster::kernels {

// One optimizer step, with the arithmetic of FusedUpdate. A `decision` supplies the gradient's
// scale, or holds the step back. `bfloat16` gets the new parameters, rounded to the nearest.
cudaError_t CudaFusedUpdate(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                            const float* gradient, cudaStream_t stream,
                            const StepDecision* decision = nullptr, uint16_t* bfloat16 = nullptr);

inline constexpr int kSquareSums = 1024;

// Fills kSquareSums `sums`, which add up to the sum of the squares. Their bits depend only on the
// values and their alignment, so that all devices clip alike.
cudaError_t CudaSumOfSquares(const float* values, int64_t size, double* sums, cudaStream_t stream);

// The inputs from which CudaDecideStep decides on a step.
struct Evidence {
  const float* trailer = nullptr;
  // From CudaSumOfSquares; null unless the job clips.
  const double* square_sums = nullptr;
  double clip_norm = 0;
  // Unless it is null, the step is broken if it differs from `expected_proof`.
  const int64_t* proof = nullptr;
  int64_t expected_proof = 0;
};

// Replaces `decision` with what Decide makes of it, and copies that to `report`, which may be in
// pinned host memory.
cudaError_t CudaDecideStep(const Evidence& evidence, StepDecision* decision, StepDecision* report,
                           cudaStream_t stream);

// Writes `token` to `offer`, or 0 if `*aborted`, in pinned host memory, is set when the kernel
// runs.
cudaError_t CudaOfferToken(int64_t token, const int* aborted, int64_t* offer, cudaStream_t stream);

// Computes `blend` with the arithmetic of FusedBlend.
cudaError_t CudaFusedBlend(const Blend& blend, int64_t size, cudaStream_t stream);

// Sets `*flag` to 1 if any value is not finite, and otherwise leaves it.
cudaError_t CudaFlagNonFinite(const float* values, int64_t size, float* flag, cudaStream_t stream);

}  // namespace muster::kernels
