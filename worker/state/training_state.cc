#include "worker/state/training_state.h"

#include <c10/util/accumulate.h>

#include "worker/collective/range.h"
#include "worker/device/allocate.h"

namespace muster {

FlatLayout::FlatLayout(std::vector<ParameterSpec> parameters, std::vector<std::string> moment_names)
    : parameters_(std::move(parameters)), moment_names_(std::move(moment_names)) {
  for (const ParameterSpec& parameter : parameters_) {
    const int64_t lines = (c10::multiply_integers(parameter.shape) + kLineFloats - 1) / kLineFloats;
    offsets_.push_back(offsets_.back() + lines * kLineFloats);
  }
}

std::vector<at::Tensor> FlatLayout::Views(const at::Tensor& flat) const {
  std::vector<at::Tensor> views;
  views.reserve(parameters_.size());
  for (const ParameterSpec& parameter : parameters_) {
    const int64_t count = c10::multiply_integers(parameter.shape);
    views.push_back(flat.narrow(0, offsets_[views.size()], count).view(parameter.shape));
  }
  return views;
}

TrainingState::TrainingState(const FlatLayout* layout, at::Device device) : layout_(layout) {
  for (size_t index = 0; index <= layout->moment_names().size(); ++index) {
    buffers_.push_back(AllocateZeros(layout->size(), at::kFloat, device));
  }
}

Snapshot TrainingState::View() const {
  Snapshot snapshot{.counters = counters_};
  for (size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
    const std::string suffix = buffer == 0 ? "" : "." + layout_->moment_names()[buffer - 1];
    const std::vector<at::Tensor> views = layout_->Views(buffers_[buffer]);
    for (size_t index = 0; index < views.size(); ++index) {
      (buffer == 0 ? snapshot.model : snapshot.optimizer)
          .push_back({layout_->parameters()[index].name + suffix, views[index]});
    }
  }
  return snapshot;
}

kernels::UpdateBuffers TrainingState::Buffers() const {
  const auto start = [&](size_t index) {
    return index < buffers_.size() ? buffers_[index].mutable_data_ptr<float>() : nullptr;
  };
  return {start(0), start(1), start(2), layout_->size()};
}

void TrainingState::CopyFrom(const TrainingState& other) {
  for (size_t index = 0; index < buffers_.size(); ++index)
    buffers_[index].copy_(other.buffers_[index]);
  counters_ = other.counters_;
}

}  // namespace muster
