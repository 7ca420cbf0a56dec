#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include <cub/block/block_reduce.cuh>
#include <cuda_bf16.h>

#include "worker/kernels/cuda/cuda_kernels.h"

namespace muster::kernels {
namespace {

constexpr int kThreadsPerBlock = 256;
// Many times what any card runs at once, so that the last, partly filled wave costs little.
constexpr int64_t kMaxBlocks = 1 << 16;
constexpr int kWideFloats = 4;

template <typename Number>
__device__ __forceinline__ Number Fill(float value) {
  return value;
}

__device__ __forceinline__ float Sqrt(float value) { return __fsqrt_rn(value); }

template <typename Number>
__device__ __forceinline__ Number IfThenElse(bool condition, Number yes, Number no) {
  return condition ? yes : no;
}

#define MUSTER_FORMULA_INLINE __device__ __forceinline__
#include "worker/kernels/update_formula.h"
#undef MUSTER_FORMULA_INLINE

// Numbers that move in one access.
template <int kCount, typename Number = float>
struct alignas(kCount * sizeof(Number)) Pack {
  Number values[kCount];
};

template <int kCount>
__device__ __forceinline__ Pack<kCount> Load(const float* address) {
  return *reinterpret_cast<const Pack<kCount>*>(address);
}

template <int kCount, typename Number>
__device__ __forceinline__ void Store(Pack<kCount, Number> pack, Number* address) {
  *reinterpret_cast<Pack<kCount, Number>*>(address) = pack;
}

// A buffer as `head` single floats, then `packs` aligned wide packs, then single floats again.
struct Layout {
  int64_t size;
  int64_t head;
  int64_t packs;

  __host__ __device__ int64_t singles() const { return size - packs * kWideFloats; }
  __device__ int64_t PackIndex(int64_t pack) const { return head + pack * kWideFloats; }
  __device__ int64_t SingleIndex(int64_t single) const {
    return single < head ? single : single + packs * kWideFloats;
  }
};

template <typename Number>
int64_t CountBeforeAlignment(const Number* address) {
  const uintptr_t position = reinterpret_cast<uintptr_t>(address) / sizeof(Number);
  return static_cast<int64_t>((kWideFloats - position % kWideFloats) % kWideFloats);
}

// Packs need all buffers to be misaligned alike, as equal slices of separate allocations are.
template <typename... Numbers>
Layout LayoutOf(int64_t size, const float* buffer, const Numbers*... others) {
  const int64_t head = CountBeforeAlignment(buffer);
  const bool alike = ((others == nullptr || CountBeforeAlignment(others) == head) && ...);
  if (!alike || size < head) return {.size = size, .head = size, .packs = 0};
  return {.size = size, .head = head, .packs = (size - head) / kWideFloats};
}

// Unlike <<<>>> and cudaGetLastError, this neither reports nor clears another call's error.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchBlocks(int64_t blocks, void (*kernel)(Parameters...), cudaStream_t stream,
                         const Arguments&... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = static_cast<unsigned>(blocks);
  config.blockDim = kThreadsPerBlock;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Layout, Parameters...), cudaStream_t stream, const Layout& layout,
                   const Arguments&... arguments) {
  if (layout.size == 0) return cudaSuccess;
  const int64_t threads = std::max(layout.packs, layout.singles());
  return LaunchBlocks(std::min(kMaxBlocks, (threads + kThreadsPerBlock - 1) / kThreadsPerBlock),
                      kernel, stream, layout, arguments...);
}

