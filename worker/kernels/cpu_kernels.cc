#include "worker/kernels/cpu_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <absl/log/absl_check.h>

// Highway includes this file again for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace muster::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<float>;
// For the elements after the last whole vector.
using Single = hn::CappedTag<float, 1>;

template <typename Number>
HWY_INLINE Number Fill(float value) {
  return hn::Set(hn::DFromV<Number>(), value);
}

using hn::IfThenElse;
using hn::Sqrt;

#define MUSTER_FORMULA_INLINE HWY_INLINE
#include "worker/kernels/update_formula.h"
#undef MUSTER_FORMULA_INLINE

HWY_INLINE int64_t WideLanes() { return static_cast<int64_t>(hn::Lanes(Wide())); }

template <typename Tag>
HWY_INLINE hn::Vec<Tag> SumAt(Tag tag, std::span<const float* const> addends, int64_t index) {
  auto sum = hn::LoadU(tag, addends.front() + index);
  for (const float* addend : addends.subspan(1)) sum = sum + hn::LoadU(tag, addend + index);
  return sum;
}

template <UpdateForm kForm, typename Tag>
HWY_INLINE void UpdateAt(Tag tag, const UpdateCoefficients& coefficients,
                         const UpdateBuffers& buffers, std::span<const float* const> gradients,
                         int64_t index) {
  auto parameter = hn::LoadU(tag, buffers.parameters + index);
  auto first = hn::Zero(tag);
  auto second = hn::Zero(tag);
  if constexpr (kUsesFirstMoment<kForm>) first = hn::LoadU(tag, buffers.first_moment + index);
  if constexpr (kUsesSecondMoment<kForm>) second = hn::LoadU(tag, buffers.second_moment + index);
  const auto before = parameter;
  ApplyUpdate<kForm>(coefficients, SumAt(tag, gradients, index), parameter, first, second);
  if (buffers.anchor != nullptr) {
    parameter =
        parameter - ProximalStep(coefficients, before, hn::LoadU(tag, buffers.anchor + index));
  }
  if (buffers.average != nullptr) {
    hn::StoreU(NextAverage(coefficients, hn::LoadU(tag, buffers.average + index), parameter), tag,
               buffers.average + index);
  }
  hn::StoreU(parameter, tag, buffers.parameters + index);
  if constexpr (kUsesFirstMoment<kForm>) hn::StoreU(first, tag, buffers.first_moment + index);
  if constexpr (kUsesSecondMoment<kForm>) hn::StoreU(second, tag, buffers.second_moment + index);
}

// Takes copies, which no store can alias, so that they stay in registers.
template <UpdateForm kForm>
void UpdateAll(UpdateCoefficients coefficients, UpdateBuffers buffers,
               std::span<const float* const> gradients) {
  int64_t index = 0;
  for (; index + WideLanes() <= buffers.size; index += WideLanes()) {
    UpdateAt<kForm>(Wide(), coefficients, buffers, gradients, index);
  }
  for (; index < buffers.size; ++index) {
    UpdateAt<kForm>(Single(), coefficients, buffers, gradients, index);
  }
}

template <int kIndex>
void UpdateInForm(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                  std::span<const float* const> gradients) {
  constexpr UpdateForm kForm{kIndex};
  if constexpr (kForm != UpdateForm::kCount) {
    if (coefficients.form == kForm) return UpdateAll<kForm>(coefficients, buffers, gradients);
    UpdateInForm<kIndex + 1>(coefficients, buffers, gradients);
  }
}

void FusedUpdateKernel(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                       std::span<const float* const> gradients) {
  UpdateInForm<0>(coefficients, buffers, gradients);
}

void SumKernel(std::span<const float* const> addends, float* sum, int64_t size) {
  int64_t index = 0;
  for (; index + WideLanes() <= size; index += WideLanes()) {
    hn::StoreU(SumAt(Wide(), addends, index), Wide(), sum + index);
  }
  for (; index < size; ++index) hn::StoreU(SumAt(Single(), addends, index), Single(), sum + index);
}

template <typename Tag>
HWY_INLINE void BlendAt(Tag tag, const Blend& blend, int64_t index) {
  auto first = hn::Zero(tag);
  auto second = hn::Zero(tag);
  for (int input = 0; input < blend.input_count; ++input) {
    const auto value = hn::LoadU(tag, blend.inputs[input] + index);
    first = first + hn::Set(tag, blend.weights[0][input]) * value;
    second = second + hn::Set(tag, blend.weights[1][input]) * value;
  }
  hn::StoreU(first, tag, blend.outputs[0] + index);
  if (blend.outputs[1] != nullptr) hn::StoreU(second, tag, blend.outputs[1] + index);
}

