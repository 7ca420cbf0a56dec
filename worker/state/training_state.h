#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/kernels/update_rule.h"
#include "worker/model/graph.h"
#include "worker/state/snapshot.h"

namespace muster {

// Where each parameter lies in a flat buffer. Each starts at a cache line.
class FlatLayout {
 public:
  FlatLayout(std::vector<ParameterSpec> parameters, std::vector<std::string> moment_names);

  const std::vector<ParameterSpec>& parameters() const { return parameters_; }
  const std::vector<std::string>& moment_names() const { return moment_names_; }
  int64_t size() const { return offsets_.back(); }
  // A view of `flat` in the shape of each parameter.
  std::vector<at::Tensor> Views(const at::Tensor& flat) const;

 private:
  std::vector<ParameterSpec> parameters_;
  std::vector<std::string> moment_names_;
  std::vector<int64_t> offsets_ = {0};
};

// The parameters and the optimizer's moments in flat buffers on one device, starting at zero.
class TrainingState {
 public:
  TrainingState(const FlatLayout* layout, at::Device device);

  // Its tensors are views: writing to them changes this state.
  Snapshot View() const;
  std::vector<at::Tensor> Parameters() const { return layout_->Views(buffers_[0]); }
  kernels::UpdateBuffers Buffers() const;

  const stored::v1::Counters& counters() const { return counters_; }
  void set_counters(const stored::v1::Counters& counters) { counters_ = counters; }
  void CopyFrom(const TrainingState& other);

 private:
  const FlatLayout* layout_;
  // The parameters, and then each moment.
  std::vector<at::Tensor> buffers_;
  stored::v1::Counters counters_;
};

}  // namespace muster