__device__ __forceinline__ int64_t ThreadNumber() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t ThreadCount() {
  return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

template <UpdateForm kForm, int kCount>
__device__ __forceinline__ void UpdateAt(const UpdateCoefficients& coefficients,
                                         const UpdateBuffers& buffers, const float* gradients,
                                         uint16_t* bfloat16, int64_t index) {
  const Pack<kCount> gradient = Load<kCount>(gradients + index);
  Pack<kCount> parameter = Load<kCount>(buffers.parameters + index);
  Pack<kCount> first = {};
  Pack<kCount> second = {};
  if constexpr (kUsesFirstMoment<kForm>) first = Load<kCount>(buffers.first_moment + index);
  if constexpr (kUsesSecondMoment<kForm>) second = Load<kCount>(buffers.second_moment + index);
  const Pack<kCount> before = parameter;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    ApplyUpdate<kForm>(coefficients, gradient.values[i], parameter.values[i], first.values[i],
                       second.values[i]);
  }
  if (buffers.anchor != nullptr) {
    const Pack<kCount> anchor = Load<kCount>(buffers.anchor + index);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      parameter.values[i] -= ProximalStep(coefficients, before.values[i], anchor.values[i]);
    }
  }
  if (buffers.average != nullptr) {
    Pack<kCount> average = Load<kCount>(buffers.average + index);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      average.values[i] = NextAverage(coefficients, average.values[i], parameter.values[i]);
    }
    Store(average, buffers.average + index);
  }
  Store(parameter, buffers.parameters + index);
  if constexpr (kUsesFirstMoment<kForm>) Store(first, buffers.first_moment + index);
  if constexpr (kUsesSecondMoment<kForm>) Store(second, buffers.second_moment + index);
  if (bfloat16 == nullptr) return;
  Pack<kCount, uint16_t> rounded;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    rounded.values[i] = __bfloat16_as_ushort(__float2bfloat16_rn(parameter.values[i]));
  }
  Store(rounded, bfloat16 + index);
}

template <UpdateForm kForm>
__global__ void UpdateKernel(Layout layout, UpdateCoefficients coefficients, UpdateBuffers buffers,
                             const float* gradient, const StepDecision* decision,
                             uint16_t* bfloat16) {
  if (decision != nullptr) {
    if (decision->held) return;
    coefficients.gradient_scale = static_cast<float>(decision->scale);
  }
  for (int64_t i = ThreadNumber(); i < layout.packs; i += ThreadCount()) {
    UpdateAt<kForm, kWideFloats>(coefficients, buffers, gradient, bfloat16, layout.PackIndex(i));
  }
  for (int64_t i = ThreadNumber(); i < layout.singles(); i += ThreadCount()) {
    UpdateAt<kForm, 1>(coefficients, buffers, gradient, bfloat16, layout.SingleIndex(i));
  }
}

template <int kIndex = 0>
auto UpdateKernelOf(UpdateForm form) {
  if constexpr (UpdateForm{kIndex + 1} != UpdateForm::kCount) {
    if (form != UpdateForm{kIndex}) return UpdateKernelOf<kIndex + 1>(form);
  }
  return &UpdateKernel<UpdateForm{kIndex}>;
}

template <int kCount>
__device__ __forceinline__ void BlendAt(const Blend& blend, int64_t index) {
  Pack<kCount> first = {};
  Pack<kCount> second = {};
  // Unrolled, so that the arguments are indexed by constants and stay out of local memory.
#pragma unroll
  for (int input = 0; input < Blend::kMaxInputs; ++input) {
    if (input >= blend.input_count) continue;
    const Pack<kCount> value = Load<kCount>(blend.inputs[input] + index);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      first.values[i] += blend.weights[0][input] * value.values[i];
      second.values[i] += blend.weights[1][input] * value.values[i];
    }
  }
  Store(first, blend.outputs[0] + index);
  if (blend.outputs[1] != nullptr) Store(second, blend.outputs[1] + index);
}

__global__ void BlendKernel(Layout layout, Blend blend) {
  for (int64_t i = ThreadNumber(); i < layout.packs; i += ThreadCount()) {
    BlendAt<kWideFloats>(blend, layout.PackIndex(i));
  }
  for (int64_t i = ThreadNumber(); i < layout.singles(); i += ThreadCount()) {
    BlendAt<1>(blend, layout.SingleIndex(i));
  }
}

