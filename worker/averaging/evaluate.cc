#include "worker/averaging/evaluate.h"

#include <algorithm>
#include <vector>

#include <absl/log/absl_check.h>

namespace muster {

void Evaluate(const Backend& backend, const Vectors& vectors, Range range,
              std::initializer_list<Equation> equations) {
  static_assert(kVectors == kernels::Blend::kMaxInputs);
  kernels::Blend blend;
  std::vector<Terms> values;
  for (const auto& [target, value] : equations) {
    if (!target.defined()) continue;
    ABSL_CHECK_LT(std::ssize(values), kernels::Blend::kMaxOutputs);
    blend.outputs[values.size()] = target.mutable_data_ptr<float>() + range.begin;
    values.push_back(value);
  }
  const std::array inputs = {&vectors.anchor, &vectors.momentum, &vectors.kept, &vectors.trained,
                             &vectors.difference};
  for (size_t vector = 0; vector < kVectors; ++vector) {
    const auto uses = [&](const Terms& value) { return value.weights[vector] != 0; };
    if (std::ranges::none_of(values, uses)) continue;
    for (size_t output = 0; output < values.size(); ++output) {
      blend.weights[output][blend.input_count] = static_cast<float>(values[output].weights[vector]);
    }
    blend.inputs[blend.input_count++] = inputs[vector]->const_data_ptr<float>() + range.begin;
  }
  if (!values.empty()) backend.Blend(blend, range.size());
}

}  // namespace muster