void FusedBlendKernel(Blend blend, int64_t begin, int64_t end) {
  int64_t index = begin;
  for (; index + WideLanes() <= end; index += WideLanes()) BlendAt(Wide(), blend, index);
  for (; index < end; ++index) BlendAt(Single(), blend, index);
}

double SumOfSquaresKernel(std::span<const float* const> addends, int64_t size) {
  // Few enough that adding them up as floats loses nothing that matters.
  constexpr int64_t kBlock = 1024;
  double total = 0;
  int64_t index = 0;
  while (index + WideLanes() <= size) {
    auto block = hn::Zero(Wide());
    for (const int64_t end = std::min(size, index + kBlock); index + WideLanes() <= end;
         index += WideLanes()) {
      const auto sum = SumAt(Wide(), addends, index);
      block = hn::MulAdd(sum, sum, block);
    }
    total += hn::ReduceSum(Wide(), block);
  }
  for (; index < size; ++index) total += std::pow(hn::GetLane(SumAt(Single(), addends, index)), 2);
  return total;
}

double SoftmaxKernel(const float* scores, float* shares, int64_t size) {
  const auto nothing = hn::Set(Wide(), -std::numeric_limits<float>::infinity());
  const auto load = [&](int64_t index) HWY_ATTR {
    return hn::LoadNOr(nothing, Wide(), scores + index, size - index);
  };
  auto most = nothing;
  for (int64_t index = 0; index < size; index += WideLanes()) most = hn::Max(most, load(index));
  most = hn::MaxOfLanes(Wide(), most);
  auto sum = hn::Zero(Wide());
  for (int64_t index = 0; index < size; index += WideLanes()) {
    const auto lowered = hn::Sub(load(index), most);
    // Exp would turn NaN into 0, and hide it.
    const auto share = hn::IfThenElse(hn::IsNaN(lowered), lowered, hn::Exp(Wide(), lowered));
    hn::StoreN(share, Wide(), shares + index, size - index);
    sum = hn::Add(sum, share);
  }
  const float total = hn::ReduceSum(Wide(), sum);
  for (int64_t index = 0; index < size; index += WideLanes()) {
    const auto share = hn::LoadN(Wide(), shares + index, size - index);
    hn::StoreN(hn::Mul(share, hn::Set(Wide(), 1 / total)), Wide(), shares + index, size - index);
  }
  return std::log(static_cast<double>(total)) + hn::GetLane(most);
}

bool AllFiniteKernel(const float* values, int64_t size) {
  // x - x is zero for a finite x and NaN for any other, and the bits of a NaN survive an OR.
  auto seen = hn::Zero(Wide());
  int64_t index = 0;
  for (; index + WideLanes() <= size; index += WideLanes()) {
    const auto vector = hn::LoadU(Wide(), values + index);
    seen = hn::Or(seen, hn::Sub(vector, vector));
  }
  for (; index < size; ++index) {
    if (!std::isfinite(values[index])) return false;
  }
  return hn::AllFalse(Wide(), hn::IsNaN(seen));
}

}  // namespace
}  // namespace muster::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace muster::kernels {

HWY_EXPORT(FusedUpdateKernel);
HWY_EXPORT(FusedBlendKernel);
HWY_EXPORT(SumKernel);
HWY_EXPORT(SumOfSquaresKernel);
HWY_EXPORT(SoftmaxKernel);
HWY_EXPORT(AllFiniteKernel);

void FusedUpdate(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                 std::span<const float* const> gradients) {
  ABSL_CHECK(!gradients.empty());
  ABSL_CHECK(HasBuffersFor(coefficients.form, buffers));
  HWY_DYNAMIC_DISPATCH(FusedUpdateKernel)(coefficients, buffers, gradients);
}

void FusedBlend(const Blend& blend, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(FusedBlendKernel)(blend, begin, end);
}

void Sum(std::span<const float* const> addends, float* sum, int64_t size) {
  ABSL_CHECK(!addends.empty());
  HWY_DYNAMIC_DISPATCH(SumKernel)(addends, sum, size);
}

double SumOfSquares(std::span<const float* const> addends, int64_t size) {
  ABSL_CHECK(!addends.empty());
  return HWY_DYNAMIC_DISPATCH(SumOfSquaresKernel)(addends, size);
}

double Softmax(const float* scores, float* shares, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxKernel)(scores, shares, size);
}

bool AllFinite(const float* values, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(AllFiniteKernel)(values, size);
}

}  // namespace muster::kernels
#endif
