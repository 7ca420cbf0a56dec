#include "worker/data/batch.h"

#include <stdexcept>

namespace muster {

Batch::Batch(const Dataset* dataset, at::Device device) : dataset_(dataset) {
  for (const Field& field : dataset->fields()) {
    tensors_.push_back(
        uploads_.emplace_back(device, field.integer ? at::kLong : at::kFloat).tensor());
  }
}

void Batch::Gather(std::span<const int64_t> rows) {
  for (size_t index = 0; index < uploads_.size(); ++index) {
    const std::vector<int64_t>& row_shape = dataset_->fields()[index].shape;
    c10::DimVector shape = {std::ssize(rows)};
    shape.append(row_shape.begin(), row_shape.end());
    dataset_->Gather(index, rows, uploads_[index].Begin(shape));
    uploads_[index].Send();
  }
  unchanged_ = dataset_->CheckUnchanged(rows);
}

std::span<const at::Tensor> Batch::Deliver() {
  if (!unchanged_.ok()) throw std::runtime_error(std::string(unchanged_.message()));
  for (Upload& upload : uploads_) upload.Deliver();
  return tensors_;
}

}  // namespace muster
