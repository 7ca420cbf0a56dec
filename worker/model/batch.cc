#include "worker/model/batch.h"

#include <ATen/ops/empty.h>

namespace muster {

Batch::Batch(const Examples* examples, at::Device device) : examples_(examples) {
  for (const Field& field : examples->fields()) {
    on_host_.push_back(at::empty({0}, field.integer ? at::kLong : at::kFloat));
    on_device_.push_back(on_host_.back().to(device));
  }
}

void Batch::Gather(std::span<const int64_t> rows) {
  for (size_t index = 0; index < on_host_.size(); ++index) {
    const std::vector<int64_t>& row_shape = examples_->fields()[index].shape;
    c10::DimVector shape = {std::ssize(rows)};
    shape.append(row_shape.begin(), row_shape.end());
    examples_->Gather(index, rows, on_host_[index].resize_(shape).data_ptr());
  }
}

std::span<const at::Tensor> Batch::Deliver() {
  for (size_t index = 0; index < on_host_.size() && !on_device_[index].is_cpu(); ++index) {
    on_device_[index].resize_(on_host_[index].sizes()).copy_(on_host_[index]);
  }
  return on_device_;
}

}  // namespace muster
