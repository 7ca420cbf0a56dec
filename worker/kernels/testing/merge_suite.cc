#include "worker/kernels/testing/merge_suite.h"

#include <algorithm>
#include <vector>

#include <gtest/gtest.h>

namespace muster::kernels {
namespace {

// Calls `check` with the buffers before and after `launch`, at every awkward size and alignment.
void ForEachCase(
    const OnDevice& on_device, int count,
    const std::function<void(std::span<float* const>, int64_t size)>& launch,
    const std::function<void(std::span<const double>, std::span<const double>)>& check) {
  for (const int64_t size : kAwkwardSizes) {
    for (const Offsets& offsets : kAwkwardOffsets) {
      std::vector<GuardedBuffer> buffers;
      buffers.reserve(count);
      for (int index = 0; index < count; ++index) {
        buffers.emplace_back(RandomFloats(size, index), offsets[index % offsets.size()]);
      }
      std::vector<GuardedBuffer> old = buffers;
      on_device(buffers, [&](std::span<float* const> pointers) { launch(pointers, size); });
      for (int64_t at = 0; at < size; ++at) {
        std::vector<double> before(count);
        std::vector<double> after(count);
        const auto element = [&](GuardedBuffer& buffer) { return buffer.data()[at]; };
        std::ranges::transform(old, before.begin(), element);
        std::ranges::transform(buffers, after.begin(), element);
        check(before, after);
      }
      EXPECT_TRUE(std::ranges::all_of(buffers, &GuardedBuffer::GuardsIntact));
    }
  }
}

}  // namespace

void OnHost(std::span<GuardedBuffer> buffers, const Launch& launch) {
  std::vector<float*> pointers;
  for (GuardedBuffer& buffer : buffers) pointers.push_back(buffer.data());
  launch(pointers);
}

void ExpectBlendsRightly(const OnDevice& on_device,
                         const std::function<void(const Blend&, int64_t size)>& kernel) {
  for (const bool both : {false, true}) {
    ForEachCase(
        on_device, Blend::kMaxInputs,
        [&](std::span<float* const> at, int64_t size) {
          kernel({.inputs = {at[0], at[1], at[2], at[3], at[4]},
                  .outputs = {at[0], both ? at[1] : nullptr},
                  .weights = {{1, -0.5, 0.25, 2, -1}, {0.75, 0.5, 0, -1, 0.125}},
                  .input_count = both ? 5 : 3},
                 size);
        },
        [&](std::span<const double> x, std::span<const double> after) {
          const double first = x[0] - 0.5 * x[1] + 0.25 * x[2] + (both ? 2 * x[3] - x[4] : 0);
          const double second = both ? 0.75 * x[0] + 0.5 * x[1] - x[3] + 0.125 * x[4] : x[1];
          ASSERT_NEAR(after[0], first, kUpdateTolerance);
          ASSERT_NEAR(after[1], second, kUpdateTolerance);
          ASSERT_TRUE(std::ranges::equal(x.subspan(2), after.subspan(2)));
        });
  }
}

void ExpectPullsAfterMomentum(
    const OnDevice& on_device,
    const std::function<void(const UpdateCoefficients&, const UpdateBuffers&, const float*)>&
        kernel) {
  const OptimizerSettings settings = {
      .rule = UpdateRule::kSgd, .learning_rate = 0.1, .momentum = 0.8, .proximal = 0.5};
  ForEachCase(
      on_device, 4,
      [&](std::span<float* const> at, int64_t size) {
        kernel(CoefficientsFor(settings, 1, 1),
               {.parameters = at[0], .first_moment = at[1], .size = size, .anchor = at[2]}, at[3]);
      },
      [](std::span<const double> x, std::span<const double> after) {
        const double moment = 0.8 * x[1] + x[3];
        ASSERT_NEAR(after[0], x[0] - 0.1 * (moment + 0.5 * (x[0] - x[2])), kUpdateTolerance);
        ASSERT_NEAR(after[1], moment, kUpdateTolerance);
      });
}

}  // namespace muster::kernels
