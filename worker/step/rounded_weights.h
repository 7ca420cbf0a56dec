#pragma once

#include <cstdint>
#include <vector>

#include "worker/step/device_context.h"

namespace muster {

// For each of the graph's values, whether its bfloat16 copy gives the same result under autocast.
std::vector<bool> FindReadRounded(const Graph& graph);

// Under bfloat16, a rounded copy of the parameters for the update to keep current, so that no pass
// has to cast them. The results are the same to the bit. In any other precision it holds nothing.
class RoundedWeights {
 public:
  explicit RoundedWeights(const DeviceContext& context);

  // The state's tensors, with the copy in place of each parameter that is only read as bfloat16.
  const TensorsByName& tensors() const { return tensors_; }
  // The copy, or null.
  uint16_t* data() const;
  // Rounds the parameters again, after an update that did not write the copy.
  void Refresh() const;

 private:
  at::Tensor parameters_;
  at::Tensor rounded_;
  TensorsByName tensors_;
};

}  // namespace muster
