#pragma once

#include <vector>

#include "worker/kernels/update_rule.h"
#include "worker/state/flat_layout.h"
#include "worker/state/snapshot.h"

namespace muster {

// A model's tensors and the optimizer's moments on one device, starting at zero.
class TrainingState {
 public:
  TrainingState(const FlatLayout* layout, at::Device device);

  // Its tensors are views: writing to them changes this state.
  Snapshot View() const;
  // All of the graph's but its constants.
  const TensorsByName& tensors() const { return tensors_; }
  kernels::UpdateBuffers Buffers() const;

  const stored::v1::Counters& counters() const { return counters_; }
  void set_counters(const stored::v1::Counters& counters) { counters_ = counters; }
  void CopyFrom(const TrainingState& other);

 private:
  const FlatLayout* layout_;
  // The trained parameters, and then each moment.
  std::vector<at::Tensor> flat_;
  TensorsByName tensors_;
  stored::v1::Counters counters_;
};

}  // namespace muster
