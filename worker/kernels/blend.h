// Weighted sums of a few buffers, which is all that a merge rule asks for. nvcc includes this file.
#pragma once

namespace muster::kernels {

// Output o becomes the sum, in order, of weights[o][i] * inputs[i]. An output may be one of the
// inputs, since an element's inputs are all read before its outputs are written.
// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
struct Blend {
  static constexpr int kMaxInputs = 5;
  static constexpr int kMaxOutputs = 2;

  const float* inputs[kMaxInputs] = {};
  // The second may be null.
  float* outputs[kMaxOutputs] = {};
  float weights[kMaxOutputs][kMaxInputs] = {};
  int input_count = 0;
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace muster::kernels
