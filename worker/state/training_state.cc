#include "worker/state/training_state.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/base/allocate.h"

namespace muster {

std::vector<at::Tensor> AllocateBuffers(const FlatLayout& layout, int64_t size, at::Device device) {
  std::vector<at::Tensor> buffers(layout.buffers());
  for (at::Tensor& buffer : buffers) buffer = AllocateZeros(size, at::kFloat, device);
  return buffers;
}

kernels::UpdateBuffers BuffersOf(std::span<const at::Tensor> buffers) {
  const auto start = [&](size_t index) {
    return index < buffers.size() ? buffers[index].mutable_data_ptr<float>() : nullptr;
  };
  return {start(0), start(1), start(2), buffers.front().numel()};
}

TrainingState::TrainingState(const FlatLayout* layout, at::Device device, bool sharded,
                             const TrainingState* frozen_from)
    : layout_(layout) {
  if (!sharded) {
    flat_ = AllocateBuffers(*layout, layout->size(), device);
    tensors_ = layout->Views(flat_[0]);
  }
  for (const GraphTensor& tensor : layout->graph().tensors) {
    const std::string& name = tensor.names.front();
    if (tensor.role == TensorRole::kTrained) continue;
    if (tensor.in_state_dict && tensor.role == TensorRole::kFixed && frozen_from != nullptr) {
      tensors_[name] = frozen_from->tensors_.at(name);
    } else if (tensor.in_state_dict) {
      tensors_[name] = at::zeros(tensor.shape, at::TensorOptions(device).dtype(tensor.type));
    } else if (tensor.role == TensorRole::kBuffer) {
      tensors_[name] = tensor.constant.to(device).clone(at::MemoryFormat::Contiguous);
    }
  }
}

NamedTensor TrainingState::Trained(const FlatLayout::Entry& entry, int buffer,
                                   const Loader& loader) const {
  const std::vector<int64_t>& shape = layout_->graph().tensors[entry.tensor].shape;
  NamedTensor tensor{.names = layout_->NamesOf(entry, buffer)};
  if (flat_.empty()) {
    tensor.values = at::empty(shape, at::TensorOptions(at::kMeta).dtype(at::kFloat));
    tensor.load = [=] { return loader(buffer, entry); };
  } else {
    tensor.values = flat_[buffer].narrow(0, entry.range.begin, entry.size).view(shape);
  }
  return tensor;
}

Snapshot TrainingState::View(const Loader& loader) const {
  Snapshot snapshot{.counters = counters_, .balance = balance_};
  const int buffers = has_moments() ? layout_->buffers() : 1;
  for (int buffer = 0; buffer < buffers && (loader || !flat_.empty()); ++buffer) {
    for (const FlatLayout::Entry& entry : layout_->entries()) {
      (buffer == 0 ? snapshot.model : snapshot.optimizer).push_back(Trained(entry, buffer, loader));
    }
  }
  for (const GraphTensor& tensor : layout_->graph().tensors) {
    const auto found = tensors_.find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == tensors_.end()) continue;
    (tensor.in_state_dict ? snapshot.model : snapshot.optimizer)
        .push_back({tensor.names, found->second, tensor.role});
  }
  return snapshot;
}

void TrainingState::CopyFrom(const TrainingState& other) {
  for (size_t index = 1; index < flat_.size(); ++index) flat_[index].copy_(other.flat_[index]);
  for (const auto& [name, tensor] : tensors_) {
    if (const at::Tensor& source = other.tensors_.at(name); !source.is_same(tensor))
      tensor.copy_(source);
  }
  counters_ = other.counters_;
  balance_ = other.balance_;
  last_change_ = other.last_change_;
}

}  // namespace muster
