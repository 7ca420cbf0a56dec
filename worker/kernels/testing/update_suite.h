// The cases and the double-precision reference that every update kernel is held to.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "worker/kernels/testing/guarded_buffer.h"
#include "worker/kernels/update_rule.h"

namespace muster::kernels {

// On both sides of each vector width and of a CUDA block.
inline constexpr auto kAwkwardSizes =
    std::to_array<int64_t>({0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 255, 257, 1031});

// Values are near 1, and each of three steps rounds a few times by 6e-8. A step moves a parameter
// by about 0.1, and the nearest wrong formula ends a thousand tolerances away.
inline constexpr double kUpdateTolerance = 2e-6;

struct UpdateCase {
  std::string name;
  OptimizerSettings settings;
  double gradient_scale = 0.5;
  int64_t first_update_number = 1;
  // Lion's formula, with the rate, decay and betas of the settings.
  bool signs = false;
};

std::vector<UpdateCase> UpdateCases();

// In [-1, 1).
std::vector<float> RandomFloats(int64_t size, uint64_t seed);

// One element, updated as the textbook says. It shares nothing with CoefficientsFor.
struct ReferenceElement {
  double parameter = 0;
  double first_moment = 0;
  double second_moment = 0;

  void Update(const OptimizerSettings& settings, int64_t update_number, double gradient);
};

struct UpdateState {
  GuardedBuffer parameters;
  GuardedBuffer first_moment;
  GuardedBuffer second_moment;
};

// Nulls the moments that `form` does not use.
UpdateBuffers BuffersFor(UpdateForm form, UpdateBuffers buffers);

using UpdateKernel =
    std::function<void(const UpdateCoefficients&, UpdateState&, GuardedBuffer& gradient)>;

// The misalignments, in floats, of the parameters, the two moments and the gradient.
using Offsets = std::array<int, 4>;
inline constexpr auto kAwkwardOffsets = std::to_array<Offsets>(
    {{0, 0, 0, 0}, {1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}, {0, 0, 0, 1}, {1, 2, 7, 0}});

// Takes three steps on data that depends only on an element's index.
UpdateState RunUpdates(const UpdateKernel& kernel, const UpdateCase& test, int64_t size,
                       const Offsets& offsets);
ReferenceElement RunReference(const UpdateCase& test, int64_t index);

// Every case, at every awkward size and alignment.
void ExpectMatchesReference(const UpdateKernel& kernel);
void ExpectSameBits(const UpdateKernel& kernel, const UpdateKernel& baseline);

// FusedUpdate, on the target that Highway has chosen.
void UpdateOnCpu(const UpdateCoefficients& coefficients, UpdateState& state,
                 GuardedBuffer& gradient);

}  // namespace muster::kernels