__global__ void FlagNonFiniteKernel(Layout layout, const float* values, float* flag) {
  bool finite = true;
  for (int64_t i = ThreadNumber(); i < layout.packs; i += ThreadCount()) {
    const Pack<kWideFloats> pack = Load<kWideFloats>(values + layout.PackIndex(i));
    for (const float value : pack.values) finite &= isfinite(value);
  }
  for (int64_t i = ThreadNumber(); i < layout.singles(); i += ThreadCount()) {
    finite &= isfinite(values[layout.SingleIndex(i)]);
  }
  // Threads that race here all write the same value.
  if (!finite) *flag = 1;
}

// For the block's first thread. The order of the additions is fixed.
__device__ double BlockSum(double value) {
  using Reduction = cub::BlockReduce<double, kThreadsPerBlock>;
  __shared__ Reduction::TempStorage scratch;
  return Reduction(scratch).Sum(value);
}

__global__ void SumOfSquaresKernel(Layout layout, const float* values, double* sums) {
  double sum = 0;
#pragma unroll 4
  for (int64_t i = ThreadNumber(); i < layout.packs; i += ThreadCount()) {
    const Pack<kWideFloats> pack = Load<kWideFloats>(values + layout.PackIndex(i));
    float squares = 0;
    for (const float value : pack.values) squares += value * value;
    sum += squares;
  }
  for (int64_t i = ThreadNumber(); i < layout.singles(); i += ThreadCount()) {
    const float value = values[layout.SingleIndex(i)];
    sum += value * value;
  }
  sum = BlockSum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void DecideKernel(Evidence evidence, StepDecision* decision, StepDecision* report) {
  double squares = 0;
  if (evidence.square_sums != nullptr) {
    for (int i = threadIdx.x; i < kSquareSums; i += kThreadsPerBlock) {
      squares += evidence.square_sums[i];
    }
    squares = BlockSum(squares);
  }
  if (threadIdx.x != 0) return;
  const bool broken = evidence.proof != nullptr && *evidence.proof != evidence.expected_proof;
  const StepDecision decided =
      Decide(*decision, broken, evidence.trailer, squares, evidence.clip_norm);
  *decision = decided;
  *report = decided;
}

__global__ void OfferTokenKernel(int64_t token, const volatile int* aborted, int64_t* offer) {
  if (threadIdx.x == 0) *offer = *aborted != 0 ? 0 : token;
}

}  // namespace

cudaError_t CudaFusedUpdate(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                            const float* gradient, cudaStream_t stream,
                            const StepDecision* decision, uint16_t* bfloat16) {
  if (!HasBuffersFor(coefficients.form, buffers)) return cudaErrorInvalidValue;
  const Layout layout = LayoutOf(buffers.size, buffers.parameters, gradient, buffers.first_moment,
                                 buffers.second_moment, buffers.anchor, buffers.average, bfloat16);
  return Launch(UpdateKernelOf(coefficients.form), stream, layout, coefficients, buffers, gradient,
                decision, bfloat16);
}

cudaError_t CudaSumOfSquares(const float* values, int64_t size, double* sums, cudaStream_t stream) {
  return LaunchBlocks(kSquareSums, SumOfSquaresKernel, stream, LayoutOf(size, values), values,
                      sums);
}

cudaError_t CudaDecideStep(const Evidence& evidence, StepDecision* decision, StepDecision* report,
                           cudaStream_t stream) {
  return LaunchBlocks(1, DecideKernel, stream, evidence, decision, report);
}

cudaError_t CudaOfferToken(int64_t token, const int* aborted, int64_t* offer, cudaStream_t stream) {
  return LaunchBlocks(1, OfferTokenKernel, stream, token, aborted, offer);
}

cudaError_t CudaFusedBlend(const Blend& blend, int64_t size, cudaStream_t stream) {
  static_assert(Blend::kMaxInputs == 5);
  const auto& in = blend.inputs;
  const Layout layout =
      LayoutOf(size, blend.outputs[0], blend.outputs[1], in[0], in[1], in[2], in[3], in[4]);
  return Launch(BlendKernel, stream, layout, blend);
}

cudaError_t CudaFlagNonFinite(const float* values, int64_t size, float* flag, cudaStream_t stream) {
  return Launch(FlagNonFiniteKernel, stream, LayoutOf(size, values), values, flag);
}

}  // namespace muster::kernels
